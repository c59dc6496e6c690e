"""Memory as the page shows it: curves over a range, and what is live at one moment."""

import functools

from tracer.analysis.memory import curves
from tracer.analysis.memory.origins import Span, sum_by_origin
from tracer.analysis.memory.stretches import find_stretches
from tracer.analysis.memory.tables import Tables
from tracer.analysis.timeline.memory_types import (
    LiveMemory,
    MemoryCurve,
    MemoryHolder,
    MemoryTrack,
    WhoseMemory,
)
from tracer.store.reader import Reader
from tracer.store.stacks import read_stacks

_MAX_HOLDERS, _MAX_ROWS = 1024, 50


def memory_track(
    reader: Reader, whose: WhoseMemory, start_ns: int, end_ns: int, buckets: int
) -> MemoryTrack:
    holders = _holders(reader)
    if (chosen := _chosen(holders, whose)) is None:
        return MemoryTrack(holders, None, [])
    key, within = _key(chosen), (start_ns, end_ns, max((end_ns - start_ns) // buckets, 1))
    stretches = [each for each in find_stretches(reader, key[:2]) if each.device == key[2]]
    found = [
        *curves.readings(reader, *within, key[:2]),
        *curves.tensors(reader, stretches, *within),
    ]
    return MemoryTrack(
        holders,
        chosen,
        [
            MemoryCurve(each.name, [time_ns - start_ns for time_ns in each.times_ns], each.sizes)
            for each in found
            if each.device == chosen.device
        ],
    )


def live_memory(reader: Reader, whose: WhoseMemory, time_ns: int) -> LiveMemory:
    chosen = _chosen(_holders(reader), whose)
    around = [
        each
        for each in (find_stretches(reader, _key(chosen)[:2]) if chosen else [])
        if chosen and each.device == chosen.device and each.first_ns <= time_ns
        if time_ns <= each.last_ns or (each.is_exact and not each.has_ended)
    ]
    if not around:
        return LiveMemory(None, False, 0, [], [], [])
    stretch, tables = around[-1], Tables()
    asked = {stretch: [Span(stretch.first_ns, time_ns + 1, min(time_ns, stretch.last_ns))]}
    for origin in sum_by_origin(reader, functools.cache(read_stacks(reader).find), asked):
        for row in tables.rows_of(origin) if origin.sums[0] else ():
            row.live_bytes = (row.live_bytes or 0) + origin.sums[0]
    lines, operators, modules = tables.ranked()
    return LiveMemory(
        str(stretch.first_ns),
        stretch.number == 0,
        sum(row.live_bytes or 0 for row in lines),
        lines[:_MAX_ROWS],
        operators[:_MAX_ROWS],
        modules[:_MAX_ROWS],
    )


def _holders(reader: Reader) -> list[MemoryHolder]:
    """Devices come before the CPU, ranks in order, and then the largest."""
    if not reader.segments["memory"] and not reader.segments["allocations"]:
        return []
    # An imported trace may have allocations alone.
    table, size = ("memory", "resident_bytes") if reader.segments["memory"] else ("allocations", 0)
    rows = reader.rows(
        f"""SELECT recording, pid, max(rank), device FROM {table}
            WHERE pid NOT NULL AND device NOT NULL GROUP BY recording, pid, device
            ORDER BY recording, device = 'cpu', max(rank), max({size}) DESC, pid, device
            LIMIT {_MAX_HOLDERS}"""
    )
    return [MemoryHolder(*row) for row in rows]


def _chosen(holders: list[MemoryHolder], whose: WhoseMemory) -> MemoryHolder | None:
    fitting = (
        each
        for each in holders
        if each.recording >= whose.recording
        and whose.pid in (None, each.pid)
        and whose.device in (None, each.device)
    )
    return next(fitting, None)


def _key(holder: MemoryHolder) -> tuple[int, int, str]:
    return holder.recording, holder.pid, holder.device
