"""What takes more or less memory in one recording than in another."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from tracer.analysis.diff.lines import Line
from tracer.analysis.diff.results import MemoryChange, SizeChange
from tracer.analysis.reports.memory import report_memory
from tracer.store.reader import Reader

_MIN_BYTES = 100_000


class MemoryProfile(NamedTuple):
    """The memory of one side."""

    highest: dict[str, int]  # by device: of the process that held the most
    per_step: Counter[tuple[Line, str]]  # what traced steps allocate, by line and device
