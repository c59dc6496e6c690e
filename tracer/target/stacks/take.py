"""Observes, unwinds, names and merges."""

from contextlib import closing

from tracer.arch import machine
from tracer.binary.unwind import NativeStack, Unwinder
from tracer.linux.heap import release_heap
from tracer.model.masking.code import mask_line
from tracer.target.cpython.frames import PythonStack
from tracer.target.cpython.interpreter import Interpreter
from tracer.target.libraries import Libraries
from tracer.target.maps import read_maps
from tracer.target.process import Process
from tracer.target.program import Program
from tracer.target.stacks.merge import merge
from tracer.target.stacks.model import StackFrame, ThreadStack
from tracer.target.stacks.naming import Namer
from tracer.target.stacks.observe import Observer

# Those in which threads commonly wait.
_SYSCALLS = {number: name for name, number in machine.SYSCALLS.items()}


def snapshot(
    process: Process,
    libraries: Libraries,
    interpreter: Interpreter | None,
    *,
    native_lines: bool = True,
) -> list[ThreadStack]:
    """Every thread, the main one first. Each is caught at its own moment.

    `native_lines` takes tenths of a second for each library that has debug information.
    """
    mappings = read_maps(process)
    python_library = interpreter.library if interpreter else None
    stacks = []
    with (
        closing(Namer(process, libraries, mappings, python_library)) as namer,
        closing(Unwinder(namer)) as unwinder,
        closing(Program(process)) as program,
    ):
        if interpreter:
            program.use(interpreter)
        # Naming is slow at first, so it waits until every thread has been caught.
        caught = []
        for seen in Observer(process, interpreter, mappings).observe_all():
            if isinstance(seen.native, str):
                native = NativeStack([], seen.native)
            else:
                native = unwinder.unwind(*seen.native)
            name = process.thread_name(seen.tid) or ""
            caught.append(
                (seen.tid, name, seen.state, seen.syscall, seen.moved, seen.python, native)
            )
        if native_lines:
            namer.find_sources(frame.address for *_, native in caught for frame in native.frames)
        for tid, name, state, number, moved, python, native in caught:
            frames = merge(
                native,
                [namer.frame(frame.address) for frame in native.frames],
                python,
                _python_frames(python, program),
                python_library.path if python_library else None,
            )
            syscall = None if number is None else _SYSCALLS.get(number, f"system call {number}")
            stacks.append(ThreadStack(tid, name, state, syscall, tuple(frames), moved))
    release_heap()
    return sorted(stacks, key=lambda stack: (stack.tid != process.pid, stack.tid))


def _python_frames(stack: PythonStack, program: Program) -> list[StackFrame]:
    frames = []
    for frame in stack.frames:
        is_outermost = frame is stack.frames[-1] and not stack.doubt
        file, source, is_user, _ = program.locate(frame, is_outermost)
        shown = mask_line(source, keeps_comment=True) if source and is_user else None
        frames.append(StackFrame("python", frame.function, file, frame.line, shown, user=is_user))
    return frames
