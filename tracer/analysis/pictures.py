"""What the timeline is drawn from. Importing it loads no engine.

Unix times and stack ids are decimal strings, because JSON readers round integers above 2**53.
Other times are nanoseconds from the `origin_ns` or `start_ns` beside them.
"""

from dataclasses import dataclass, field
from typing import Any

from tracer.analysis.results import Summary

RAISED, INFERRED, OPEN = 1, 2, 4
DEEPEST_LANE = 63


@dataclass
class Track:
    recording: int
    pid: int
    tid: int
    name: str | None
    lanes: int  # the levels of nesting of its spans; 0 if it has none
    states_ns: dict[str, int]


@dataclass
class Overview:
    origin_ns: str
    duration_ns: int
    summary: Summary
    tracks: list[Track]
    windows: list[tuple[int, int]]  # the latest stretches between gaps that hold spans


@dataclass
class TrackPicture:
    recording: int
    pid: int
    tid: int
    # depth, start, end, count, busy time, flags (1 raised, 2 inferred, 4 open), and the id and
    # label of the longest. A count above 1 stands for spans too short to tell apart.
    spans: list[tuple[int, int, int, int, int, int, int, int]] = field(default_factory=list)
    # start, end, state, label of the line, and the stack id of the run's first sample
    samples: list[tuple[int, int, str, int | None, str | None]] = field(default_factory=list)


@dataclass
class Gap:
    recording: int
    pid: int
    start: int
    end: int
    reason: str
    lost: int | None
    count: int  # above 1 for gaps too close to tell apart


@dataclass
class Label:
    kind: str  # a span kind, or `line`
    name: str
    source: str | None = None


@dataclass
class Picture:
    start_ns: str
    resolution_ns: int
    tracks: list[TrackPicture]
    gaps: list[Gap]
    labels: list[Label]
    complete: bool  # false if there was too much to send even at the coarsest resolution


@dataclass
class StackFrame:
    file: str
    line: int | None
    function: str
    user: bool
    source: str | None


@dataclass
class StackDetails:
    frames: list[StackFrame]  # innermost first
    doubt: str | None


@dataclass
class SpanDetails:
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
