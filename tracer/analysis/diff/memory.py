"""What takes more or less memory in one recording than in another."""

from collections import Counter
from typing import NamedTuple

from tracer.analysis.diff.lines import Line, match_lines
from tracer.analysis.diff.results import MemoryChange, SizeChange
from tracer.analysis.reports.memory import report_memory
from tracer.store.reader import Reader

_MIN_BYTES, _MIN_SHARE = 100_000, 0.01  # of all that a step allocates


class MemoryProfile(NamedTuple):
    """The memory of one side."""

    highest: dict[str, int]  # by device: of the process that held the most
    per_step: Counter[tuple[Line, str]]  # what a traced step allocates, by line and device


def read_memory(reader: Reader) -> MemoryProfile:
    report, profile = report_memory(reader, None), MemoryProfile({}, Counter())
    for use in report.processes:
        if use.highest_bytes:
            profile.highest.setdefault(use.device, use.highest_bytes)
    for row in report.rows:
        if row.file and row.bytes_per_step:
            line = Line(row.file, row.line or 0, row.function or "", row.source)
            profile.per_step[line, row.device] += row.bytes_per_step
    return profile


def compare_sizes(before: MemoryProfile, after: MemoryProfile) -> list[SizeChange]:
    devices = sorted(before.highest.keys() & after.highest.keys())
    return [SizeChange(each, before.highest[each], after.highest[each]) for each in devices]


def compare_lines(
    before: MemoryProfile, after: MemoryProfile, threshold: float
) -> list[MemoryChange]:
    """The largest change first. Nothing, unless both sides have allocations in traced steps."""
    if not (before.per_step and after.per_step):
        return []
    matches = match_lines(*({line for line, _ in side.per_step} for side in (before, after)))
    old: Counter[tuple[Line, str]] = Counter()
    for (line, device), size in before.per_step.items():
        old[matches.get(line, line), device] += size
    least = max(_MIN_BYTES, _MIN_SHARE * old.total())
    changes = [
        MemoryChange(
            line.place, line.source, device, old[line, device], after.per_step[line, device]
        )
        for line, device in old.keys() | after.per_step.keys()
    ]
    clear = (c for c in changes if _extent(c) >= max(least, threshold * c.before_bytes))
    return sorted(clear, key=lambda change: (-_extent(change), change.place))


def _extent(change: MemoryChange) -> int:
    return abs(change.after_bytes - change.before_bytes)
