"""What `report --by rank` holds."""

from dataclasses import dataclass, field

from tracer.analysis.common.results import Summary
from tracer.analysis.reports.results.failures import Errors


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
