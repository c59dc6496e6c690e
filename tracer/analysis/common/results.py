"""What reports hold; `--json` prints exactly this. Importing it loads no engine."""

from dataclasses import dataclass, field

from tracer.analysis.calltree.nodes import Node
from tracer.analysis.common.attributes import NativeFunction
from tracer.analysis.device.results import DeviceRow, IdleRow, WorkRow
from tracer.analysis.memory.results import MemoryRow, MemoryUse, ModuleMemory, OperatorMemory
from tracer.analysis.steps.results import StepRow, StepSummary

STATES = ("running", "gil", "runnable", "blocked")


@dataclass
class ProcessSummary:
    """One traced process, and how much of it was seen."""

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
    # Observed calls times this is a rough estimate of all calls. Null if too little was traced.
    call_scale: float | None
    # The same two for the probes that stay in between windows. Format 1 lacks their coverage.
    always_coverage: float | None = None
    always_scale: float | None = 1.0


@dataclass
class GpuSummary:
    """NVML's readings of a GPU that the job used. What it did not tell is null."""

    host: str
    gpu: int  # as nvidia-smi numbers it
    name: str | None
    ranks: list[int]
    readings: int
    utilization: float | None  # the mean share of time in which a kernel of any process ran
    peak_used_bytes: int | None
    total_bytes: int | None
    peak_job_bytes: int | None
    throttled_share: float | None  # of the readings
    throttled_by: dict[str, float] = field(default_factory=dict)  # the same, by reason


@dataclass
class Summary:
    """What every view opens with: the size of the recordings and how far to trust them."""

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
    steps: StepSummary | None = None  # null if no step was found
    gpus: list[GpuSummary] = field(default_factory=list)
    queue_wait_ns: int | None = None  # how long launches waited for a GPU whose queue was full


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
    # The lowest and highest likely number, unless `estimated_calls` is right within 2%.
    estimated_calls_range: list[int] | None = None


@dataclass(kw_only=True)
class OperatorRow(Calls):
    """The spans of one kind and name."""

    kind: str
    name: str
    device_ns: int | None = None  # of the kernels, copies and memsets launched inside them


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
class FunctionRow:
    """A Python function, with the time of all that it calls."""

    function: str
    file: str
    user: bool
    share: float
    sampled_ns: int
    self_ns: int  # while it was the innermost Python function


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
class ModuleRow:
    """The time of one module, or of one class of modules."""

    module: str | None  # its path; empty for the outermost, null if it could not be read
    module_class: str | None
    model: str | None  # the class of the outermost module around it
    calls: int  # of the outermost operators inside it
    estimated_calls: int | None
    forward_ns: int | None
    self_ns: int | None  # the forward time outside the modules that it holds
    backward_ns: int | None
    sampled_ns: int
    share: float | None = None  # of what the report is ranked by, among all modules
    modules: int | None = None  # by class, where a row has no path or model: how many it sums
    estimated_calls_range: list[int] | None = None  # as in `Calls`
    device_ns: int | None = None  # as for a line


@dataclass
class ErrorRow:
    """The native errors with one message, C++ place and Python line."""

    name: str
    message: str | None
    count: int
    native_place: str | None
    native_function: str | None
    native_frames: tuple[NativeFunction, ...]  # innermost first
    place: str | None
    source: str | None


@dataclass
class Errors:
    """How many native errors there were, and the commonest."""

    count: int = 0
    rows: list[ErrorRow] = field(default_factory=list)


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


@dataclass
class FunctionReport:
    """`report --by function`."""

    summary: Summary
    rows: list[FunctionRow]
    rows_left_out: int
    idle_ns: int
    errors: Errors = field(default_factory=Errors)
    by: str = "function"


@dataclass
class ModuleReport:
    """`report --by module` and `--by class`."""

    summary: Summary
    rows: list[ModuleRow]
    rows_left_out: int
    ranked_by: str
    unlinked_backward_ns: int
    errors: Errors = field(default_factory=Errors)
    by: str = "module"  # or `class`


@dataclass
class OperatorReport:
    """`report --by op`."""

    summary: Summary
    rows: list[OperatorRow]
    rows_left_out: int
    errors: Errors = field(default_factory=Errors)
    by: str = "op"
    ranked_by: str = "spans"
    imports: list[OperatorRow] = field(default_factory=list)
    imports_left_out: int = 0


@dataclass
class ThreadReport:
    """`report --by thread`."""

    summary: Summary
    rows: list[ThreadRow]
    rows_left_out: int
    errors: Errors = field(default_factory=Errors)
    by: str = "thread"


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


@dataclass
class RankRow:
    """The figures of one rank's own process."""

    rank: int
    recording: int
    host: str
    pid: int
    coverage: float | None
    other_processes: int = 0  # of that rank, such as DataLoader workers; they are in no figure
    states_ns: dict[str, int] = field(default_factory=dict)  # of the main thread
    place: str | None = None
    source: str | None = None
    operator_calls: int = 0
    operator_ns: int | None = None
    collectives: int | None = None  # see `RankCollectives` for these
    collective_bytes: int | None = None
    waited_ns: int | None = None
    matched: int = 0
    last: int = 0
    late_ns: int = 0


@dataclass
class RankReport:
    """`report --by rank`."""

    summary: Summary
    rows: list[RankRow]
    rows_left_out: int
    errors: Errors = field(default_factory=Errors)
    by: str = "rank"


@dataclass
class StepReport:
    """`report --by step`."""

    summary: Summary
    rows: list[StepRow]
    rows_left_out: int
    started_ns: int  # of the earliest recording
    could_have_steps: bool  # false for format 1
    errors: Errors = field(default_factory=Errors)
    by: str = "step"
    ranked_by: str = "duration"  # by which the rows were chosen, or `device`


@dataclass
class DeviceReport:
    """`report --by device`."""

    summary: Summary
    rows: list[DeviceRow]
    rows_left_out: int
    causes: list[IdleRow] = field(default_factory=list)  # of idle time, on all devices together
    causes_left_out: int = 0
    kernels: list[WorkRow] = field(default_factory=list)
    kernels_left_out: int = 0
    errors: Errors = field(default_factory=Errors)
    by: str = "device"


@dataclass
class MemoryReport:
    """`report --by memory`."""

    summary: Summary
    rows: list[MemoryRow]
    rows_left_out: int
    operators: list[OperatorMemory]
    modules: list[ModuleMemory]
    processes: list[MemoryUse]
    started_ns: int  # of the earliest recording
    could_have_memory: bool  # false for format 1
    errors: Errors = field(default_factory=Errors)
    by: str = "memory"


Report = (
    StepReport
    | DeviceReport
    | MemoryReport
    | LineReport
    | FunctionReport
    | OperatorReport
    | ModuleReport
    | KernelReport
    | RankReport
    | ThreadReport
)


@dataclass
class TreeReport:
    """`report -v`."""

    summary: Summary
    tree: list[Node]
    branches_left_out: int
    spans_left_out: int
    verbosity: int


@dataclass
class Breakpoint:
    """A gdb command that stops in what a line runs."""

    command: str
    symbol: str
    what: str


@dataclass
class NearbyLine:
    """A line near the one asked about that did make calls."""

    place: str
    source: str | None
    calls: int


@dataclass
class Explanation:
    """What `explain` says of one line."""

    summary: Summary
    place: str
    source: str | None
    detail: str  # `ops` or `all`, as recorded
    tree: Node
    backward: Node | None
    spans_left_out: int
    operator: str | None  # the one that does most of the work
    breakpoints: list[Breakpoint]
    nearest: list[NearbyLine]  # only for a line that ran nothing
