"""What reports hold; `--json` prints exactly this. Importing it loads no engine."""

from tracer.analysis.reports.results.devices import DeviceReport
from tracer.analysis.reports.results.functions import FunctionReport
from tracer.analysis.reports.results.kernels import KernelReport
from tracer.analysis.reports.results.lines import LineReport
from tracer.analysis.reports.results.memory import MemoryReport
from tracer.analysis.reports.results.modules import ModuleReport
from tracer.analysis.reports.results.operators import OperatorReport
from tracer.analysis.reports.results.ranks import RankReport
from tracer.analysis.reports.results.steps import StepReport
from tracer.analysis.reports.results.threads import ThreadReport

Report = (
    StepReport
    | DeviceReport
    | MemoryReport
    | LineReport
    | FunctionReport
    | OperatorReport
    | ModuleReport
    | KernelReport
    | RankReport
    | ThreadReport
)
