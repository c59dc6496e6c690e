"""`report --by op` as text."""

from rich.cells import cell_len

from tracer.analysis.reports.results.operators import OperatorReport
from tracer.render.calls import call_columns, explain_marks
from tracer.render.layout import (
    Column,
    bold,
    count,
    dim,
    duration,
    filled,
    fit,
    room_after,
    table,
)


def render_operators(report: OperatorReport, width: int | None) -> list[str]:
    rows = report.rows
    if not rows:
        return ["No spans were recorded."]
    columns = filled(*call_columns(rows))
    if width is None or any(row.raised for row in rows):
        columns += filled(Column("Raised", [count(row.raised) for row in rows]))
    room = room_after(columns, width)
    names = [fit(r.name if r.kind == "op" else f"[{r.kind}] {r.name}", width) for r in rows]
    # A name with no room beside its numbers goes on a line above them.
    beside = [name if room is None or cell_len(name) <= room else "" for name in names]
    heading, cells = table([Column("Name", beside, left=True), *columns])
    basis = "device" if report.ranked_by == "device" else "total"
    lines = [bold(f"Operators and other spans, by {basis} time"), heading]
    for name, shown, text in zip(names, beside, cells, strict=True):
        lines += [text] if shown == name else [name, text]
    return lines + explain_marks(rows, width)


def render_imported(report: OperatorReport, width: int | None) -> list[str]:
    if not (imports := report.imports):
        return []
    columns = [
        Column("Total", [duration(row.total_ns) for row in imports]),
        Column("Self", [duration(row.self_ns) for row in imports]),
    ]
    names = [fit(row.name, room_after(columns, width)) for row in imports]
    heading, rows = table([*columns, Column("Module", names, left=True)])
    if report.imports_left_out:
        rows.append(dim(f"{report.imports_left_out:,} more; --select kind=import lists them."))
    return ["", bold("Imports"), heading, *rows]
