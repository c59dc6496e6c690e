"""`report --by line` as text."""

from tracer.analysis.reports.results.lines import LineReport, LineRow
from tracer.render.calls import BASES, call_columns, explain_marks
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
    paragraph,
    percent,
    place_and_source,
    room_after,
    table,
)
from tracer.render.threads import GPU_STATES

_ROOM_FOR_SOURCE = 56
_STATE_WORDS = {"running": "run", "gil": "GIL", "runnable": "no CPU", "blocked": "blocked"}
_STATE_WORDS |= GPU_STATES


def render_lines(report: LineReport, width: int | None) -> list[str]:
    rows = report.rows
    if not rows:
        return ["No Python line was seen at work."]
    basis = BASES.get(report.ranked_by, "sampled wall-clock time")
    share = Column("Share", [percent(row.share) for row in rows])
    figures = filled(
        Column("State", [_states(row.states_ns) for row in rows], left=True), *call_columns(rows)
    )
    room = room_after([share, *figures], width)
    if room is None or room >= _ROOM_FOR_SOURCE:
        body = _lines_side_by_side(rows, [share, *figures], room)
    else:
        body = _lines_stacked(rows, share, figures, width)
    notes = explain_marks(rows, width)
    if report.backward_ns:
        note = "Backward time is shown at the forward line that caused it, too."
        notes += map(dim, paragraph(note + _unlinked(report.unlinked_backward_ns), width))
    return [bold(f"Hottest lines, by {basis}"), *body, *notes]


def render_imports(report: LineReport, width: int | None) -> list[str]:
    if not report.imports:
        return []
    columns = [Column("Sampled", [duration(line.sampled_ns) for line in report.imports])]
    room = room_after(columns, width)
    places = [place_and_source(line.place, line.source, room) for line in report.imports]
    heading, rows = table([*columns, Column("Line", places, left=True)])
    if more_ns := report.import_ns - sum(line.sampled_ns for line in report.imports):
        rows.append(dim(f"and {duration(more_ns)} elsewhere."))
    return ["", bold("Imports, left out of the shares"), heading, *rows]


def render_idle(report: LineReport, width: int | None) -> list[str]:
    if not report.idle:
        return []
    columns = [
        Column("Blocked", [duration(line.blocked_ns) for line in report.idle]),
        Column("Threads", [count(line.threads) for line in report.idle]),
    ]
    room = room_after(columns, width)
    places = [place_and_source(line.place, line.source, room) for line in report.idle]
    heading, rows = table([*columns, Column("Line", places, left=True)])
    if more_ns := report.idle_ns - sum(line.blocked_ns for line in report.idle):
        rows.append(dim(f"and {duration(more_ns)} elsewhere."))
    return ["", bold("Idle threads, left out of the shares"), heading, *rows]


def _unlinked(time_ns: int) -> str:
    return f" {duration(time_ns)} of it has no known forward line." if time_ns else ""


def _lines_side_by_side(rows: list[LineRow], columns: list[Column], room: int | None) -> list[str]:
    places = Column("Line", [_line_title(row, room) for row in rows], left=True)
    heading, cells = table([*columns, places])
    lines = [heading]
    for row, text in zip(rows, cells, strict=True):
        lines.append(text)
        for detail in filter(None, [_stages(row), _operators(row)]):
            lines.append(" " * indent_after(columns) + dim(fit("  " + detail, room)))
    return lines


def _lines_stacked(
    rows: list[LineRow], share: Column, figures: list[Column], width: int | None
) -> list[str]:
    room = room_after([share], width)
    margin = " " * indent_after([share])
    # With no room beside the numbers, the states move down beside the operators.
    states_fit = room is None or indent_after(figures) - 2 <= room
    figures = [column for column in figures if states_fit or column.title != "State"]
    places = Column("Line", [_line_title(row, room) for row in rows], left=True)
    heading, titles = table([share, places])
    lines = [heading]
    numbers = [""] * len(rows)
    if figures:
        heading, numbers = table(figures)
        lines.append(margin + heading)
    for row, title, figure in zip(rows, titles, numbers, strict=True):
        lines.append(title)
        if figure.strip(f" {MISSING}"):
            lines.append(margin + figure.rstrip(f" {MISSING}"))
        if stages := _stages(row):
            lines.append(margin + dim(fit(stages, room)))
        details = ["" if states_fit else _states(row.states_ns), _operators(row)]
        if detail := "; ".join(filter(None, details)):
            lines.append(margin + dim(fit(detail, room)))
    return lines


def _line_title(row: LineRow, room: int | None) -> str:
    if row.place is None:
        return "(stack unreadable)" if row.stack_doubt else "(no Python frame)"
    return place_and_source(row.place, row.source, room)


def _states(states_ns: dict[str, int]) -> str:
    whole_ns = sum(states_ns.values())
    return " ".join(
        f"{_STATE_WORDS.get(state, state)} {time_ns / whole_ns:.0%}"
        for state, time_ns in states_ns.items()
        if time_ns >= 0.05 * whole_ns and state != "unknown"
    )


def _stages(row: LineRow) -> str:
    times = {"forward": row.forward_ns, "backward": row.backward_ns, "compile": row.compile_ns}
    return ", ".join(f"{stage} {duration(ns)}" for stage, ns in times.items() if ns is not None)


def _operators(row: LineRow) -> str:
    parts = [
        f"{operator.name} {operator.total_ns / row.total_ns:.0%}"
        if row.total_ns and len(row.operators) > 1
        else operator.name
        for operator in row.operators
        if operator.total_ns >= 0.01 * (row.total_ns or 0) or operator is row.operators[0]
    ]
    return ", ".join([f"{row.raised:,} raised", *parts] if row.raised else parts)
