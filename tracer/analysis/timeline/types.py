"""What the timeline is drawn from. Importing it loads no engine.

Unix times and stack ids are decimal strings, because JSON readers round integers above 2**53.
Other times are nanoseconds from the `origin_ns` or `start_ns` beside them.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from tracer.analysis.common.results import Summary
from tracer.analysis.timeline.status_types import RecordingStatus

RAISED, INFERRED, OPEN = 1, 2, 4
DEEPEST_LANE = 63
LABEL_LENGTH = 300

# Self time of spans, samples on a CPU, or samples in any state.
Basis = Literal["spans", "running", "wall"]
# What a search counts. Each is tried only if there are none of those before it.
Matched = Literal["calls", "spans", "samples", "device", "gaps", "idle"]
# depth, start, end, count, busy time, flags (1 raised, 2 inferred, 4 open), and the id and
# label of the longest. A count above 1 stands for spans too short to tell apart.
SpanRow = tuple[int, int, int, int, int, int, int, int]


@dataclass
class Track:
    """A thread's row on the timeline."""

    recording: int
    pid: int
    tid: int
    name: str | None
    lanes: int  # the levels of nesting of its spans; 0 if it has none
    states_ns: dict[str, int]


@dataclass
class Stream:
    """A device stream's row on the timeline."""

    recording: int
    pid: int
    stream: str  # its handle; 0 is the default stream


@dataclass
class DeviceLane:
    """A row of a GPU on the timeline, in device time."""

    recording: int
    pid: int
    device: int  # -1 if it is not known
    stream: str | None  # the driver's id; null for the device's own row, which has its idle time


@dataclass
class StepPlace:
    """One step of one process."""

    recording: int
    pid: int
    tid: int
    rank: int | None
    index: int
    start_ns: str
    end_ns: str
    traced: bool
    slowed: bool


@dataclass
class StepProcess:
    """A process that has steps."""

    recording: int
    pid: int
    rank: int | None


@dataclass
class StepBar:
    """The steps of some consecutive indices, on all chosen processes."""

    first: int
    longest: StepPlace | None  # of those that count in statistics
    left_out: StepPlace | None  # the longest of the others, which tracing slowed
    traced: StepPlace | None
    shortest_ns: int | None  # of those that count


@dataclass
class StepStrip:
    """The durations of many steps, in a bounded number of bars."""

    processes: list[StepProcess]  # all, whichever were chosen
    recording: int  # of the chosen
    pid: int | None  # null for all its ranks
    first: int | None  # the lowest and highest index of the chosen; null if they have no steps
    last: int | None
    median_ns: int | None
    steps_per_bar: int
    bars: list[StepBar]


@dataclass
class StepTimes:
    """A step's duration, and its split by samples."""

    ns: int
    samples: int
    stages_ns: dict[str, int] | None  # null without a sample


@dataclass
class StepLine:
    """A line's time, with what it calls, in one step and a typical one. Null without a sample."""

    file: str | None  # null for the time without a Python frame
    line: int | None
    function: str | None
    source: str | None
    ns: int | None
    typical_ns: int | None


@dataclass
class StepDetails:
    """One step beside a typical one of the same process."""

    step: StepPlace
    ranks: list[StepPlace]  # the same step on each rank of its recording
    times: StepTimes
    typical: StepTimes | None  # the median, split as the steps within 25% of it are
    typical_step: StepPlace | None  # one of those, nearby
    lines: list[StepLine]


@dataclass
class Overview:
    """What the page needs to know of whole recordings."""

    origin_ns: str
    duration_ns: int
    summary: Summary
    statuses: list[RecordingStatus]  # one for each recording
    tracks: list[Track]
    windows: list[tuple[int, int]]  # the latest stretches between gaps that hold spans
    streams: list[Stream]
    devices: list[DeviceLane]
    kinds: list[str]
    density: list[int]  # the spans that start in each of equal parts of the duration
    typical: tuple[int, int] | None  # a legible stretch late in the recording, if the whole is not
    step: StepPlace | None  # a traced step to open on: a usual one, or the latest if live
    read_share: float  # below 1, all but the summary tells only of a part


@dataclass
class TrackTimeline:
    """One thread's spans and samples in a range of time."""

    recording: int
    pid: int
    tid: int
    spans: list[SpanRow] = field(default_factory=list)
    # start, end, state, label of the line, and the stack id of the run's first sample
    samples: list[tuple[int, int, str, int | None, str | None]] = field(default_factory=list)
    # For each span and each run of samples, the innermost of the timeline's `steps`, or -1.
    span_steps: list[int] = field(default_factory=list)
    sample_steps: list[int] = field(default_factory=list)
    links: list[tuple[int, int]] = field(default_factory=list)  # a span's id, and its cause's


