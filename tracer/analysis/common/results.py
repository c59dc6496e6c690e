"""What every view's result holds. Importing it loads no engine."""

from dataclasses import dataclass, field

from tracer.analysis.steps.results import StepSummary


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
