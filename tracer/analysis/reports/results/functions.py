"""What `report --by function` holds."""

from dataclasses import dataclass, field

from tracer.analysis.common.results import Summary
from tracer.analysis.reports.results.failures import Errors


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
class FunctionReport:
    """`report --by function`."""

    summary: Summary
    rows: list[FunctionRow]
    rows_left_out: int
    idle_ns: int
    errors: Errors = field(default_factory=Errors)
    by: str = "function"
