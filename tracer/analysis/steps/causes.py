"""Tells what kind of work a sample of a step is. Importing it loads no engine."""

import re

from tracer.analysis.common.stages import stage_of_stack
from tracer.analysis.frameworks import lookup
from tracer.analysis.frameworks.interface import Role
from tracer.analysis.frameworks.waits import Wait, wait_of
from tracer.model.text_enum import TextEnum
from tracer.store.frames import Frame, Stack


class Cause(TextEnum):
    """What time in a step went to."""

    CHECKPOINT = "checkpoint"
    EVALUATION = "evaluation"
    GC = "gc"
    RECOMPILE = "recompile"
    LOADER_RESTART = "loader restart"
    DATA = "data"
    RANKS = "other ranks"
    FORWARD = "forward"
    BACKWARD = "backward"
    OTHER = "other"
    ELSEWHERE = "elsewhere"  # a wait for work, a lock or a device, whose reason is not on this line


_SAVES = re.compile(
    r"(save|write|dump)_?(checkpoint|ckpt|model|state|pretrained|weights|snapshot)", re.IGNORECASE
)
_EVALUATES = re.compile(
    r"_?(run_|do_)?(eval|evaluate|evaluation|val|validate|validation)"
    r"(_(loop|step|epoch|one_epoch|model|loss))?|estimate_loss"
)
_SYNCHRONIZES = re.compile(r"\bsynchronize\(")
_BY_STAGE = {
    "data": Cause.DATA,
    "communication": Cause.RANKS,
    "forward": Cause.FORWARD,
    "backward": Cause.BACKWARD,
}


def cause_of(stack: Stack, stage: str, is_blocked: bool) -> Cause:
    """`stage` is that of the sample, which its spans may tell where its frames do not."""
    if stage == "compile" or stage_of_stack(stack) == "compile":
        return Cause.RECOMPILE
    if stage == "communication":  # a barrier around a checkpoint is no part of writing it
        return Cause.RANKS
    for frame in reversed(stack.frames):
        if named := _named_by(frame):
            return named
    if stage != "data" and stack.frames and _waits_elsewhere(stack, is_blocked):
        return Cause.ELSEWHERE
    return _BY_STAGE.get(stage, Cause.OTHER)


def _named_by(frame: Frame) -> Cause | None:
    function = (frame.function or "").rpartition(".")[2]
    if lookup.plays(frame, Role.SAVES_CHECKPOINT) or _SAVES.search(function):
        return Cause.CHECKPOINT
    # A library's `eval` switches a mode or runs an expression.
    is_loop = frame.user or "loop" in function
    if lookup.plays(frame, Role.EVALUATES) or (is_loop and _EVALUATES.fullmatch(function)):
        return Cause.EVALUATION
    return None


def _waits_elsewhere(stack: Stack, is_blocked: bool) -> bool:
    if stack.site and _SYNCHRONIZES.search(stack.site.source or ""):
        return True
    return is_blocked and wait_of(stack.frames) in (Wait.WORK, Wait.LOCK)
