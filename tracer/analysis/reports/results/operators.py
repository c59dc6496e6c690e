"""What `report --by op` holds."""

from dataclasses import dataclass, field

from tracer.analysis.common.results import Calls, Summary
from tracer.analysis.reports.results.failures import Errors


@dataclass(kw_only=True)
class OperatorRow(Calls):
    """The spans of one kind and name."""

    kind: str
    name: str
    device_ns: int | None = None  # of the kernels, copies and memsets launched inside them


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
