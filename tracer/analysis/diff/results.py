"""What `tracer diff` finds. Figures are per step, in all, or per second: see `Diff.per`."""

from dataclasses import dataclass, field

from tracer.analysis.common.results import Summary


@dataclass
class Side:
    """One of the two recordings, and the part of it that was compared."""

    summary: Summary
    compared_ns: int
    steps: float | None  # summed over processes; an estimate unless `Diff.steps_are_marked`
    step_ns: int | None  # likewise; of marked steps, the median of those that tracing did not slow
    no_cpu_share: float
    mean_step_ns: int | None = None  # of the same marked steps
    traced_steps: int | None = None


@dataclass(kw_only=True)
class Change:
    """The figures before and after, and the verdict on them."""

    verdict: str  # slower, faster, new, gone or unclear
    basis: str  # samples, calls, median calls or device
    before_ns: int
    after_ns: int
    before_calls: float
    after_calls: float


@dataclass(kw_only=True)
class LineChange(Change):
    """The change at one line."""

    place: str  # where it is now, or else where it was
    before_place: str | None
    function: str
    source: str | None
    before_source: str | None


@dataclass(kw_only=True)
class OperatorChange(Change):
    """The change in one operator."""

    kind: str
    name: str
    place: str | None  # the line at which it changed most


@dataclass
class SizeChange:
    """The most that one process held on a device: resident on the CPU, and else allocated."""

    device: str
    before_bytes: int
    after_bytes: int


@dataclass
class MemoryChange:
    """The tensors that one line allocates in a traced step."""

    place: str
    source: str | None
    device: str
    before_bytes: int
    after_bytes: int


@dataclass(kw_only=True)
class DeviceChange(Change):
    """The change in the device time of one kernel, copy or memset."""

    name: str  # a kernel's short name
    place: str | None  # the line that launches most of it


@dataclass
class DeviceDiff:
    """What changed on the GPUs."""

    per: str  # step or recording
    before_busy_ns: int
    after_busy_ns: int
    kernels: list[DeviceChange]
    is_partial: bool  # the figures lack some records


@dataclass
class Diff:
    """All that `tracer diff` reports."""

    before: Side
    after: Side
    per: str  # step, recording or second
    step: str | None  # the call that is taken for one step
    threshold: float
    rest_ratio: float | None  # time in the lines with no clear change, after over before
    lines: list[LineChange]
    operators: list[OperatorChange]
    notes: list[str]
    steps_are_marked: bool = False  # both recordings list their steps
    device: DeviceDiff | None = None  # null unless both have device time
    sizes: list[SizeChange] = field(default_factory=list)
    memory: list[MemoryChange] = field(default_factory=list)
