"""Finds when the tensors that were seen allocated took the most memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tracer.analysis.memory.stretches import Stretch
from tracer.store.reader import Reader

_NUMBERS = ("time_ns", "bytes", "allocated_ns", "pid", "stretch")


@dataclass
class Peak:
    """The highest sum so far in one stretch."""

    time_ns: int
    size: int = 0
    live: int = 0  # after the latest event


def find_peaks(reader: Reader, stretches: Sequence[Stretch]) -> dict[Stretch, Peak]:
    """Rows are stored in the order in which they happened, so this needs no sort of them all."""
    peaks = {stretch: Peak(stretch.first_ns) for stretch in stretches}
    by_key = {(each.recording, each.pid, each.device, each.number): each for each in stretches}
    for segment in reader.segments["allocations"]:
        for batch in segment.batches([*_NUMBERS, "device"]):
            for key, *columns in _groups(batch):
                if stretch := by_key.get((segment.recording, *key)):
                    _advance(peaks[stretch], stretch, *columns)
    return peaks


def _groups(batch: pa.RecordBatch) -> Iterator[tuple[tuple[int, str, int], Any, Any, Any]]:
    times, sizes, since, pids, numbers = (
        batch.column(name).fill_null(0).to_numpy() for name in _NUMBERS
    )
    column: Any = batch.column("device")
    names, devices = [*column.dictionary.to_pylist(), ""], column.indices.fill_null(-1).to_numpy()
    is_left = np.ones(len(times), bool)
    while is_left[first := is_left.argmax()]:
        rows = (pids == pids[first]) & (numbers == numbers[first]) & (devices == devices[first])
        is_left &= ~rows
        key = int(pids[first]), names[devices[first]], int(numbers[first])
        yield key, times[rows], sizes[rows], since[rows]


def _advance(
    peak: Peak, stretch: Stretch, times: NDArray[Any], sizes: NDArray[Any], since: NDArray[Any]
) -> None:
    is_known = (np.where(sizes > 0, times, since) >= stretch.first_ns) & (times <= stretch.last_ns)
    times, sizes = times[is_known], sizes[is_known]
    if not len(times):
        return
    order = np.argsort(times, kind="stable")
    times, sums = times[order], peak.live + np.cumsum(sizes[order])
    peak.live = int(sums[-1])
    sums[:-1][times[1:] == times[:-1]] = 0  # a moment counts with all of its events
    if sums[highest := sums.argmax()] > peak.size:
        peak.time_ns, peak.size = int(times[highest]), int(sums[highest])
