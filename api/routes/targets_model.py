"""What a daemon says about its targets. The capture process imports this."""

from dataclasses import dataclass, field
from typing import Literal

from tracer.model.errors import TracerError

State = Literal["attaching", "live", "ended", "failed", "interrupted", "kept"]
Fault = Literal["invalid", "denied", "missing", "impossible"]


@dataclass
class TargetEntry:
    """A target, live or past, or a window that was kept of one. `id` is its recording's too."""

    id: int
    name: str
    state: State
    pids: list[int]  # that were asked for or matched; their children are not listed
    started_ns: str  # Unix time, as text because it exceeds 2**53
    ended_ns: str | None = None
    rule: str | None = None
    uid: int | None = None  # of the user who asked for it, unless that was root
    budget_percent: float | None = None  # null is `off`
    reason: str | None = None  # why it ended, or was kept
    reason_code: str | None = None  # the same for programs, such as `detached` or `stalled`
    kept_from: int | None = None
    disk_bytes: int = 0
    lost_events: int = 0
    # These describe a live target, the figures over the last ten seconds or so.
    processes: list[int] = field(default_factory=list)
    spans_per_second: float = 0.0
    overhead_ratio: float = 0.0
    traced_ratio: float = 0.0


class Declined(TracerError):
    """The daemon's answer to a request that it will not or cannot meet."""

    def __init__(self, fault: Fault, cause: str, next_step: str = "") -> None:
        super().__init__(cause, next_step)
        self.fault = fault
