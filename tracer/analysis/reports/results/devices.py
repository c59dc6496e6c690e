"""What `report --by device` holds."""

from dataclasses import dataclass, field

from tracer.analysis.common.results import Summary
from tracer.analysis.device.results import DeviceRow, IdleRow, WorkRow
from tracer.analysis.reports.results.failures import Errors


@dataclass
class DeviceReport:
    """`report --by device`."""

    summary: Summary
    rows: list[DeviceRow]
    rows_left_out: int
    causes: list[IdleRow] = field(default_factory=list)  # of idle time, on all devices together
    causes_left_out: int = 0
    kernels: list[WorkRow] = field(default_factory=list)
    kernels_left_out: int = 0
    errors: Errors = field(default_factory=Errors)
    by: str = "device"
