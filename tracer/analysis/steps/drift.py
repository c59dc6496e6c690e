"""Finds a line that takes longer and longer as the steps go on."""

import itertools
import math
from typing import NamedTuple

from tracer.analysis.steps.causes import Cause
from tracer.analysis.steps.extra_time import Path, Times, narrow, outgrows
from tracer.analysis.steps.history import PARTS, History

_MIN_STEPS = 4  # in each part
_MIN_GROWTH = 1.25  # of the step
_LINE_GROWTH = 2  # over that of the rest
_MOST = 0.6
_SETBACK = 0.15  # of the whole growth, from one part to the next
_SIGMAS = 5
# The forward pass grows with the length of a sequence, and a wait has its reason elsewhere.
_CAUSES = (Cause.OTHER, Cause.DATA, Cause.GC, Cause.BACKWARD)


class Drift(NamedTuple):
    """A line, and its mean time in a step of each part of the recording."""

    path: Path
    shown: Path
    line_ns: list[float]
    lost_ns: float


def find_drift(history: History, sample_ns: int) -> Drift | None:
    parts = [history.parts[number] for number in range(1, PARTS + 1)]
    times = [part.times for part in parts]
    first, last = times[0], times[-1]
    if parts[-1].steps < _MIN_STEPS or not 0 < _MIN_GROWTH * first.total <= last.total:
        return None
    for path in sorted(last.by_path, key=lambda path: len(path.frames)):
        line_ns = [each[path] for each in times]
        growth = line_ns[-1] - line_ns[0]
        chance = math.sqrt((line_ns[-1] + line_ns[0]) * sample_ns / parts[-1].steps)
        if (
            path.cause in _CAUSES
            and growth >= max(_MOST * (last.total - first.total), _SIGMAS * chance)
            and all(b - a >= -_SETBACK * growth for a, b in itertools.pairwise(line_ns))
            and line_ns[-2] - line_ns[0] >= growth / 3  # a single late stall is no drift
            and outgrows(path, last, first, _LINE_GROWTH)
            and not _follows_forward(path, first, last)
        ):
            extra = (
                max(ns - line_ns[0], 0) * p.steps for ns, p in zip(line_ns, parts, strict=True)
            )
            return Drift(path, narrow(path, last, first), line_ns, sum(extra))
    return None


def _follows_forward(path: Path, first: Times, last: Times) -> bool:
    forward = Path(Cause.FORWARD)
    return path.cause == Cause.BACKWARD and last[forward] >= _MIN_GROWTH * first[forward]
