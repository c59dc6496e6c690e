"""Puts Python frames where they belong among native ones: at the bytecode loop that runs them."""

from bisect import bisect_right
from dataclasses import replace
from itertools import pairwise

from tracer.binary.unwind import NativeStack
from tracer.target.cpython.frames import MAX_FRAMES, Evaluation, PythonStack
from tracer.target.stacks.model import StackFrame

_BYTECODE_LOOP = "_PyEval_EvalFrameDefault"
_C_LIBRARIES = ("libc.so", "libc-2.", "libpthread", "ld-linux", "ld-musl")
_PYTHON_DOUBTS = {
    "cut": f"outer frames are left out: there are more than {MAX_FRAMES} Python frames",
    "unreadable": "Python frames are missing: they could not be read",
}
_NOT_PLACED = "the Python frames below could not be placed among the native frames above"


def merge(
    native: NativeStack,
    native_frames: list[StackFrame],
    python: PythonStack,
    python_frames: list[StackFrame],
    interpreter_path: str | None,
) -> list[StackFrame]:
    """Each list of frames describes the stack before it, frame for frame."""
    evaluations = list(python.evaluations)
    if rest := len(python_frames) - sum(evaluation.frame_count for evaluation in evaluations):
        evaluations.append(Evaluation(rest, None))
    places = _places(native, native_frames, evaluations, python.doubt is None)
    native_gap = _gap(native.stopped and f"native frames are missing: {native.stopped}")
    python_gap = _gap(python.doubt and _PYTHON_DOUBTS[python.doubt])
    native_frames = _hide_nameless_internals(native_frames)
    if not native.stopped:
        native_frames = _hide_startup(native_frames)
    if places is None:
        return [*native_frames, *native_gap, *_gap(_NOT_PLACED), *python_frames, *python_gap]

    if python_frames:
        # Outside the innermost Python frame, the interpreter only carries calls.
        native_frames = [
            replace(frame, plumbing=True)
            if index >= places[0] and frame.file == interpreter_path
            else frame
            for index, frame in enumerate(native_frames)
        ]
    outward = [*native_frames, *native_gap]
    merged: list[StackFrame] = []
    native_done = python_done = 0
    for place, evaluation in zip(places, evaluations, strict=True):
        end = place if place < len(native_frames) else len(outward)
        merged += outward[native_done:end]
        merged += python_frames[python_done : python_done + evaluation.frame_count]
        native_done, python_done = end, python_done + evaluation.frame_count
    return merged + python_gap + ([] if python.doubt == "cut" else outward[native_done:])


def is_c_library(frame: StackFrame) -> bool:
    return frame.kind == "native" and (frame.file or "").rpartition("/")[2].startswith(_C_LIBRARIES)


def _places(
    native: NativeStack, frames: list[StackFrame], evaluations: list[Evaluation], is_whole: bool
) -> list[int] | None:
    """The index of each evaluation's native frame; one past the last where unwinding fell short.

    None if the two stacks contradict each other.
    """
    loops = [index for index, frame in enumerate(frames) if frame.function == _BYTECODE_LOOP]
    by_count = all(evaluation.stack_address is None for evaluation in evaluations)
    if by_count and is_whole and evaluations and len(loops) > len(evaluations):
        return None
    starts = [frame.stack_start for frame in native.frames]
    beyond = len(frames)
    places: list[int] = []
    for _, address in evaluations:
        last = places[-1] if places else -1
        if address is None:
            place = next((index for index in loops if index > last), beyond)
        else:
            place = bisect_right(starts, address) - 1 if frames else beyond
            if place == beyond - 1 and (place not in loops or place <= last):
                place = beyond
        if place == beyond:
            if not native.stopped:
                return None
        # A stripped interpreter has no name for the cold part of its loop.
        elif place <= last or frames[place].function not in (_BYTECODE_LOOP, None):
            return None
        places.append(place)
    return places


def _hide_nameless_internals(frames: list[StackFrame]) -> list[StackFrame]:
    """Inside a stripped C library, the function that was called says more than its helpers."""
    return [
        replace(frame, plumbing=True)
        if frame.function is None and is_c_library(frame) and is_c_library(caller)
        else frame
        for frame, caller in pairwise(frames)
    ] + frames[-1:]


def _hide_startup(frames: list[StackFrame]) -> list[StackFrame]:
    """A thread's first frame is `_start` or `clone`, and the C library's follow it."""
    first = len(frames) - 1
    while first > 1 and is_c_library(frames[first - 1]):
        first -= 1
    first = max(first, 1)
    return frames[:first] + [replace(frame, plumbing=True) for frame in frames[first:]]


def _gap(reason: str | None) -> list[StackFrame]:
    return [StackFrame("gap", reason=reason)] if reason else []
