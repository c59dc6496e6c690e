"""What the page is told about memory. Importing it loads no engine."""

from dataclasses import dataclass
from typing import NamedTuple

from tracer.analysis.memory.results import MemoryRow, ModuleMemory, OperatorMemory


class WhoseMemory(NamedTuple):
    """One process on one device. What is None is left to the server."""

    recording: int
    pid: int | None
    device: str | None


@dataclass
class MemoryHolder:
    """A process on a device."""

    recording: int
    pid: int
    rank: int | None
    device: str


@dataclass
class MemoryCurve:
    """One figure over time. Each size holds until the next time."""

    name: str  # resident, allocated, reserved, or tensors: those seen allocated in one stretch
    offsets_ns: list[int]  # from the start of the range
    sizes: list[int]


@dataclass
class MemoryTrack:
    """The memory of one process on one device, in a range."""

    holders: list[MemoryHolder]
    chosen: MemoryHolder | None
    curves: list[MemoryCurve]


@dataclass
class LiveMemory:
    """The tensors that were seen allocated, and were live at one moment."""

    # When following them began. Null if they were not followed at that moment.
    since_ns: str | None
    is_exact: bool  # they were followed from the start; otherwise only in a traced window
    live_bytes: int
    lines: list[MemoryRow]
    operators: list[OperatorMemory]
    modules: list[ModuleMemory]
