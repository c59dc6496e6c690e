"""The running sum of the tensors that were seen allocated and are not yet freed, and its peak."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tracer.analysis.memory.stretches import Stretch
from tracer.store.reader import Reader
from tracer.store.recording import ALL_TIME

Numbers = NDArray[Any]

_NUMBERS = ("time_ns", "bytes", "allocated_ns", "pid", "stretch")


@dataclass
class Peak:
    """The highest sum in one stretch."""

    time_ns: int
    size: int = 0
    live: int = 0  # after the last event


def find_peaks(reader: Reader, stretches: Sequence[Stretch]) -> dict[Stretch, Peak]:
    peaks = {stretch: Peak(stretch.first_ns) for stretch in stretches}
    for stretch, times, sums in running_sums(reader, stretches):
        peak = peaks[stretch]
        peak.live = int(sums[-1])
        if sums[highest := sums.argmax()] > peak.size:
            peak.time_ns, peak.size = int(times[highest]), int(sums[highest])
    return peaks


def running_sums(
    reader: Reader, stretches: Sequence[Stretch], within: tuple[int, int] = ALL_TIME
) -> Iterator[tuple[Stretch, Numbers, Numbers]]:
    """Yield the moments `within` that range at which a sum changes, and the sums after them.
    A stretch that began earlier has its first at the start of the range.

    Rows are stored in the order in which they happened, so this needs no sort of them all.
    """
    by_key = {(each.recording, each.pid, each.device, each.number): each for each in stretches}
    live = _sums_before(reader, stretches, within[0])
    for earlier, size in live.items():
        yield earlier, np.array([within[0]]), np.array([size])
    for segment in reader.segments["allocations"]:
        if segment.footer.end_ns < within[0] or segment.footer.start_ns > within[1]:
            continue
        for batch in segment.batches([*_NUMBERS, "device"]):
            for key, (times, sizes, since) in _groups(batch):
                if (stretch := by_key.get((segment.recording, *key))) is None:
                    continue
                counts = np.where(sizes > 0, times, since) >= stretch.first_ns
                counts &= (times >= within[0]) & (times <= min(stretch.last_ns, within[1]))
                if counts.any():
                    times, sums = _summed(live[stretch], *_picked(counts, times, sizes))
                    live[stretch] = int(sums[-1])
                    yield stretch, times, sums


def _summed(before: int, times: Numbers, sizes: Numbers) -> list[Numbers]:
    """The distinct times in order, and the sum after all the events of each."""
    if (times[1:] < times[:-1]).any():
        order = np.argsort(times, kind="stable")
        times, sizes = times[order], sizes[order]
    return _picked(np.append(times[1:] != times[:-1], True), times, before + np.cumsum(sizes))


def _picked(rows: Numbers, *columns: Numbers) -> list[Numbers]:
    return list(columns) if rows.all() else [column[rows] for column in columns]


def _sums_before(reader: Reader, stretches: Sequence[Stretch], time_ns: int) -> Counter[Stretch]:
    sums: Counter[Stretch] = Counter()
    for each in stretches:
        if each.first_ns < time_ns:
            last_ns = min(time_ns - 1, each.last_ns)
            ((size,),) = reader.rows(
                f"""SELECT sum(bytes) FROM allocations
                    WHERE recording = {each.recording:d} AND pid = {each.pid:d}
                          AND stretch = {each.number:d} AND device = $device
                          AND time_ns BETWEEN {each.first_ns:d} AND {last_ns:d}
                          AND (bytes > 0 OR allocated_ns >= {each.first_ns:d})""",
                device=each.device,
            )
            sums[each] = size or 0
    return sums


def _groups(batch: pa.RecordBatch) -> Iterator[tuple[tuple[int, str, int], list[Numbers]]]:
    times, sizes, since, pids, numbers = (
        batch.column(name).fill_null(0).to_numpy() for name in _NUMBERS
    )
    column: Any = batch.column("device")
    names, devices = [*column.dictionary.to_pylist(), ""], column.indices.fill_null(-1).to_numpy()
    is_left = np.ones(len(times), bool)
    while is_left.any():
        first = is_left.argmax()
        rows = (pids == pids[first]) & (numbers == numbers[first]) & (devices == devices[first])
        is_left &= ~rows
        key = int(pids[first]), names[devices[first]], int(numbers[first])
        yield key, _picked(rows, times, sizes, since)
