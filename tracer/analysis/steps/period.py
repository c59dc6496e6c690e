"""Tells whether slow steps come at regular distances. Importing it loads no engine."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

_MIN_AGREEMENT = 0.8
_CANDIDATES = 3
_TIME_TOLERANCE = 0.1
_MIN_TIMED = 4


class Run(NamedTuple):
    """Steps without a pause of the marker between them. Only there does an index count steps."""

    indices: range
    slow: Sequence[int]  # in order


def find_period(runs: Sequence[Run], is_typical: Callable[[int], bool]) -> int | None:
    """Return N if every Nth step is slow. Only a step that `is_typical` speaks against that."""
    distances = Counter(b - a for run in runs for a, b in itertools.pairwise(run.slow))
    candidates = {math.gcd(*distances), *(n for n, _ in distances.most_common(_CANDIDATES))}
    agreements = {n: _agreement(runs, n, is_typical) for n in sorted(candidates) if n > 1}
    best = max(reversed(agreements), key=agreements.__getitem__, default=None)
    return best if best and agreements[best] >= _MIN_AGREEMENT else None


def _agreement(runs: Sequence[Run], period: int, is_typical: Callable[[int], bool]) -> float:
    hits = misses = 0
    for indices, slow in runs:
        if slow:
            ((phase, on_time),) = Counter(index % period for index in slow).most_common(1)
            due = set(indices[(phase - indices.start) % period :: period]).difference(slow)
            hits += on_time
            misses += len(slow) - on_time + sum(map(is_typical, due))
    return hits / (hits + misses)


def find_interval(starts_ns: Sequence[int]) -> int | None:
    """Return the time between slow steps, if a clock sets them off."""
    if len(starts_ns) < _MIN_TIMED:
        return None
    distances = [b - a for a, b in itertools.pairwise(starts_ns)]
    usual = statistics.median_low(distances)
    alike = sum(abs(distance - usual) <= _TIME_TOLERANCE * usual for distance in distances)
    return usual if alike >= _MIN_AGREEMENT * len(distances) else None
