"""Tells memory that keeps growing from a warm-up, and from a cache that levels off."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MIN_DURATION_NS = 6 * 10**9
_MIN_BYTES, _MIN_SHARE = 8 * 10**6, 0.002
_BINS, _MIN_BINS = 12, 5
_MIN_RISING = 0.7  # of the bins
# The part of the readings to look at, from the end, and how much of its rate must be left by then.
# The second is for a long warm-up, or a leak that began late.
_TRIALS = ((0.8, 0.75), (0.5, 0.85))


class Growth(NamedTuple):
    """A stretch of time over which a size rose steadily, up to the last reading."""

    start_ns: int
    end_ns: int
    bytes_per_second: float

    @property
    def size(self) -> float:
        return self.bytes_per_second * (self.end_ns - self.start_ns) / 1e9


def steady_growth(times_ns: NDArray[Any], sizes: NDArray[Any]) -> Growth | None:
    """Takes readings in order. Temporaries come and go, so it is their floor that must rise."""
    end_ns = int(times_ns[-1]) if len(times_ns) else 0
    for share, kept in _TRIALS if len(times_ns) else ():
        duration_ns = int(share * (end_ns - times_ns[0]))
        if duration_ns < MIN_DURATION_NS:
            continue
        start_ns = end_ns - duration_ns
        seconds, floors = _floors((times_ns - start_ns) / 1e9, sizes, duration_ns / 1e9)
        if len(floors) < _MIN_BINS or (np.diff(floors) > 0).mean() < _MIN_RISING:
            continue
        growth = Growth(start_ns, end_ns, _slope(seconds, floors))
        half, third = (len(floors) + 1) // 2, max(len(floors) // 3 + 1, 3)
        early, late = (
            _slope(seconds[:half], floors[:half]),
            _slope(seconds[-third:], floors[-third:]),
        )
        goes_on = late >= kept * max(early, growth.bytes_per_second) and floors[-1] > floors[-3]
        if goes_on and growth.size >= max(_MIN_BYTES, _MIN_SHARE * floors[-1]):
            return growth
    return None


def _floors(
    seconds: NDArray[Any], sizes: NDArray[Any], duration_s: float
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The lowest reading of each bin that has one. Of equal ones the last, so a plateau shows."""
    bins = np.minimum(seconds * _BINS // duration_s, _BINS - 1)
    order = np.lexsort((-seconds, sizes, bins))
    order = order[seconds[order] >= 0]
    lowest = order[np.unique(bins[order], return_index=True)[1]]
    return seconds[lowest], sizes[lowest].astype(float)


def _slope(seconds: NDArray[Any], sizes: NDArray[Any]) -> float:
    """The median over all pairs, which a few jumps do not move."""
    first, second = np.triu_indices(len(sizes), 1)
    return float(np.median((sizes[second] - sizes[first]) / (seconds[second] - seconds[first])))
