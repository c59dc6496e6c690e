"""What `report --by line` holds."""

from dataclasses import dataclass, field

from tracer.analysis.common.results import Calls, Summary
from tracer.analysis.reports.results.failures import Errors


@dataclass
class OperatorShare:
    """One operator's part of a line's time."""

    name: str
    calls: int
    total_ns: int


@dataclass(kw_only=True)
class LineRow(Calls):
    """The time and the calls of one Python line."""

    place: str | None = None  # path:line; null if there was no Python frame, or none was read
    stack_doubt: str | None = None  # `unreadable` in the second case
    file: str | None = None
    line: int | None = None
    function: str | None = None
    source: str | None = None
    share: float | None = None  # of what the report is ranked by
    forward_ns: int | None = None  # the forward part of the total, if the line has a backward
    backward_ns: int | None = None  # also in the total of the line that called `backward`
    compile_ns: int | None = None
    device_ns: int | None = None  # of what it launched, and what its backward pass did
    sampled_ns: int = 0
    states_ns: dict[str, int] = field(default_factory=dict)
    operators: list[OperatorShare] = field(default_factory=list)


@dataclass
class IdleLine:
    """Where threads waited for work."""

    place: str
    source: str | None
    threads: int
    blocked_ns: int


@dataclass
class ImportLine:
    """A line that imports, or that calls a library which does."""

    place: str
    file: str
    line: int | None
    source: str | None
    sampled_ns: int


@dataclass
class Callee:
    """A function that runs below a line. It belongs to the last one before it of lesser depth."""

    function: str
    file: str
    depth: int
    share: float  # of all sampled time, like a line's
    sampled_ns: int


@dataclass
class Callback:
    """A function of the user's that a library calls."""

    function: str
    file: str
    share: float
    sampled_ns: int
    place: str  # the user's line that has most of that time
    source: str | None


@dataclass
class OpenedLine:
    """What runs below the line that has most of the time."""

    place: str
    source: str | None
    callees: list[Callee]
    callbacks: list[Callback]


@dataclass
class LineReport:
    """`report --by line`."""

    summary: Summary
    rows: list[LineRow]
    rows_left_out: int
    ranked_by: str  # `samples`, `spans` or `device`
    idle: list[IdleLine]
    backward_ns: int
    unlinked_backward_ns: int  # the part whose forward line is not known
    idle_ns: int = 0  # of all idle threads, also those at lines that `idle` does not list
    imports: list[ImportLine] = field(default_factory=list)
    import_ns: int = 0  # sampled, also at lines that `imports` does not list
    opened: OpenedLine | None = None
    errors: Errors = field(default_factory=Errors)
    by: str = "line"
