"""Tells which stage of a step a Python stack or a span is in. Importing it loads no engine.

A stack is read from its outermost frame inwards, and the last frame that a framework marks
decides. `stage_table.py` applies this to every stack of a recording.
"""

import functools
import re
from collections.abc import Iterable
from typing import Literal, get_args

from tracer.analysis.frameworks import lookup
from tracer.model import kinds
from tracer.model.kinds import Stage
from tracer.store.frames import Frame, Stack

STAGES: tuple[Stage, ...] = get_args(Stage)
# What one frame says: a stage, or that it imports, calls an optimizer's closure, or is the user's.
Mark = Stage | Literal["import", "closure", "user"]

# Recomputing a module is backward work, and a module that transforms samples is loading.
_KEEP_FORWARD_WORK = ("backward", "data", "communication")
_CALLS_CLOSURE = re.compile(r"\bclosure\(\)")


def mark_of(frame: Frame) -> Mark | None:
    file, function = frame.file or "", frame.function or ""
    if "importlib._bootstrap" in file or file.endswith("/importlib/_bootstrap.py"):
        return "import"
    stage = lookup.stage_of_function(file, function)
    is_closure = function.rpartition(".")[2] == "closure"
    if is_closure or (stage in (None, "optimizer") and _CALLS_CLOSURE.search(frame.source or "")):
        return "closure"
    return stage or ("user" if frame.user else None)


@functools.lru_cache(maxsize=4096)
def stage_of_marks(marks: tuple[Mark, ...], around: Stage | None = None) -> Stage | None:
    """The stage of a stack with these marks, outermost first, inside a span of stage `around`."""
    stage, is_importing = around, False
    for mark in marks:
        if stage == "compile":  # a compiler runs the code of every other stage to trace it
            break
        if mark in ("import", "user"):
            is_importing = mark == "import"
        elif is_importing:  # loading the optimizer's module is not optimizing
            pass
        elif mark == "closure":
            stage = None if stage == "optimizer" else stage
        elif mark == "other":
            stage = stage or mark
        elif mark != "forward" or stage not in _KEEP_FORWARD_WORK:
            stage = mark
    return "other" if is_importing and stage is None else stage


def stage_of_stack(stack: Stack, around: Stage | None = None) -> Stage | None:
    """None if no framework's frame tells, as on a line of the user's own loop."""
    stage = stage_of_marks(_marks(reversed(stack.frames)), around)
    return stage or ("forward" if stack.modules else None)


def stage_of_span(kind: str, name: str, stack: Stack, around: Stage | None = None) -> Stage:
    """The stage of a span, inside one of stage `around`. A call that nothing marks is forward."""
    by_stack = stage_of_stack(stack, around)
    if by_stack == "compile":
        return by_stack
    return kinds.of(kind).stage or lookup.stage_of_name(name) or by_stack or "forward"


def _marks(frames: Iterable[Frame]) -> tuple[Mark, ...]:
    return tuple(filter(None, map(mark_of, frames)))
