"""Running counts by kind and name, for the manifest and so for the metrics."""

from collections.abc import Sequence

import numpy as np

from tracer.correlate.columns import Array
from tracer.correlate.labels import Columns
from tracer.store.manifest import DURATION_BOUNDS_NS, Total

MAX_NAMES_PER_KIND = 500
OTHER = "(other)"
_BOUNDS = np.array(DURATION_BOUNDS_NS)
_BUCKETS = len(DURATION_BOUNDS_NS) + 1


class Totals:
    def __init__(self, into: list[Total]) -> None:
        self._list = into
        self._by_kind: dict[str, dict[str, Total]] = {}
        self.count = 0

    def add(self, labels: Sequence[Columns], picks: Array, durations_ns: Array) -> None:
        self.count += len(picks)
        numbers: dict[tuple[str, str], int] = {}
        picks = np.array([numbers.setdefault(label[:2], len(numbers)) for label in labels])[picks]
        cells = picks * _BUCKETS + np.searchsorted(_BOUNDS, durations_ns)
        counts = np.bincount(cells, minlength=len(numbers) * _BUCKETS).reshape(-1, _BUCKETS)
        sums = np.bincount(picks, durations_ns, len(numbers))
        for name, buckets, duration_ns in zip(numbers, counts.tolist(), sums.tolist(), strict=True):
            total = self._total(*name)
            total.count += sum(buckets)
            total.duration_ns += int(duration_ns)
            total.buckets = [old + new for old, new in zip(total.buckets, buckets, strict=True)]

    def _total(self, kind: str, name: str) -> Total:
        totals = self._by_kind.setdefault(kind, {})
        if name not in totals and len(totals) >= MAX_NAMES_PER_KIND:
            name = OTHER
        if name not in totals:
            totals[name] = Total(kind, name, 0, 0, [0] * _BUCKETS)
            self._list.append(totals[name])
        return totals[name]
