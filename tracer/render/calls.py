"""Columns and notes for the figures of calls, which several reports show."""

from collections.abc import Sequence

from tracer.analysis.common.results import Calls
from tracer.analysis.reports.results.lines import LineRow
from tracer.analysis.reports.results.modules import ModuleRow
from tracer.analysis.reports.results.operators import OperatorRow
from tracer.render.layout import (
    ESTIMATES_NOTE,
    Column,
    count,
    dim,
    duration,
    estimate,
    paragraph,
)

BASES = {"spans": "time in operators", "device": "device time"}


def call_columns(rows: Sequence[LineRow | OperatorRow]) -> list[Column]:
    marks = ["*" if row.inferred or row.open else "" for row in rows]
    calls = [mark + count(row.calls or None) for row, mark in zip(rows, marks, strict=True)]
    return [
        Column("Calls", calls),
        Column("Est. calls", [estimate(r.estimated_calls, r.estimated_calls_range) for r in rows]),
        Column("Total", [duration(row.total_ns) for row in rows]),
        Column("Self", [duration(row.self_ns) for row in rows]),
        Column("p50", [duration(row.p50_ns) for row in rows]),
        Column("p99", [duration(row.p99_ns) for row in rows]),
        Column("Device", [duration(row.device_ns) for row in rows]),
    ]


def explain_estimates(rows: Sequence[Calls | ModuleRow], width: int | None) -> list[str]:
    if not any(row.estimated_calls or row.estimated_calls_range for row in rows):
        return []
    return ["", *map(dim, paragraph(ESTIMATES_NOTE, width))]


def explain_marks(rows: Sequence[Calls], width: int | None) -> list[str]:
    untimed = {
        "inferred (end not seen)": sum(row.inferred or 0 for row in rows),
        "open (still running)": sum(row.open or 0 for row in rows),
    }
    found = ", ".join(f"{number:,} {what}" for what, number in untimed.items() if number)
    return list(map(dim, paragraph(f"* Counted but not timed: {found}.", width))) if found else []
