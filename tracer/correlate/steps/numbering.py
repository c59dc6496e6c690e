"""Numbers steps, so that an index means the same step on every rank of a recording."""

import bisect
from collections import Counter, deque
from collections.abc import Sequence

from tracer.correlate.steps.finder import Step

_REMEMBERED = 4096


class Numbering:
    """Each process counts on from its last step. A rank that begins, or has missed some steps,
    takes its numbers from the steps that other ranks had at about the same times."""

    def __init__(self) -> None:
        self._next: dict[int, tuple[int, int]] = {}  # by pid: the index, and the last step's end
        self._ends: deque[tuple[int, int]] = deque(maxlen=_REMEMBERED)  # of ranks: time and index

    def number(self, pid: int, steps: Sequence[Step], is_rank: bool) -> list[int | None]:
        """None for a step from before the first that any other rank had."""
        index, end_ns = self._next.get(pid, (None, 0))
        numbers: list[int | None] = []
        for at, step in enumerate(steps):
            if is_rank and step.start_ns != end_ns:
                index = self._aligned(steps[at:], index)
            index, end_ns = index or 0, step.end_ns
            numbers.append(index if index >= 0 else None)
            if is_rank and index > (self._ends[-1][1] if self._ends else -1):
                self._ends.append((end_ns, index))
            index += 1
        self._next[pid] = (index or 0, end_ns)
        return numbers

    def forget(self, pid: int) -> None:
        self._next.pop(pid, None)

    def _aligned(self, steps: Sequence[Step], otherwise: int | None) -> int | None:
        """The index of the first step that most of the next few agree on."""
        ends = list(self._ends)
        votes: Counter[int] = Counter()
        for offset, step in enumerate(steps[:9]):
            at = bisect.bisect(ends, (step.end_ns, 0))
            near = ends[max(at - 1, 0) : at + 1]
            if near:
                time_ns, index = min(near, key=lambda end: abs(end[0] - step.end_ns))
                periods = round((step.end_ns - time_ns) / (step.end_ns - step.start_ns))
                votes[index + periods - offset] += 2 if periods == 0 else 1
        if not votes:
            return otherwise
        index = votes.most_common(1)[0][0]
        return index if otherwise is None else max(index, otherwise)
