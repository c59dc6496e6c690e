"""The rows of `report --by memory`."""

from dataclasses import dataclass


@dataclass(kw_only=True)
class Tensors:
    """The tensors of one origin on one device."""

    device: str
    allocated_bytes: int = 0  # while probes were in; never scaled up
    allocations: int = 0
    bytes_per_step: int | None = None  # allocated in a traced step, on average
    live_bytes: int | None = None  # at the end; null unless every free was seen
    peak_bytes: int = 0  # live at the device's peak


@dataclass(kw_only=True)
class MemoryRow(Tensors):
    """The tensors that one line allocated, in backward too."""

    file: str | None
    line: int | None
    function: str | None
    source: str | None


@dataclass(kw_only=True)
class OperatorMemory(Tensors):
    """The tensors of an operator that Python or a backward node called, with those it called."""

    name: str | None  # null for what no traced operator allocated


@dataclass(kw_only=True)
class ModuleMemory(Tensors):
    """The tensors of a module, without those of the modules inside it."""

    module: str | None
    module_class: str | None


@dataclass
class MemoryUse:
    """How much one process held on one device."""

    recording: int
    pid: int
    rank: int | None
    device: str
    # Resident on the CPU. On another device, allocated by its caching allocator.
    first_bytes: int | None = None
    last_bytes: int | None = None
    highest_bytes: int | None = None
    reserved_bytes: int | None = None  # these three are the last readings
    cgroup_bytes: int | None = None
    limit_bytes: int | None = None
    peak_ns: int | None = None  # when the tensors that we saw allocated took the most
    peak_bytes: int | None = None
    live_bytes: int | None = None
    # Allocated before we looked, where the allocator's total tells.
    unknown_bytes: int | None = None
    lost_events: bool = False  # every event was to be followed, but some were missed
