"""Tells change from noise.

Two runs differ by the machine's pace, which moves everything alike, and by chance. So a change must
show twice: in the time per unit of work, and against the rest of the same run by more than the
scatter between slices of time allows.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SLICES = 20

_FALSE_ALARMS = 0.002  # the chance of any, in one call of `judge`
_MIN_SLICES = 4
_MIN_SHARE = 0.02  # of the whole time, for a change to matter

Series = NDArray[np.float64]


def _zeros() -> Series:
    return np.zeros(SLICES)


@dataclass
class Measure:
    """Time by key and slice, in one recording."""

    times: defaultdict[Hashable, Series] = field(default_factory=lambda: defaultdict(_zeros))
    events: defaultdict[Hashable, float] = field(default_factory=lambda: defaultdict(float))
    # How far a time may be off, other than by chance.
    doubts: defaultdict[Hashable, float] = field(default_factory=lambda: defaultdict(float))
    sample_ns: float = 0.0  # what one event stands for, if they are samples
    scale: float = 1.0  # how many calls one stands for, if they are calls

    def total(self, key: Hashable) -> float:
        return float(self.times[key].sum()) if key in self.times else 0.0

    @property
    def can_be_judged(self) -> bool:
        return int(np.count_nonzero(sum(self.times.values(), _zeros()))) >= _MIN_SLICES


class Judgement(NamedTuple):
    """Which keys changed, and how the pace of the rest differs."""

    changed: set[Hashable]
    pace: float | None  # of all the rest: time per unit of work, after over before


def judge(
    before: Measure,
    after: Measure,
    work: float | None,
    threshold: float,
    is_steady: bool,
    known: Collection[Hashable] = (),
) -> Judgement:
    """`work` is how much `after` did for each unit that `before` did, if that is known.

    The `known` keys changed by other evidence, so they need not stand out from the rest.
    """
    if not (before.can_be_judged and after.can_be_judged):
        return Judgement(set(), None)
    totals = {key: (before.total(key), after.total(key)) for key in [*before.times, *after.times]}
    old_whole, new_whole = map(sum, zip(*totals.values(), strict=True))
    large = {
        key: (old, new)
        for key, (old, new) in totals.items()
        if max(old / old_whole, new / new_whole) >= _MIN_SHARE
    }
    shared = [new / old for old, new in large.values() if old and new]
    unit = work or statistics.median(shared or [new_whole / old_whole])
    growths = {
        key: math.log((new / unit + 1) / (old + 1))
        for key, (old, new) in large.items()
        if abs(new / unit - old) >= _MIN_SHARE * max(old_whole, new_whole / unit)
    }
    suspects = [key for key, growth in growths.items() if abs(growth) > math.log1p(threshold)]
    suspects.sort(key=lambda key: abs(growths[key]))
    sides = _Side(before, suspects), _Side(after, suspects)
    z = statistics.NormalDist().inv_cdf(1 - _FALSE_ALARMS / 2 / max(len(large), 1))

    def pace() -> float:
        old_rest, new_rest = (float(side.rest.sum()) for side in sides)
        return new_rest / unit / old_rest if old_rest and new_rest else 1.0

    def stands_out(key: Hashable) -> bool:
        # A busier machine slows some code twice as much as the average, and some not at all.
        if abs(growths[key]) <= math.log1p(threshold) + abs(math.log(pace())):
            return False
        if growths[key] > 0:
            return _exceeds(key, *sides, (1 + threshold) * max(pace(), 1), z, is_steady)
        return _exceeds(key, *sides[::-1], (1 + threshold) / min(pace(), 1), z, is_steady)

    # Each one that is cleared joins the rest, which makes that a better yardstick for the others.
    while cleared := [key for key in suspects if key not in known and not stands_out(key)]:
        suspects.remove(cleared[0])
        for side in sides:
            side.join_rest(cleared[0])
    return Judgement(set(suspects), pace() if work else None)


class _Side:
    def __init__(self, measure: Measure, suspects: list[Hashable]) -> None:
        self.measure = measure
        self.slices = int(np.count_nonzero(sum(measure.times.values(), _zeros())))
        self.rest, self.rest_doubt = _zeros(), 0.0
        for key in measure.times.keys() - set(suspects):
            self.join_rest(key)

    def join_rest(self, key: Hashable) -> None:
        self.rest += self.measure.times.get(key, 0)
        self.rest_doubt += self.measure.doubts.get(key, 0)

    def variance(
        self, key: Hashable, usual: float, call_ns: float, is_steady: bool, stretch: float
    ) -> float:
        """Of the key's time over the rest's, which with no change would be about `usual`.
        The scatter between slices is taken `stretch` times."""
        measure, rest = self.measure, float(self.rest.sum())
        times = measure.times.get(key, _zeros())
        scatter = 0.0
        if is_steady:
            residuals = (times - times.sum() / rest * self.rest) * stretch
            scatter = float(residuals @ residuals) * self.slices / (self.slices - 1) / rest**2
        # Scatter says little about what is rare, or was not seen at all: count events instead.
        if measure.sample_ns:
            return max(scatter, usual * (1 + usual) * measure.sample_ns / rest)
        if not is_steady:
            return usual * call_ns * measure.scale / rest
        if 2 * np.count_nonzero(times) < self.slices:
            return max(scatter, usual * call_ns * (measure.scale - 1) / rest)
        return scatter


def _exceeds(
    key: Hashable, low: _Side, high: _Side, factor: float, z: float, is_steady: bool
) -> bool:
    low_rest, high_rest = float(low.rest.sum()), float(high.rest.sum())
    if not (low_rest and high_rest):
        return False
    low_time, high_time = low.measure.total(key), high.measure.total(key)
    usual = (low_time + high_time) / (low_rest + high_rest)
    call_ns = high_time / high.measure.scale / max(high.measure.events.get(key, 0), 1)
    low_ratio, high_ratio = low_time / low_rest, high_time / high_rest
    # Scatter grows with the ratio, so a large change would drown in its own. On a logarithmic
    # scale it does not, and that comes to taking each side's scatter at their logarithmic mean.
    middle = None
    if 0 < low_ratio < high_ratio:
        middle = (high_ratio - low_ratio) / math.log(high_ratio / low_ratio)
    doubt = plain = logarithmic = 0.0
    for side, ratio, rest in ((low, low_ratio, low_rest), (high, high_ratio, high_rest)):
        doubt += (side.measure.doubts.get(key, 0) + ratio * side.rest_doubt) / rest
        plain += side.variance(key, usual, call_ns, is_steady, 1)
        logarithmic += side.variance(
            key, usual, call_ns, is_steady, middle / ratio if middle else 1
        )
    chance = _student(z, min(low.slices, high.slices) - 1) * math.sqrt(min(plain, logarithmic))
    return high_ratio - low_ratio > math.hypot(chance, doubt, (factor - 1) * low_ratio)


def _student(z: float, freedom: int) -> float:
    """Close to the quantile of Student's t that is as far out as `z` is for a normal."""
    return math.sqrt(freedom * math.expm1(z * z * (freedom - 1.5) / (freedom - 1) ** 2))
