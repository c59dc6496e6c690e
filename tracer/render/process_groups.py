"""The stacks of several processes as text, with those that stand at the same place together."""

import shlex
from collections.abc import Iterable, Sequence

from tracer.model.text import printable
from tracer.model.units import capital, ranks_text
from tracer.render.thread_stacks import render
from tracer.store.frames import place
from tracer.target.stacks import ProcessStacks

_MAX_COMMAND_LENGTH = 200
_PIDS_LISTED = 8


def by_place(processes: Iterable[ProcessStacks]) -> list[list[ProcessStacks]]:
    """By the main thread's Python stack. The smallest group comes first: it is the odd one out."""
    groups: dict[object, list[ProcessStacks]] = {}
    for process in processes:
        frames = tuple((frame.file, frame.line) for frame in process.python_frames)
        groups.setdefault(frames or process.pid, []).append(process)
    return sorted(groups.values(), key=len)


def render_processes(
    processes: Sequence[ProcessStacks], brief: bool = False, plumbing: bool = False
) -> str:
    groups = by_place(processes)
    blocks = ["\n".join(map(_overview, groups))] if len(processes) > 1 else []
    for group in groups:
        threads = [thread for process in group for thread in process.threads]
        blocks += [_heading(group), render(threads, brief, plumbing)]
    return "\n\n".join(blocks)


def _overview(group: list[ProcessStacks]) -> str:
    frames = group[0].python_frames
    if not frames:
        return f"{_title(group)}: no Python frames"
    at = next((at for at, frame in enumerate(frames) if frame.user), 0)
    where = place(frames[at].file or "", frames[at].line)
    return printable(f"{_title(group)}: {where}  {frames[at].source or ''}".rstrip())


def _title(group: list[ProcessStacks]) -> str:
    pids = ", ".join(str(process.pid) for process in group[:_PIDS_LISTED])
    title = f"process{'es' * (len(group) > 1)} {pids}{', …' * (len(group) > _PIDS_LISTED)}"
    ranks = [process.rank for process in group if process.rank is not None]
    return capital(f"{ranks_text(ranks)}, {title}" if len(ranks) == len(group) else title)


def _heading(group: list[ProcessStacks]) -> str:
    line, python = shlex.join(group[0].command), group[0].python
    if len(line) > _MAX_COMMAND_LENGTH:
        line = line[:_MAX_COMMAND_LENGTH] + "…"
    return printable(f"{_title(group)}{f' (Python {python})' if python else ''}: {line}")
