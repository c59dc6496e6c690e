"""The reports by name."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tracer.analysis.common.scratch import Scratch
from tracer.analysis.device.columns import add_device_time, keep_busiest
from tracer.analysis.device.results import DeviceRow
from tracer.analysis.device.usage import device_usage
from tracer.analysis.device.work import Work, has_device_time
from tracer.analysis.reports.devices import report_devices
from tracer.analysis.reports.failures import count_errors, list_errors
from tracer.analysis.reports.functions import report_functions
from tracer.analysis.reports.kernels import report_kernels
from tracer.analysis.reports.lines import report_lines
from tracer.analysis.reports.memory import report_memory
from tracer.analysis.reports.modules import report_classes, report_modules
from tracer.analysis.reports.operators import (
    IMPORTS_LISTED,
    report_operator_totals,
    report_operators,
)
from tracer.analysis.reports.ranks import report_ranks
from tracer.analysis.reports.results import Report
from tracer.analysis.reports.results.failures import Errors
from tracer.analysis.reports.results.kernels import SyncRow
from tracer.analysis.reports.results.lines import LineReport
from tracer.analysis.reports.results.operators import OperatorReport
from tracer.analysis.reports.steps import report_steps
from tracer.analysis.reports.threads import report_threads
from tracer.analysis.reports.transfers import list_syncs
from tracer.analysis.steps.stages import add_typical_stages
from tracer.model import kinds
from tracer.model.kinds import Trait
from tracer.store.reader import Reader

# Up to these sizes, reading the spans takes a few tenths of a second.
_QUICK_SPANS = 200_000
_QUICK_STACKS = 10_000
_NOT_IN_SUMMARY = kinds.having(Trait.NOT_IN_SUMMARY)

REPORTS: dict[str, Callable[[Reader, int | None], Report]] = {
    "line": report_lines,
    "step": report_steps,
    "function": report_functions,
    "op": report_operators,
    "module": report_modules,
    "class": report_classes,
    "memory": report_memory,
    "kernel": report_kernels,
    "device": report_devices,
    "rank": report_ranks,
    "thread": report_threads,
}


# Their rows are of whole steps, devices and processes, of which a part has no figures.
_OF_WHOLES = ("step", "device", "rank")


class Order(NamedTuple):
    """By which field to sort the rows. A state's time is such as `running_ns`."""

    field: str
    descending: bool = True


def make_report(
    reader: Reader,
    by: str,
    limit: int | None,
    by_device_time: bool = False,
    order: Order | None = None,
) -> Report:
    with reader.picking(None) as whole:
        source = whole if by in _OF_WHOLES else reader
        # Kernels are in the order of their device time already.
        is_sorted = by_device_time and by != "kernel"
        report = REPORTS[by](source, None if is_sorted or order else limit)
        add_device_time(source, report)
        if order:
            _sort(report, order, limit)
        elif is_sorted:
            keep_busiest(source, report, limit)
        report.errors = list_errors(source, limit)
        add_typical_stages(whole, report.summary.steps)
    if reader.is_picked and by in _OF_WHOLES:
        report.summary.notes.append(f"Only a selection's time and process apply to a {by}.")
    return report


def _sort(report: Any, order: Order, limit: int | None) -> None:
    def value(row: Any) -> Any:
        states_ns = getattr(row, "states_ns", {})
        found = vars(row).get(order.field, states_ns.get(order.field.removesuffix("_ns")))
        return found if isinstance(found, int | float | str) else None

    known = [row for row in report.rows if value(row) is not None]
    rows = sorted(known, key=value, reverse=order.descending)
    rows += [row for row in report.rows if value(row) is None]
    report.rows, report.rows_left_out = rows[:limit], len(rows) - len(rows[:limit])
    for name, aside in vars(report).items():  # the smaller tables were made without a limit too
        if name != "rows" and isinstance(aside, list) and hasattr(report, f"{name}_left_out"):
            most = IMPORTS_LISTED if name == "imports" else limit
            left_out = getattr(report, f"{name}_left_out") + len(aside) - len(aside[:most])
            setattr(report, f"{name}_left_out", left_out)
            setattr(report, name, aside[:most])


def quick_errors(reader: Reader, limit: int) -> Errors:
    counted = count_errors(reader)
    return list_errors(reader, limit) if counted.count and _is_small(reader) else counted


def quick_syncs(reader: Reader, limit: int) -> list[SyncRow]:
    totals = (total for recording in reader.recordings for total in recording.manifest.totals)
    has_any = any(total.kind in ("sync", "memcpy") for total in totals)
    return list_syncs(reader, limit) if has_any and _is_small(reader) else []


def quick_devices(reader: Reader) -> list[DeviceRow]:
    with Scratch(reader) as scratch:
        return device_usage(Work(scratch)) if has_device_time(reader) else []


def quick_lines(reader: Reader, limit: int) -> LineReport:
    report = report_lines(reader, limit, read_spans=_is_small(reader))
    add_typical_stages(reader, report.summary.steps)
    return report


def quick_operators(reader: Reader, limit: int) -> OperatorReport:
    """Without Python calls, which enclose the operators and would fill the list,
    and without errors, which have a list of their own."""
    report = (report_operators if _is_small(reader) else report_operator_totals)(reader, None)
    rows = [row for row in report.rows if row.kind not in _NOT_IN_SUMMARY] or report.rows
    shown = rows[:limit]
    return OperatorReport(report.summary, shown, len(report.rows) - len(shown))


def _is_small(reader: Reader) -> bool:
    return reader.count("spans") <= _QUICK_SPANS and reader.count("stacks") <= _QUICK_STACKS
