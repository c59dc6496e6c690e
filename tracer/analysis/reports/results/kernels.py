"""What `report --by kernel` holds."""

from dataclasses import dataclass, field

from tracer.analysis.common.results import Calls, Summary
from tracer.analysis.reports.results.failures import Errors


@dataclass
class Launches:
    """Of one kernel from one line."""

    kernel: str  # its short name
    captured: bool
    place: str | None
    source: str | None
    backward: bool  # in the backward pass of that line
    calls: int
    total_ns: int | None
    device_ns: int | None = None


@dataclass(kw_only=True)
class KernelRow(Calls):
    """The launches or runs of one kernel."""

    kind: str  # `launch`, whose times are those of queueing it, or `kernel` for host code
    name: str
    short_name: str
    captured: bool  # recorded into a graph, not run
    device_ns: int | None = None  # where this is known, `calls` counts its runs on the device
    lines: list[Launches] = field(default_factory=list)


@dataclass
class LaunchingLine:
    """A line and the kernels that it launches."""

    place: str | None
    source: str | None
    calls: int
    kernels: list[Launches]
    device_ns: int | None = None


@dataclass
class SyncRow:
    """The waits for a device at one line and operator."""

    place: str | None
    source: str | None
    operator: str | None  # that hides it; null if the line asks for it, or no operator was seen
    syncs: int
    waited_ns: int
    cut_short: int  # waits whose end was not seen, so that `waited_ns` is a lower bound


@dataclass
class CopyRow:
    """The copies in one direction."""

    direction: str
    copies: int
    bytes: int | None
    total_ns: int | None


@dataclass
class KernelReport:
    """`report --by kernel`."""

    summary: Summary
    rows: list[KernelRow]
    rows_left_out: int
    lines: list[LaunchingLine]
    lines_left_out: int
    syncs: list[SyncRow]
    copies: list[CopyRow]
    errors: Errors = field(default_factory=Errors)
    by: str = "kernel"
