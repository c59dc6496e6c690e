"""What `report --by memory` holds."""

from dataclasses import dataclass, field

from tracer.analysis.common.results import Summary
from tracer.analysis.memory.results import MemoryRow, MemoryUse, ModuleMemory, OperatorMemory
from tracer.analysis.reports.results.failures import Errors


@dataclass
class MemoryReport:
    """`report --by memory`."""

    summary: Summary
    rows: list[MemoryRow]
    rows_left_out: int
    operators: list[OperatorMemory]
    modules: list[ModuleMemory]
    processes: list[MemoryUse]
    started_ns: int  # of the earliest recording
    could_have_memory: bool  # false for format 1
    errors: Errors = field(default_factory=Errors)
    by: str = "memory"
