"""`report --by module` and `--by class` as text."""

from tracer.analysis.reports.results.modules import ModuleReport, ModuleRow
from tracer.render.calls import BASES
from tracer.render.layout import (
    Column,
    bold,
    count,
    dim,
    duration,
    estimate,
    filled,
    fit,
    paragraph,
    percent,
    room_after,
    table,
)


def render_modules(report: ModuleReport, width: int | None) -> list[str]:
    rows = report.rows
    if not rows:
        return ["No module was seen at work."]
    basis = BASES.get(report.ranked_by, "sampled forward time")
    columns = filled(
        Column("Share", [percent(row.share) for row in rows]),
        Column("Modules", [count(row.modules) for row in rows]),
        Column("Op calls", [count(row.calls or None) for row in rows]),
        Column("Est. calls", [estimate(r.estimated_calls, r.estimated_calls_range) for r in rows]),
        Column("Forward", [duration(row.forward_ns) for row in rows]),
        Column("Self", [duration(row.self_ns) for row in rows]),
        Column("Backward", [duration(row.backward_ns) for row in rows]),
        Column("Device", [duration(row.device_ns) for row in rows]),
    )
    several_models = len({row.model for row in rows if row.module != ""}) > 1
    room = room_after(columns, width)
    names = [fit(_module_title(row, several_models), room) for row in rows]
    heading, cells = table([*columns, Column(report.by.capitalize(), names, left=True)])
    title = "Classes of modules" if report.by == "class" else "Modules"
    note = "A module includes those inside it."
    if unlinked_ns := report.unlinked_backward_ns:
        note += f" {duration(unlinked_ns)} of backward time has no known forward line."
    return [bold(f"{title}, by {basis}"), heading, *cells, *map(dim, paragraph(note, width))]


def _module_title(row: ModuleRow, with_model: bool) -> str:
    if row.module == "" or row.modules:
        return row.module_class or "?"
    title = row.module or "(path unreadable)"
    if row.module_class:
        title += f" ({row.module_class})"
    return f"{title} in {row.model}" if with_model else title