@dataclass
class StreamTimeline(Stream):
    """One stream's spans in a range of time."""

    spans: list[SpanRow]  # the host's calls that name the stream, not their time on the device


@dataclass
class Gap:
    """Time in which a process was not traced."""

    recording: int
    pid: int
    start: int
    end: int
    reason: str
    lost: int | None
    count: int  # above 1 for gaps too close to tell apart


@dataclass(frozen=True)
class Label:
    """The text of a box."""

    kind: str  # a span kind, `line`, `module`, `state` or `doubt`
    name: str
    source: str | None = None  # the text of a line, or the class of a module
    short: str | None = None  # of a kernel's name
    function: str | None = None
    user: bool = False


@dataclass
class Timeline:
    """All that is drawn for one range of time."""

    start_ns: str
    resolution_ns: int
    tracks: list[TrackTimeline]
    gaps: list[Gap]
    labels: list[Label]
    complete: bool  # false if there was too much to send even at the coarsest resolution
    streams: list[StreamTimeline] = field(default_factory=list)
    # The lines and modules around spans, as a tree: an earlier step or -1, and a label.
    steps: list[tuple[int, int]] = field(default_factory=list)


@dataclass
class DeviceLaneTimeline(DeviceLane):
    """One such row in a range of time."""

    # start, end, count, the sum of their times, and of the longest: its label, and the thread and
    # time of its launch. For idle time that is the launch of the work that ended it.
    runs: list[tuple[int, int, int, int, int, int | None, int | None]]


@dataclass
class DeviceTimeline:
    """All that is drawn of the GPUs for one range of time."""

    start_ns: str
    lanes: list[DeviceLaneTimeline]
    # Of the kinds `compute`, `communication` and `copy`. Idle time is `late` (the host was),
    # `queued` or just `idle`, and time whose records may be missing is `lost`.
    labels: list[Label]
    complete: bool


@dataclass
class SpanPlace:
    """Enough of a span to go to it."""

    recording: int
    id: int
    pid: int
    tid: int
    name: str
    start_ns: str
    end_ns: str


@dataclass
class Matches:
    """How many spans a search finds, where they lie, and one of them."""

    count: int
    density: list[int]  # as in the overview
    match: SpanPlace | None
    of: Matched = "spans"
    number: int = 0  # of `match` among them, from 1
    duration_ns: int = 0  # that `density` divides. A live recording soon grows past it.


@dataclass
class Flame:
    """A flame graph."""

    basis: Basis
    total_ns: int
    nodes: list[tuple[int, int, int]]  # an earlier node or -1, a label, and the time
    labels: list[Label]
    complete: bool  # false if the narrowest nodes are left out
    # For each node, the parameters that select its spans or samples, if any do.
    selections: list[dict[str, str] | None] = field(default_factory=list)


@dataclass
class SourceFile:
    """A file that frames name, and its sampled time."""

    file: str
    user: bool
    kept: bool  # whether the recording has more of its text than the frames' lines
    sampled_ns: int


@dataclass
class SourceLine:
    """Each time but `self_ns` includes what the line called."""

    line: int
    source: str | None
    sampled_ns: int
    span_ns: int
    caused_ns: int  # in backward nodes and on workers
    calls: int
    self_ns: int  # the part of `span_ns` in which it was the innermost line of the user's
    import_ns: int  # sampled, and not in `sampled_ns`


@dataclass
class SourceText:
    """A file's text with the figures of its lines."""

    file: str
    text: str | None
    lines: list[SourceLine]  # those that a frame names


@dataclass
class SourceExcerpt(SourceText):
    """The part of a file that was seen to run, without comments and with credentials masked."""

    left_out: list[tuple[int, int]]  # from the first to the last line of each, `text` is empty


@dataclass
class StackFrame:
    """One Python frame."""

    file: str
    line: int | None
    function: str
    user: bool
    source: str | None


@dataclass
class StackDetails:
    """A Python stack, innermost first."""

    frames: list[StackFrame]  # innermost first
    doubt: str | None


@dataclass
class SpanDetails:
    """One span in full, with its cause and its effects."""

    id: int
    parent: int | None
    link: int | None
    host: str
    pid: int
    tid: int
    rank: int | None
    kind: str
    name: str
    status: str
    self_ns: int
    start_ns: str
    end_ns: str
    attrs: dict[str, Any]
    stack: StackDetails
    link_stack: StackDetails | None  # of what caused it, even if that has no span
    cause: SpanPlace | None  # what `link` names
    effects: list[SpanPlace]  # the first spans whose `link` names this one
