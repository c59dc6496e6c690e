"""What reports say of time on the GPU. Importing it loads no engine."""

from dataclasses import dataclass, field

from tracer.analysis.frameworks.lookup import PROFILERS

# Why a device was idle, and the words for each. The host is to blame for all but the last two.
CAUSES = {
    "data": "loading data",
    "python": "Python and dispatch between launches",
    "sync": "catching up after a sync",
    "gc": "garbage collection",
    "compile": "compiling",
    "communication": "communicating, or waiting for a rank",
    "queued": "between work that was already queued",
    "unknown": "before work that has no launch record",
}
HOST_CAUSES = tuple(CAUSES)[:-2]
HOW_TO_GET_IT = f"Record with `tracer run --device`, or `tracer import` a trace of {PROFILERS}."


@dataclass
class DeviceRow:
    """One GPU of one process, from its first activity to its last."""

    rank: int | None
    device: int | None
    recording: int
    pid: int
    busy_ns: int  # the sum of the next three
    compute_ns: int
    exposed_communication_ns: int  # with no compute beside it
    exposed_copy_ns: int  # copies and memsets, with neither of the others beside them
    idle_ns: int
    unknown_ns: int  # neither busy nor idle, since records may be missing
    communication_ns: int  # exposed or not
    copy_ns: int
    kernels: int
    copies: int
    memsets: int
    without_launch: int  # of those three, how many have no launch record
    idle_causes_ns: dict[str, int] = field(default_factory=dict)

    @property
    def known_ns(self) -> int:
        return self.busy_ns + self.idle_ns

    @property
    def host_idle_ns(self) -> int:
        return sum(self.idle_causes_ns.get(cause, 0) for cause in HOST_CAUSES)


@dataclass
class IdleRow:
    """The idle time that has one cause at one line."""

    cause: str
    idle_ns: int
    place: str | None = None
    file: str | None = None
    line: int | None = None
    source: str | None = None
    inside: str | None = None  # the host's operator or range, where no line is known


@dataclass
class WorkRow:
    """The runs of one kernel for one operator, shape and line."""

    kernel: str  # its short name
    operator: str | None
    shapes: list[list[int] | None] | None
    dtype: str | None  # of the first tensor
    backward: bool  # in the backward pass of that line
    place: str | None
    file: str | None
    line: int | None
    source: str | None
    calls: int
    device_ns: int
    flops_per_second: float | None  # of those operator calls, over all of their kernels
