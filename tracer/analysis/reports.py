"""The reports by name."""

from collections.abc import Callable

from tracer.analysis.lines import report_lines
from tracer.analysis.operators import report_operator_totals, report_operators
from tracer.analysis.results import LineReport, OperatorReport, Report
from tracer.analysis.threads import report_threads
from tracer.store.reader import Reader

# Reading this many takes a tenth of a second or so.
_QUICK_SPANS = 200_000

REPORTS: dict[str, Callable[[Reader, int | None], Report]] = {
    "line": report_lines,
    "op": report_operators,
    "thread": report_threads,
}


def quick_lines(reader: Reader, limit: int) -> LineReport:
    return report_lines(reader, limit, read_spans=reader.count("spans") <= _QUICK_SPANS)


def quick_operators(reader: Reader, limit: int) -> OperatorReport:
    """Without imports and Python calls, which enclose the operators and would fill the list."""
    is_small = reader.count("spans") <= _QUICK_SPANS
    report = (report_operators if is_small else report_operator_totals)(reader, None)
    rows = [row for row in report.rows if row.kind not in ("import", "python")] or report.rows
    shown = rows[:limit]
    return OperatorReport(report.summary, shown, len(report.rows) - len(shown))
