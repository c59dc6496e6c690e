"""`manifest.json`: what a recording holds. It is replaced whenever segments close."""

from dataclasses import dataclass, field

from tracer.model.notes import Note, RowsDropped
from tracer.store.activity import Activity
from tracer.store.gpus import GpuState

FORMAT_VERSION = 2


@dataclass
class ProcessInfo:
    """One traced process, and how much of its time was covered."""

    pid: int
    name: str
    command: list[str]
    started_ns: int  # when we began to follow it
    until_ns: int  # how far the figures below reach
    parent: int | None = None
    rank: int | None = None
    world_size: int | None = None
    # A rank that was learnt late: the rows that began before this time have `early_rank`, whatever
    # their `rank` column says.
    early_rank: int | None = None
    early_until_ns: int | None = None
    python: str | None = None
    exited: bool = False
    traced_ns: int = 0  # time with every planned probe in; the rest is covered by gap spans
    overhead_ns: int = 0  # estimated cost to the process: probes, attaching and sampling
    probe_ns: int = 0  # the part of `overhead_ns` that fell inside traced time
    lost_events: int = 0
    contention_ns: int = 0  # the part of `overhead_ns` that was our own CPU time, on a full host
    # For the probes on frequent kinds that stay in between windows: how long they were in (null in
    # format 1), and how long the budget had them out.
    always_traced_ns: int | None = None
    always_paused_ns: int = 0
    idle_ns: int = 0  # from its start, the time for which it did no work and so had no probes
    unsampled_ns: int = 0  # the part of `traced_ns` whose samples a reader found missing
    gap_since_ns: int | None = None  # the start of a gap that goes on, and so is not yet written
    is_root: bool = False  # it was attached to or started, and is not just a descendant
    exit_code: int | None = None  # one of these two, if it was seen to exit
    exit_signal: int | None = None
    out_of_memory: bool = False  # the kernel chose to kill it


@dataclass(frozen=True)
class SegmentInfo:
    """A segment that the recording must have, so that a reader can tell when it is gone."""

    first: int  # flush
    last: int
    rows: int
    start_ns: int = 0  # the earliest start and the latest end; zero in tables without times
    end_ns: int = 0
    crc32: int | None = None  # of the whole file


@dataclass
class Total:
    """All spans of one kind and name so far, including those whose segments were dropped."""

    kind: str
    name: str
    count: int
    duration_ns: int
    buckets: list[int]  # counts per bucket of DURATION_BOUNDS_NS, then the rest; not cumulative


@dataclass(frozen=True)
class SnapshotTimes:
    """When a snapshot was taken. Its `Snapshot` note has the source and the cause."""

    taken_ns: int
    grows_until_ns: int | None = None  # null once it is complete


DURATION_BOUNDS_NS = (10**3, 10**4, 10**5, 10**6, 10**7, 10**8, 10**9, 10**10)


@dataclass
class Manifest:
    """What a recording says about itself."""

    host: str
    started_ns: int
    clock_offset_ns: int  # Unix time less CLOCK_MONOTONIC, taken once
    tracer_version: str
    format_version: int = FORMAT_VERSION
    ended_ns: int | None = None  # null while tracing, and after a crash
    updated_ns: int = 0
    detail: str = "ops"
    budget_percent: float | None = None
    target: str | None = None  # what a daemon calls the job
    target_is_rule: bool = False  # else that name comes from the process
    clock_error_ns: int | None = None  # the kernel's bound; null if nothing synchronises the clock
    processes: list[ProcessInfo] = field(default_factory=list)
    totals: list[Total] = field(default_factory=list)
    activity: Activity = field(default_factory=Activity)
    gpus: list[GpuState] = field(default_factory=list)
    # Over the last ten seconds or so, for the worst process.
    recent_overhead_ratio: float = 0.0
    recent_traced_ratio: float = 0.0
    # What the kernel side could not do, by reason: stacks_cut, threads_untracked, ...
    counters: dict[str, int] = field(default_factory=dict)
    # What is missing, for every view to show. The file has their sentences under `notes`, and
    # their codes and fields under `coded_notes`.
    notes: list[Note] = field(default_factory=list)
    dropped_before_ns: int | None = None  # set once --max-disk has removed the oldest segments
    id: str | None = None  # random, and the same in every copy; format 1 has none
    segments: dict[str, list[SegmentInfo]] | None = None  # by table, oldest first; likewise
    snapshot: SnapshotTimes | None = None

    @property
    def identity(self) -> tuple[object, ...]:
        """What a recording has in common with its copies, and with no other recording."""
        return self.id, self.host, self.started_ns, self.clock_offset_ns, self.target

    @property
    def recency(self) -> tuple[int, int]:
        """Orders the copies of a recording. A mirror or a snapshot has one note more."""
        return self.updated_ns, -sum(not isinstance(note, RowsDropped) for note in self.notes)
