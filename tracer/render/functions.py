"""The report by function, and a line that is opened up, as text."""

import re

from tracer.analysis.reports.results.functions import FunctionReport
from tracer.analysis.reports.results.lines import OpenedLine
from tracer.render.layout import (
    Column,
    bold,
    dim,
    duration,
    fit,
    fit_path,
    paragraph,
    percent,
    place_and_source,
    room_after,
    table,
)

_LIBRARY_FOLDER = re.compile(r".*/(?:(?:site|dist)-packages|lib(?:64)?/python3[\d.]*t?)/")
_MIN_PATH_ROOM = 12


def render_functions(report: FunctionReport, width: int | None) -> list[str]:
    rows = report.rows
    if not rows:
        return ["No Python function was seen at work."]
    columns = [
        Column("Share", [percent(row.share) for row in rows]),
        Column("Sampled", [duration(row.sampled_ns) for row in rows]),
        Column("Self", [duration(row.self_ns or None) for row in rows]),
    ]
    room = room_after(columns, width)
    names = [_function_and_file(row.function, row.file, room) for row in rows]
    heading, cells = table([*columns, Column("Function", names, left=True)])
    note = "A function includes those that it calls. Self is its own lines and their native calls."
    if report.rows_left_out:
        note += " Libraries' functions that only pass a call on are the first to be left out."
    if report.idle_ns:
        note += f" {duration(report.idle_ns)} of waiting for work is in no share."
    title = "Functions, by sampled wall-clock time"
    return [bold(title), heading, *cells, *map(dim, paragraph(note, width))]


def render_opened(opened: OpenedLine | None, width: int | None) -> list[str]:
    if opened is None:
        return []
    columns = [
        Column("Share", [percent(callee.share) for callee in opened.callees]),
        Column("Sampled", [duration(callee.sampled_ns) for callee in opened.callees]),
    ]
    room = room_after(columns, width)
    names = [_function_and_file("  " * c.depth + c.function, c.file, room) for c in opened.callees]
    heading, cells = table([*columns, Column("Function", names, left=True)])
    label = "Below "
    title = label + place_and_source(opened.place, opened.source, width and width - len(label))
    return ["", bold(fit(title, width)), heading, *cells, *_render_callbacks(opened, width)]


def _render_callbacks(opened: OpenedLine, width: int | None) -> list[str]:
    if not (callbacks := opened.callbacks):
        return []
    columns = [
        Column("Share", [percent(callback.share) for callback in callbacks]),
        Column("Sampled", [duration(callback.sampled_ns) for callback in callbacks]),
        Column("Function", [fit(c.function, width and width // 3) for c in callbacks], left=True),
    ]
    room = room_after(columns, width)
    places = [place_and_source(callback.place, callback.source, room) for callback in callbacks]
    heading, cells = table([*columns, Column("Its hottest line", places, left=True)])
    return ["", bold("Your code that it calls back"), heading, *cells]


def _function_and_file(function: str, file: str, room: int | None) -> str:
    path_room = room and max(room - len(function) - 2, _MIN_PATH_ROOM)
    return fit(f"{function}  {fit_path(_LIBRARY_FOLDER.sub('', file), path_room)}", room)
