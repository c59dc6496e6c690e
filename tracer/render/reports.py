"""Reports as lines of text. A width of None means a pipe: nothing is cut."""

from tracer.analysis.calltree.results import TreeReport
from tracer.analysis.reports.results import Report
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
from tracer.render.calls import explain_estimates
from tracer.render.devices import render_devices
from tracer.render.errors import render_errors
from tracer.render.functions import render_functions, render_opened
from tracer.render.head import render_head
from tracer.render.kernels import render_kernels
from tracer.render.layout import (
    more_rows,
)
from tracer.render.lines import render_idle, render_imports, render_lines
from tracer.render.memory import render_memory, render_memory_details
from tracer.render.modules import render_modules
from tracer.render.operators import render_imported, render_operators
from tracer.render.ranks import render_ranks
from tracer.render.steps import render_steps
from tracer.render.threads import render_threads
from tracer.render.tree import TreeText, explain_tree


def render(report: Report, width: int | None, is_whole: bool = False) -> list[str]:
    match report:
        case LineReport():
            body = render_lines(report, width)
            after = render_opened(report.opened, width) + render_imports(report, width)
            after += render_idle(report, width)
            after += explain_estimates(report.rows, width)
        case FunctionReport():
            body, after = render_functions(report, width), []
        case OperatorReport():
            body, after = render_operators(report, width), render_imported(report, width)
            after += explain_estimates(report.rows, width)
        case ModuleReport():
            body, after = render_modules(report, width), explain_estimates(report.rows, width)
        case ThreadReport():
            body, after = render_threads(report, width), []
        case KernelReport():
            body = render_kernels(report, width, is_whole)
            after = explain_estimates(report.rows, width)
        case StepReport():
            body, after = render_steps(report, width), []
        case DeviceReport():
            body, after = render_devices(report, width), []
        case MemoryReport():
            body, after = render_memory(report, width), render_memory_details(report, width)
        case RankReport():
            body, after = render_ranks(report, width), []
    if report.rows_left_out and not isinstance(report, KernelReport | DeviceReport):
        body += more_rows(report.rows_left_out)
    errors = render_errors(report.errors, width)
    return [*render_head(report.summary, width), "", *body, *after, *errors]


def render_tree(report: TreeReport, width: int | None) -> list[str]:
    body = TreeText(width).table(report.tree) if report.tree else ["No calls were recorded."]
    body += more_rows(report.branches_left_out)
    notes = explain_tree(report.tree, report.spans_left_out, width)
    return [*render_head(report.summary, width), "", *body, *notes]
