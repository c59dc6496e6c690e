"""When one process's calls were being recorded, and why not at other times."""

from collections import deque
from itertools import chain, takewhile
from typing import NamedTuple

_REMEMBERED_GAPS = 1024


class Gap(NamedTuple):
    """A stretch of time in which calls were not recorded."""

    start_ns: int
    end_ns: int
    reason: str
    lost: int | None = None


class Coverage:
    """Tracks a process's traced time and its gaps. A gap is named for what began it."""

    def __init__(self, start_ns: int, source: str, reason: str) -> None:
        self._obstacles = {source: reason}
        self._since_ns = start_ns
        self._traced_ns = 0
        self._paused_ns = 0
        self._lost_until_ns = 0
        self._gaps: list[Gap] = []
        self._taken: deque[Gap] = deque(maxlen=_REMEMBERED_GAPS)

    def report(self, source: str, reason: str | None, time_ns: int) -> None:
        """From `time_ns` on, `source` obstructs for this reason, or no longer does."""
        before = self._reason()
        if reason is None:
            self._obstacles.pop(source, None)
        else:
            self._obstacles[source] = reason
        if self._reason() != before:
            self._end_stretch(before, time_ns)

    def lose(self, count: int, from_ns: int, until_ns: int) -> None:
        from_ns = min(max(from_ns, self._lost_until_ns), until_ns)
        self._lost_until_ns = until_ns
        self._traced_ns -= until_ns - from_ns
        self._gaps.append(Gap(from_ns, until_ns, "lost", count))

    def finish(self, end_ns: int) -> None:
        self._end_stretch(self._reason(), end_ns)

    @property
    def gap_since_ns(self) -> int | None:
        """The start of the gap that is going on, if one is."""
        return self._since_ns if self._obstacles else None

    def traced_ns(self, now: int) -> int:
        running_ns = 0 if self._obstacles else max(now - self._since_ns, 0)
        return max(self._traced_ns + running_ns, 0)

    def paused_ns(self, now: int) -> int:
        """The part of the untraced time in which the budget had the probes out."""
        running_ns = max(now - self._since_ns, 0) if self._reason() == "budget" else 0
        return self._paused_ns + running_ns

    def take_gaps(self) -> list[Gap]:
        gaps, self._gaps = self._gaps, []
        self._taken.extend(sorted(gaps, key=lambda gap: gap.end_ns))
        return gaps

    def has_gap(self, start_ns: int, end_ns: int) -> bool:
        """Whether any of that time, which is recent, was obstructed."""
        if self._obstacles and self._since_ns < end_ns:
            return True
        late = takewhile(lambda gap: gap.end_ns > start_ns, reversed(self._taken))
        return any(g.start_ns < end_ns and g.end_ns > start_ns for g in chain(self._gaps, late))

    def _reason(self) -> str | None:
        return next(iter(self._obstacles.values()), None)

    def _end_stretch(self, reason: str | None, time_ns: int) -> None:
        if time_ns <= self._since_ns:
            return
        if reason is None:
            self._traced_ns += time_ns - self._since_ns
        else:
            self._gaps.append(Gap(self._since_ns, time_ns, reason))
        if reason == "budget":
            self._paused_ns += time_ns - self._since_ns
        self._since_ns = time_ns
