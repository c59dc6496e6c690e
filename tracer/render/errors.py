"""Native errors as lines of text."""

from tracer.analysis.reports.results.failures import ErrorRow, Errors
from tracer.render.layout import (
    Column,
    bold,
    count,
    dim,
    fit,
    indent_after,
    plural,
    room_after,
    table,
)
from tracer.render.tree import first_line, short_path


def render_errors(errors: Errors, width: int | None) -> list[str]:
    if not errors.count:
        return []
    if not errors.rows:
        return ["", f"{plural(errors.count, 'native error')}; `tracer report` lists them."]
    counts = Column("Count", [count(row.count) for row in errors.rows])
    room, margin = room_after([counts], width), " " * indent_after([counts])
    messages = [fit(first_line(row.message or row.name), room) for row in errors.rows]
    heading, titles = table([counts, Column("Message", messages, left=True)])
    lines = ["", bold("Native errors, whether Python caught them or not"), heading]
    for row, title in zip(errors.rows, titles, strict=True):
        lines += [title, *(margin + dim(fit(text, room)) for text in _places(row, width))]
    if rest := errors.count - sum(row.count for row in errors.rows):
        lines.append(dim(f"and {plural(rest, 'other error')}."))
    return lines


def _places(row: ErrorRow, width: int | None) -> list[str]:
    places = []
    if row.place:
        place = short_path(row.place) if width else row.place
        places.append(f"{place}  {row.source or ''}".rstrip())
    if row.native_place:
        function = f" in {row.native_function}" if row.native_function else ""
        places.append(f"thrown at {row.native_place}{function}")
    return places
