"""What reports hold; `--json` prints exactly this. Importing it loads no engine."""

from dataclasses import dataclass, field

STATES = ("running", "gil", "runnable", "blocked")


@dataclass
class ProcessSummary:
    recording: int
    host: str
    pid: int
    name: str
    command: list[str]
    rank: int | None
    python: str | None
    exited: bool
    duration_ns: int
    coverage: float | None  # the share of the duration with every probe in
    overhead_ratio: float | None  # an estimate
    lost_events: int
    # Observed calls times this estimates all calls. Null if too little was traced to tell.
    call_scale: float | None


@dataclass
class Summary:
    recordings: list[str]
    live: bool
    duration_ns: int
    spans: int
    samples: int
    coverage: float | None
    overhead_ratio: float | None  # of the worst process
    lost_events: int | None
    processes: list[ProcessSummary]
    counters: dict[str, int]
    notes: list[str]
    warnings: list[str]


@dataclass
class Calls:
    """Figures from spans. Those without a true duration are counted, but are in no time."""

    calls: int | None = None  # null, like the rest, if spans were not read
    estimated_calls: int | None = None
    total_ns: int | None = None
    self_ns: int | None = None
    p50_ns: int | None = None
    p99_ns: int | None = None
    raised: int | None = None
    inferred: int | None = None
    open: int | None = None


@dataclass(kw_only=True)
class OperatorRow(Calls):
    kind: str
    name: str


@dataclass
class OperatorShare:
    name: str
    calls: int
    total_ns: int


@dataclass(kw_only=True)
class LineRow(Calls):
    place: str | None = None  # path:line; null if there was no Python frame, or none was read
    stack_doubt: str | None = None  # `unreadable` in the second case
    file: str | None = None
    line: int | None = None
    function: str | None = None
    source: str | None = None
    share: float | None = None  # of what the report is ranked by
    sampled_ns: int = 0
    states_ns: dict[str, int] = field(default_factory=dict)
    operators: list[OperatorShare] = field(default_factory=list)


@dataclass
class IdleLine:
    """Where threads that did next to nothing were blocked."""

    place: str
    source: str | None
    threads: int
    blocked_ns: int


@dataclass
class FunctionShare:
    function: str | None
    library: str | None
    running_ns: int


@dataclass
class ThreadRow:
    recording: int
    pid: int
    tid: int
    name: str | None
    sampled_ns: int
    states_ns: dict[str, int]
    cpu_delay_ns: int | None
    io_delay_ns: int | None
    functions: list[FunctionShare]


@dataclass
class LineReport:
    summary: Summary
    rows: list[LineRow]
    rows_left_out: int
    ranked_by: str  # `samples` or `spans`
    idle: list[IdleLine]
    by: str = "line"


@dataclass
class OperatorReport:
    summary: Summary
    rows: list[OperatorRow]
    rows_left_out: int
    by: str = "op"


@dataclass
class ThreadReport:
    summary: Summary
    rows: list[ThreadRow]
    rows_left_out: int
    by: str = "thread"


Report = LineReport | OperatorReport | ThreadReport
