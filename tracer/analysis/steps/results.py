"""What reports say of steps. Importing it loads no engine."""

from dataclasses import dataclass


@dataclass
class SlowStep:
    """One of the longest steps."""

    index: int
    rank: int | None
    duration_ns: int


@dataclass
class StepSummary:
    """The job's steps in a few figures. Counts are of the process that has most."""

    marker: str  # the name of the call that begins a step, or of the range that is one
    marker_kind: str
    marker_place: str | None
    steps: int
    traced: int
    slowed: int  # by our probes; they are in none of the figures below, unless...
    includes_tracing: bool  # ...too few others are left, as with --budget off
    per_second: float | None
    p50_ns: int
    p99_ns: int
    slowest: list[SlowStep]
    # A typical step, from samples. Null if it has too few, or if it was not worked out.
    stages_ns: dict[str, int] | None = None


@dataclass
class StepRow:
    """One step of one process."""

    index: int
    rank: int | None
    recording: int
    pid: int
    tid: int
    start_ns: int
    end_ns: int
    traced: bool  # every call of it was
    slowed: bool
    marker: str
    samples: int  # of its thread; the split is as fine as they are many
    stages_ns: dict[str, int] | None = None  # they add up to its duration; null without a sample
    device_ns: int | None = None  # for which a GPU was busy with what it launched
