"""Picks the functions that get a marker on trial, from the spans of time windows.

A window may be far shorter than a step, so it cannot show a period. It does show which functions
are rare enough to be watched all the time.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

_MAX_NOMINEES = 6
_MAX_HITS_PER_SECOND = 1000  # of all nominees together: about 0.3% of the job's time
_MIN_HITS = 16  # from which a rate means something
_FIRST_TRIAL_NS = 20 * 10**9


class Nominees:
    """The functions on trial in one process, and those that have failed."""

    def __init__(self, is_named: bool) -> None:
        """If the user `is_named` what to watch, it is watched however often it is called."""
        self._is_named = is_named
        self._hits: Counter[int] = Counter()
        self._eligible: set[int] = set()
        self._failed: set[int] = set()
        self._trial_ns = _FIRST_TRIAL_NS
        self._trial_from_ns = 0
        self._marks: Counter[int] = Counter()
        self.functions: frozenset[int] = frozenset()

    def count_spans(self, hits: Mapping[int, int], eligible: Iterable[int], within_ns: int) -> None:
        self._hits.update(hits)
        self._eligible.update(eligible)
        self._fail_hot(hits, within_ns)

    def count_mark(self, function: int) -> None:
        self._marks[function] += 1

    def has_failed(self, function: int) -> bool:
        return function in self._failed

    def revise(self, now: int) -> None:
        """Drop the nominees that are too hot or have had their time, and fill their places."""
        marks = Counter({function: self._marks[function] for function in self.functions})
        elapsed_ns = now - self._trial_from_ns
        while not self._is_named and marks.total() > _allowed(elapsed_ns):
            ((hottest, _),) = marks.most_common(1)
            self._failed.add(hottest)
            del marks[hottest]
        if self.functions and elapsed_ns > self._trial_ns and not self._is_named:
            self._failed |= self.functions
            self._trial_ns *= 2
        kept = self.functions - self._failed
        others = sorted(self._eligible - self._failed - kept, key=lambda f: (self._hits[f], f))
        functions = kept | frozenset(others[: _MAX_NOMINEES - len(kept)])
        if functions != self.functions:
            self.functions, self._trial_from_ns = functions, now
            self._marks.clear()

    def _fail_hot(self, hits: Mapping[int, int], within_ns: int) -> None:
        if not self._is_named:
            self._failed.update(f for f, count in hits.items() if count > 2 * _allowed(within_ns))


def _allowed(elapsed_ns: int) -> float:
    return max(_MIN_HITS, _MAX_HITS_PER_SECOND * elapsed_ns / 1e9)
