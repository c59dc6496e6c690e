"""Stacks as text for a terminal, and as JSON."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from tracer.model.text import printable, valid
from tracer.target.stacks.merge import is_c_library
from tracer.target.stacks.model import StackFrame, State, ThreadStack

_NAME_WIDTH = 56
_THREADS_LISTED = 8
_BRIEF_GROUPS = 12
_MOVED = "read on the move: the Python and native frames may not belong together"
_TEMPLATE_ARGUMENTS = re.compile(r"(?<!operator)(?<!operator<)<[^<>]*>")

# A frame's name and its place. A remark has no place.
_Row = tuple[str, str | None]


def render(stacks: Sequence[ThreadStack], brief: bool = False, plumbing: bool = False) -> str:
    """Innermost frames first, and threads that look the same as one. No line break at the end."""
    groups: dict[tuple[str, tuple[_Row, ...]], list[ThreadStack]] = defaultdict(list)
    for stack in stacks:
        frames = [frame for frame in stack.frames if plumbing or not frame.plumbing]
        rows = _brief_rows(frames) if brief else _full_rows(frames, shorten=not plumbing)
        if stack.moved:
            rows = [(f"! {_MOVED}", None), *rows]
        groups[_state(stack), tuple(rows)].append(stack)
    shown = list(groups.items())[: _BRIEF_GROUPS if brief else None]
    names = (name for (_, rows), _ in shown for name, place in rows if place is not None)
    width = max((len(name) for name in names if len(name) <= _NAME_WIDTH), default=0)
    blocks = []
    for (state, shown_rows), threads in shown:
        lines = [f"{_title(threads)}: {state}"]
        lines += [f"  {name:{width}}  {place or ''}".rstrip() for name, place in shown_rows]
        blocks.append("\n".join(map(printable, lines)))
    if left_out := len(stacks) - sum(len(threads) for _, threads in shown):
        blocks.append(f"… and {left_out} more: `tracer stacks` shows every thread")
    return ("\n" if brief else "\n\n").join(blocks)


def as_json(stack: ThreadStack) -> dict[str, object]:
    """Has every frame; those that the text hides are marked `plumbing`."""
    frames = [
        {"place": _place(frame, full_path=True), **dataclasses.asdict(frame)}
        for frame in stack.frames
    ]
    return {**_valid(vars(stack)), "frames": [_valid(frame) for frame in frames]}


def _valid(fields: dict[str, object]) -> dict[str, object]:
    return {key: valid(value) if isinstance(value, str) else value for key, value in fields.items()}


def _title(threads: list[ThreadStack]) -> str:
    names = list(dict.fromkeys(thread.name for thread in threads))
    named = _some([f'"{name}"' for name in names], 3)
    if len(threads) == 1:
        return f"Thread {threads[0].tid} {named}"
    tids = _some([str(thread.tid) for thread in threads], _THREADS_LISTED)
    return f"{len(threads)} threads {named} ({tids})"


def _some(words: list[str], count: int) -> str:
    return ", ".join([*words[:count], "…"] if len(words) > count else words)


def _state(stack: ThreadStack) -> str:
    if stack.syscall and stack.state is not State.WAITING_FOR_GIL:
        return f"{stack.state} in {stack.syscall}"
    return str(stack.state)


def _full_rows(frames: list[StackFrame], shorten: bool) -> list[_Row]:
    rows: list[_Row] = []
    for frame, repeats in groupby(frames):
        rows += _rows(frame, shorten)
        if more := len(list(repeats)) - 1:
            rows.append((f"  (and {more} more of the same)", None))
    return rows


def _brief_rows(frames: list[StackFrame]) -> list[_Row]:
    """The innermost telling native frame, Python frame and frame of the user's own code."""
    python = [frame for frame in frames if frame.kind == "python"]
    inner = frames[: frames.index(python[0])] if python else frames
    native = [frame for frame in inner if frame.kind == "native"]
    own = [frame for frame in native if not is_c_library(frame)]
    telling = [frame for frame in own if frame.function] or own or native[-1:]
    chosen = [
        *telling[: 1 if python else 2],
        *python[:1],
        *[frame for frame in python if frame.user][:1],
        *(frame for frame in inner if frame.kind == "gap"),
    ]
    in_order = sorted(set(chosen), key=frames.index)
    return [row for frame in in_order for row in _rows(frame, shorten=True)]


def _rows(frame: StackFrame, shorten: bool) -> list[_Row]:
    if frame.kind == "gap":
        return [(f"! {frame.reason}", None)]
    name = printable(frame.function or "?")
    if frame.kind == "native":
        place = _place(frame)
        if frame.source_file:
            place = f"{place}  {frame.source_file}:{frame.source_line}"
        return [(f"  {_without_templates(name) if shorten else name}", place)]
    source: list[_Row] = [(f"    │ {frame.source}", None)] if frame.source else []
    return [(f"▸ {name}", _place(frame)), *source]


def _place(frame: StackFrame, full_path: bool = False) -> str | None:
    if frame.kind == "python":
        return f"{frame.file}:{'?' if frame.line is None else frame.line}"
    if frame.address is None:
        return None
    if frame.file is None:
        return f"{frame.address:#x}"
    if full_path:
        return f"{frame.file}+{frame.address:#x}"
    library = frame.file.rpartition("/")[2]
    return library if frame.function else f"{library}+{frame.address:#x}"


def _without_templates(name: str) -> str:
    count = 1
    while count:
        name, count = _TEMPLATE_ARGUMENTS.subn("\0", name)
    return name.replace("\0", "<…>").replace("(anonymous namespace)::", "")
