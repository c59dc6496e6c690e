"""What `report --by step` holds."""

from dataclasses import dataclass, field

from tracer.analysis.common.results import Summary
from tracer.analysis.reports.results.failures import Errors
from tracer.analysis.steps.results import StepRow


@dataclass
class StepReport:
    """`report --by step`."""

    summary: Summary
    rows: list[StepRow]
    rows_left_out: int
    started_ns: int  # of the earliest recording
    could_have_steps: bool  # false for format 1
    errors: Errors = field(default_factory=Errors)
    by: str = "step"
    ranked_by: str = "duration"  # by which the rows were chosen, or `device`
