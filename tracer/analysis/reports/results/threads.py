"""What `report --by thread` holds."""

from dataclasses import dataclass, field

from tracer.analysis.common.results import Summary
from tracer.analysis.reports.results.failures import Errors


@dataclass
class FunctionShare:
    """One native function's part of a thread's running time."""

    function: str | None
    library: str | None
    running_ns: int


@dataclass
class ThreadRow:
    """The sampled time of one thread."""

    recording: int
    pid: int
    tid: int
    name: str | None
    sampled_ns: int
    states_ns: dict[str, int]
    cpu_delay_ns: int | None
    io_delay_ns: int | None
    functions: list[FunctionShare]
    idle_ns: int = 0  # the part of its blocked time in which it waited for work


@dataclass
class ThreadReport:
    """`report --by thread`."""

    summary: Summary
    rows: list[ThreadRow]
    rows_left_out: int
    errors: Errors = field(default_factory=Errors)
    by: str = "thread"
