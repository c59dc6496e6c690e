"""`report --by device` as lines of text."""

from collections.abc import Sequence

from tracer.analysis.device.results import CAUSES, HOW_TO_GET_IT, DeviceRow, IdleRow, WorkRow
from tracer.analysis.reports.results.devices import DeviceReport
from tracer.model.units import flops_text, shapes_text
from tracer.render.layout import (
    MISSING,
    Column,
    bold,
    count,
    dim,
    duration,
    filled,
    fit,
    indent_after,
    more_rows,
    paragraph,
    percent,
    place_and_source,
    room_after,
    table,
)


def render_devices(report: DeviceReport, width: int | None) -> list[str]:
    if not report.rows:
        return paragraph(f"There is no device time here. {HOW_TO_GET_IT}", width)
    return [
        *render_usage(report.rows, width),
        *more_rows(report.rows_left_out),
        *_causes(report.causes, width),
        *more_rows(report.causes_left_out),
        *_kernels(report.kernels, width),
        *more_rows(report.kernels_left_out),
    ]


def render_usage(rows: Sequence[DeviceRow], width: int | None) -> list[str]:
    if not rows:
        return []

    def times(title: str, name: str) -> Column:
        return Column(title, [duration(getattr(row, name) or None) for row in rows])

    has_ranks = all(row.rank is not None for row in rows)
    columns = filled(
        Column("Rank", [count(row.rank) for row in rows]),
        Column("Pid", ["" if has_ranks else str(row.pid) for row in rows]),
        Column("GPU", [count(row.device) for row in rows]),
        Column("Kernels", [count(row.kernels) for row in rows]),
        Column("Busy", [percent(r.busy_ns / r.known_ns if r.known_ns else None) for r in rows]),
        times("Compute", "compute_ns"),
        times("Comm.", "exposed_communication_ns"),
        times("Copies", "exposed_copy_ns"),
        times("Idle", "idle_ns"),
        times("Unknown", "unknown_ns"),
    )
    heading, lines = table(columns)
    notes = []
    if any(row.exposed_communication_ns or row.exposed_copy_ns for row in rows):
        notes.append("Communication and copies count here only where no compute hides them.")
    if any(row.unknown_ns for row in rows):
        notes.append("Where records may be missing, the time is unknown, not idle.")
    if without := sum(row.without_launch for row in rows):
        notes.append(f"{without:,} kernels, copies and memsets have no launch record.")
    explained = map(dim, paragraph(" ".join(notes), width)) if notes else ()
    return [bold("GPUs, from their first activity to their last"), heading, *lines, *explained]


def _causes(rows: Sequence[IdleRow], width: int | None) -> list[str]:
    if not rows:
        return []
    columns = [
        Column("Idle", [duration(row.idle_ns) for row in rows]),
        Column("Cause", [row.cause for row in rows], left=True),
    ]
    room = room_after(columns, width)
    where = [
        place_and_source(row.place, row.source, room) if row.place else fit(row.inside or "", room)
        for row in rows
    ]
    heading, lines = table([*columns, *filled(Column("The host was at", where, left=True))])
    shown = dict.fromkeys(row.cause for row in rows)
    legend = "; ".join(f"{cause}: {CAUSES[cause]}" for cause in shown) + "."
    return ["", bold("Why they stood idle"), heading, *lines, *map(dim, paragraph(legend, width))]


def _kernels(rows: Sequence[WorkRow], width: int | None) -> list[str]:
    rates = [flops_text(r.flops_per_second) if r.flops_per_second else MISSING for r in rows]
    columns = filled(
        Column("Device", [duration(row.device_ns) for row in rows]),
        Column("Runs", [count(row.calls) for row in rows]),
        Column("Achieved", rates),
    )
    room, margin = room_after(columns, width), " " * (indent_after(columns) + 2)
    heading, cells = table([*columns, Column("Kernel", [fit(r.kernel, room) for r in rows], True)])
    lines, room = ["", bold("What kept them busy"), heading], room and room - 2
    for row, text in zip(rows, cells, strict=True):
        lines.append(text)
        if row.operator:
            words = filter(None, [row.operator, shapes_text(row.shapes), row.dtype])
            lines.append(margin + dim(fit(" ".join(words), room)))
        if row.place:
            prefix = "backward: " if row.backward else ""
            where = place_and_source(row.place, row.source, room and room - len(prefix))
            lines.append(margin + dim(prefix + where))
    return lines
