"""The part of the manifest that says where time went and who is making progress.

Every list is bounded, and every count only grows. docs/reference/metrics.md has the definitions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

OTHER = "(other)"
# From 1 ms to 700 s, close enough together that a quantile shows a change of a third.
STEP_BOUNDS_NS = tuple(
    tenths * 10**power for power in range(5, 11) for tenths in (10, 15, 20, 30, 50, 70)
)
MIN_SLOW_FACTOR = 2


@dataclass
class LineTotal:
    """Sampled time on one of the busiest lines, for as long as it has been among them."""

    place: str  # `path:line`, or OTHER for all the rest
    states_ns: dict[str, int] = field(default_factory=dict)


@dataclass
class DeviceTotal:
    """Spans of one kind that were run, not merely captured into a graph."""

    kind: str  # launch, memcpy, alloc, sync or collective
    variety: str  # the direction, the operation, what was waited for, ...
    backend: str = ""  # of a collective
    count: int = 0
    bytes: int = 0
    duration_ns: int = 0  # on the host


@dataclass
class RankTotal:
    """Totals of all processes with one rank."""

    rank: str  # a number, empty for processes without one, or OTHER
    spans: int = 0
    peer_wait_ns: int = 0  # blocked until a collective was done
    progress_ns: int | None = None  # when it last made progress, or else was first watched
    watched_ns: int | None = None  # the latest moment at which progress would have shown
    place: str | None = None  # where the main thread spent most of the last second
    steps: int = 0  # also those that tracing slowed

    @property
    def stalled_ns(self) -> int | None:
        if self.progress_ns is None or self.watched_ns is None:
            return None
        return max(self.watched_ns - self.progress_ns, 0)


@dataclass(frozen=True)
class SlowStep:
    """A step that took at least MIN_SLOW_FACTOR times as long as is typical."""

    index: int
    rank: int | None
    start_ns: int
    end_ns: int
    typical_ns: int  # the median of the steps of its process just before it

    @property
    def factor(self) -> float:
        return (self.end_ns - self.start_ns) / self.typical_ns


@dataclass
class StepTotal:
    """The steps of all processes, without those that tracing slowed unless nearly all were."""

    buckets: list[int]  # counts per bucket of STEP_BOUNDS_NS, then the rest; not cumulative
    duration_ns: int = 0
    stages_ns: dict[str, int] = field(default_factory=dict)  # sampled time in them
    slow: list[SlowStep] = field(default_factory=list)  # the latest few


@dataclass
class MemoryTotal:
    """What the processes with one rank held on one device, at their latest readings."""

    rank: str  # a number, or empty for processes without one
    device: str
    held_bytes: int = 0  # resident on the CPU, and allocated on another device
    reserved_bytes: int | None = None
    limit_bytes: int | None = None  # these two are of the process with the least room
    available_bytes: int | None = None


@dataclass
class Usage:
    """CPU and memory of the tracer's own process, which may write other recordings too."""

    pid: int
    cpu_ns: int
    resident_bytes: int


class _Process(Protocol):
    rank: int | None
    exited: bool


@dataclass
class Activity:
    """Totals by line, kind of device call and rank, and of steps."""

    lines: list[LineTotal] = field(default_factory=list)
    device: list[DeviceTotal] = field(default_factory=list)
    ranks: list[RankTotal] = field(default_factory=list)
    capture: Usage | None = None
    steps: StepTotal | None = None
    memory: list[MemoryTotal] = field(default_factory=list)  # of the processes that still run

    def judged(self, processes: Sequence[_Process]) -> list[RankTotal]:
        """The ranks that can stall: not those that have exited, nor a launcher, which has no rank
        and only waits for those that have."""
        running = {
            "" if info.rank is None else str(info.rank) for info in processes if not info.exited
        }
        if any(info.rank is not None for info in processes):
            running.discard("")
        return [rank for rank in self.ranks if rank.rank in running and rank.stalled_ns is not None]
