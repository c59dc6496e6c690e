"""Tensors by line, operator and module, and what each process holds."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from tracer.analysis.common.summary import summarize
from tracer.analysis.memory.origins import NOTHING, Origin, Span, sum_by_origin
from tracer.analysis.memory.results import MemoryUse, Tensors
from tracer.analysis.memory.running import Peak, find_peaks
from tracer.analysis.memory.stretches import Stretch, find_stretches
from tracer.analysis.memory.tables import Tables
from tracer.analysis.reports.results.memory import MemoryReport
from tracer.store.reader import Reader
from tracer.store.recording import ALL_TIME
from tracer.store.stacks import read_stacks

_Key = tuple[int, int, str]  # recording, pid and device


def report_memory(reader: Reader, limit: int | None) -> MemoryReport:
    """The rows that hold the most come first."""
    with reader.picking(None) as whole:  # a peak is that of all tensors
        stretches = find_stretches(whole)
        peaks = find_peaks(whole, stretches)
        uses = _uses(whole, stretches, peaks)
    lines, operators, modules = _sum_up(reader, stretches, peaks).ranked()
    return MemoryReport(
        summarize(reader),
        lines[:limit],
        rows_left_out=len(lines) - len(lines[:limit]),
        operators=operators[:limit],
        modules=modules[:limit],
        processes=sorted(uses, key=lambda use: -(use.highest_bytes or use.peak_bytes or 0)),
        started_ns=min(recording.started_ns for recording in reader.stored),
        could_have_memory=any(each.manifest.format_version > 1 for each in reader.recordings),
    )


def _uses(
    reader: Reader, stretches: Sequence[Stretch], peaks: Mapping[Stretch, Peak]
) -> Iterable[MemoryUse]:
    uses = {
        (row[0], row[1], row[3]): MemoryUse(*row)
        for row in reader.rows(
            """SELECT recording, pid, max(rank), device, arg_min(size, time_ns),
                      arg_max(size, time_ns), max(size), arg_max(reserved_bytes, time_ns),
                      arg_max(cgroup_bytes, time_ns), arg_max(limit_bytes, time_ns)
               FROM (SELECT *, coalesce(resident_bytes, allocated_bytes) AS size FROM memory)
               WHERE pid NOT NULL AND device NOT NULL GROUP BY recording, pid, device"""
        )
    }
    for stretch in stretches:
        blank = MemoryUse(stretch.recording, stretch.pid, stretch.rank, stretch.device)
        use, peak = uses.setdefault(_key(stretch), blank), peaks[stretch]
        if peak.size > (use.peak_bytes or 0):
            use.peak_ns, use.peak_bytes = peak.time_ns, peak.size
        use.lost_events |= stretch.number == 0 and not stretch.is_exact
        if stretch.is_exact:
            use.live_bytes = peak.live
            if use.reserved_bytes is not None and use.highest_bytes is not None:
                use.unknown_bytes = max(use.highest_bytes - peak.size, 0)
    return uses.values()


def _sum_up(reader: Reader, stretches: Sequence[Stretch], peaks: Mapping[Stretch, Peak]) -> Tables:
    highest = {each.device: each for each in sorted(stretches, key=lambda s: peaks[s].size)}
    steps: Counter[_Key] = Counter()
    for stretch in stretches:
        steps[_key(stretch)] += len(stretch.steps)
    inexact = {_key(stretch) for stretch in stretches if not stretch.is_exact}
    asked = {s: _spans(s, peaks[s] if highest[s.device] is s else None) for s in stretches}
    tables = Tables()
    for origin in sum_by_origin(reader, functools.cache(read_stacks(reader).find), asked):
        for row in tables.rows_of(origin) if origin.allocations else ():
            _add(row, origin, steps[_key(origin)], _key(origin) not in inexact)
    return tables


def _key(each: Stretch | Origin) -> _Key:
    return each.recording, each.pid, each.device


def _spans(stretch: Stretch, peak: Peak | None) -> list[Span]:
    """What `_add` takes: all that was allocated, that in steps, what is live, and the peak."""
    first_ns, last_ns, steps = stretch.first_ns, stretch.last_ns, stretch.steps
    return [
        Span(first_ns, ALL_TIME[1]),
        Span(steps[0][0], steps[-1][1]) if steps else NOTHING,
        NOTHING if stretch.has_ended else Span(first_ns, last_ns + 1, last_ns),
        Span(first_ns, peak.time_ns + 1, peak.time_ns) if peak else NOTHING,
    ]


def _add(row: Tensors, origin: Origin, steps: int, is_exact: bool) -> None:
    allocated, in_steps, live, peak = origin.sums
    is_known = is_exact and (row.live_bytes is not None or not row.allocations)
    row.live_bytes = (row.live_bytes or 0) + live if is_known else None
    row.allocated_bytes += allocated
    row.allocations += origin.allocations
    row.peak_bytes += peak
    if steps:
        row.bytes_per_step = (row.bytes_per_step or 0) + round(in_steps / steps)
