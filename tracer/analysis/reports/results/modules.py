"""What `report --by module` and `--by class` hold."""

from dataclasses import dataclass, field

from tracer.analysis.common.results import Summary
from tracer.analysis.reports.results.failures import Errors


@dataclass
class ModuleRow:
    """The time of one module, or of one class of modules."""

    module: str | None  # its path; empty for the outermost, null if it could not be read
    module_class: str | None
    model: str | None  # the class of the outermost module around it
    calls: int  # of the outermost operators inside it
    estimated_calls: int | None
    forward_ns: int | None
    self_ns: int | None  # the forward time outside the modules that it holds
    backward_ns: int | None
    sampled_ns: int
    share: float | None = None  # of what the report is ranked by, among all modules
    modules: int | None = None  # by class, where a row has no path or model: how many it sums
    estimated_calls_range: list[int] | None = None  # as in `Calls`
    device_ns: int | None = None  # as for a line


@dataclass
class ModuleReport:
    """`report --by module` and `--by class`."""

    summary: Summary
    rows: list[ModuleRow]
    rows_left_out: int
    ranked_by: str
    unlinked_backward_ns: int
    errors: Errors = field(default_factory=Errors)
    by: str = "module"  # or `class`
