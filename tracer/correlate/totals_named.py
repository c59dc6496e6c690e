"""The manifest's totals of spans by kind and name, for traced and imported jobs alike."""

from collections.abc import Sequence

import numpy as np

from tracer.correlate.columns import Array
from tracer.model import kinds
from tracer.store.activity import OTHER
from tracer.store.manifest import DURATION_BOUNDS_NS, Total

_BOUNDS = np.array(DURATION_BOUNDS_NS)
_BUCKETS = len(DURATION_BOUNDS_NS) + 1


class NamedTotals:
    """Keeps a list of totals up to date. Past a kind's limit on names, the rest count as one."""

    def __init__(self, totals: list[Total]) -> None:
        self._totals = totals
        self._by_kind: dict[str, dict[str, Total]] = {}

    def add(self, names: Sequence[tuple[str, str]], picks: Array, durations_ns: Array) -> None:
        """`names[pick]` is the kind and name of each span."""
        numbers: dict[tuple[str, str], int] = {}
        picks = np.array([numbers.setdefault(name, len(numbers)) for name in names], int)[picks]
        cells = picks * _BUCKETS + np.searchsorted(_BOUNDS, durations_ns)
        counts = np.bincount(cells, minlength=len(numbers) * _BUCKETS).reshape(-1, _BUCKETS)
        sums = np.bincount(picks, durations_ns, len(numbers))
        for name, buckets, duration_ns in zip(numbers, counts.tolist(), sums.tolist(), strict=True):
            if count := sum(buckets):
                total = self._total(*name)
                total.count += count
                total.duration_ns += int(duration_ns)
                total.buckets = [old + new for old, new in zip(total.buckets, buckets, strict=True)]

    def _total(self, kind: str, name: str) -> Total:
        totals = self._by_kind.setdefault(kind, {})
        if name not in totals and len(totals) >= kinds.of(kind).max_names:
            name = OTHER
        if name not in totals:
            totals[name] = Total(kind, name, 0, 0, [0] * _BUCKETS)
            self._totals.append(totals[name])
        return totals[name]
