"""Finds the lines that have the time by which some steps exceed typical ones.

Time is summed by *path*: a cause, then the user's frames from the outermost inwards. Every start of
a path is a path too, so an evaluation is found at the line that calls it, though its time is spread
over the model's lines.
"""

from collections import Counter
from typing import NamedTuple

from tracer.analysis.steps.causes import Cause
from tracer.store.frames import Frame, Stack

_MIN_PART = 0.3  # of a step's extra time, for a path to explain it
_MOST = 0.6
_MIN_GROWTH = 3  # over that of the rest of the step
# Longer inputs make the model's lines take longer, so only those count that typical steps skip.
_MODEL = (Cause.FORWARD, Cause.BACKWARD)
_RARE_SHARE = 0.03
_MAX_OTHER_SHARE = 0.5
# These are one thing wherever they happen.
_WHOLE = (Cause.CHECKPOINT, Cause.EVALUATION, Cause.GC, Cause.RECOMPILE, Cause.DATA, Cause.RANKS)


class Path(NamedTuple):
    """A cause, and some of the user's frames, outermost first."""

    cause: Cause
    frames: tuple[Frame, ...] = ()

    def holds(self, other: "Path") -> bool:
        return self.cause == other.cause and other.frames[: len(self.frames)] == self.frames


def path_of(cause: Cause, stack: Stack) -> Path:
    own = tuple(frame for frame in reversed(stack.frames) if frame.user)
    return Path(cause, own or ((stack.site,) if stack.site else ()))


class Times:
    """The sampled time of some steps by path, as the mean of a step."""

    def __init__(self, leaves: Counter[Path], steps: int = 1) -> None:
        self.total = leaves.total() / max(steps, 1)
        self.by_path: dict[Path, float] = {}
        for (cause, frames), ns in leaves.items():
            for depth in range(len(frames) + 1):
                path = Path(cause, frames[:depth])
                self.by_path[path] = self[path] + ns / max(steps, 1)

    def __getitem__(self, path: Path) -> float:
        return self.by_path.get(path, 0)

    def share(self, path: Path) -> float:
        return self[path] / self.total if self.total else 0


def is_rare(path: Path, typical: Times) -> bool:
    return typical.share(path) <= _RARE_SHARE


def outgrows(path: Path, slow: Times, typical: Times, factor: float = _MIN_GROWTH) -> bool:
    """Whether it grew by far more than the rest, which a busy host or a longer input slows too."""
    rest = typical.total - typical[path]
    pace = max((slow.total - slow[path]) / rest, 1) if rest > 0 else 1
    return slow[path] >= factor * pace * typical[path]


def explain_step(slow: Times, typical: Times) -> list[Path]:
    """Return the paths that made one step slow, at most one of each cause."""
    extra_ns = max(slow.total - typical.total, 0)
    found: dict[Cause, Path] = {}
    for path in sorted(slow.by_path, key=lambda path: (len(path.frames), -slow[path])):
        if (
            path.cause not in found
            and slow[path] - typical[path] >= _MIN_PART * extra_ns > 0
            and _may_explain(path, typical)
            and outgrows(path, slow, typical)
        ):
            found[path.cause] = path
    return [
        path if path.cause in _WHOLE else narrow(path, slow, typical) for path in found.values()
    ]


def _may_explain(path: Path, typical: Times) -> bool:
    if path.cause in _WHOLE:
        return not path.frames
    limit = _RARE_SHARE if path.cause in _MODEL else _MAX_OTHER_SHARE
    return path.cause != Cause.ELSEWHERE and bool(path.frames) and typical.share(path) <= limit


def narrow(path: Path, slow: Times, typical: Times) -> Path:
    """Follow a path inwards for as long as one line has most of its extra time.

    A path that has no frame yet takes its costliest, however the time is spread.
    """
    needed_ns = _MOST * (slow[path] - typical[path])
    while True:
        depth = len(path.frames) + 1
        inner = [each for each in slow.by_path if len(each.frames) == depth and path.holds(each)]
        best = max(inner, key=lambda each: slow[each] - typical[each], default=None)
        if best is None or (path.frames and slow[best] - typical[best] < needed_ns):
            return path
        path = best
