"""`report --by kernel` as lines of text."""

from collections.abc import Callable, Sequence

from tracer.analysis.reports.results.kernels import KernelReport, Launches, SyncRow
from tracer.render.layout import (
    Column,
    bold,
    count,
    dim,
    duration,
    estimate,
    filled,
    fit,
    indent_after,
    more_rows,
    paragraph,
    place_and_source,
    room_after,
    size,
    table,
)

_MAX_BENEATH = 4
_NO_LINE = "(no Python line)"
_HOST_TIME = (
    "Times are the host's. For a launch that is the time to queue the kernel, not its time on the "
    "GPU."
)
_DEVICE_TIME = (
    "Device is time on the GPU, and Calls are runs there. All other times are the host's."
)


def render_kernels(report: KernelReport, width: int | None, is_whole: bool = False) -> list[str]:
    most = None if is_whole else _MAX_BENEATH
    blocks = [
        _kernels(report, width, most),
        _lines(report, width, most),
        render_syncs(report.syncs, width),
        _copies(report),
    ]
    if any(row.device_ns is not None for row in report.rows):
        blocks.append(list(map(dim, paragraph(_DEVICE_TIME, width))))
    elif report.syncs or report.copies or any(row.kind == "launch" for row in report.rows):
        blocks.append(list(map(dim, paragraph(_HOST_TIME, width))))
    return [line for block in filter(None, blocks) for line in ("", *block)][1:]


def _kernels(report: KernelReport, width: int | None, most: int | None) -> list[str]:
    rows = report.rows
    if not rows:
        return ["No kernel was seen."]
    columns = filled(
        Column("Device", [duration(row.device_ns) for row in rows]),
        Column("Calls", [count(row.calls) for row in rows]),
        Column("Est. calls", [estimate(r.estimated_calls, r.estimated_calls_range) for r in rows]),
        Column("Host time", [duration(row.total_ns) for row in rows]),
        Column("p50", [duration(row.p50_ns) for row in rows]),
    )

    def line_of(pair: Launches, room: int | None) -> str:
        prefix = "backward: " if pair.backward else ""
        return prefix + _line(pair.place, pair.source, room and room - len(prefix))

    room = room_after(columns, width)
    names = [fit(_kernel(row.short_name, row.captured), room) for row in rows]
    body = _with_pairs(
        columns, Column("Kernel", names, True), [r.lines for r in rows], line_of, width, most
    )
    return [
        bold("Kernels, with the lines that launch them"),
        *body,
        *more_rows(report.rows_left_out),
    ]


def _lines(report: KernelReport, width: int | None, most: int | None) -> list[str]:
    lines = report.lines
    if not lines:
        return []

    def kernel_of(pair: Launches, room: int | None) -> str:
        prefix = "backward: " if pair.backward else ""
        return fit(prefix + _kernel(pair.kernel, pair.captured), room)

    columns = filled(
        Column("Device", [duration(line.device_ns) for line in lines]),
        Column("Calls", [count(line.calls) for line in lines]),
    )
    room = room_after(columns, width)
    places = Column("Line", [_line(line.place, line.source, room) for line in lines], True)
    body = _with_pairs(columns, places, [line.kernels for line in lines], kernel_of, width, most)
    return [
        bold("Lines, with the kernels that they launch"),
        *body,
        *more_rows(report.lines_left_out),
    ]


def _with_pairs(
    columns: list[Column],
    titles: Column,
    pairs_by_row: Sequence[Sequence[Launches]],
    describe: Callable[[Launches, int | None], str],
    width: int | None,
    most: int | None,
) -> list[str]:
    heading, rows = table([*columns, titles])
    lines, margin = [heading], " " * (indent_after(columns) + 2)
    for row, pairs in zip(rows, pairs_by_row, strict=True):
        lines.append(row)
        digits = max((len(count(pair.calls)) for pair in pairs[:most]), default=0)
        for pair in pairs[:most]:
            start = f"{margin}{count(pair.calls):>{digits}}  "
            lines.append(dim(start + describe(pair, width and width - len(start))))
        if more := len(pairs) - len(pairs[:most]):
            lines.append(dim(f"{margin}and {more:,} more"))
    return lines


def render_syncs(syncs: Sequence[SyncRow], width: int | None) -> list[str]:
    if not syncs:
        return []
    columns = [
        Column(
            "Waited", [("≥ " if row.cut_short else "") + duration(row.waited_ns) for row in syncs]
        ),
        Column("Syncs", [count(row.syncs) for row in syncs]),
        Column("Hidden in", [fit(row.operator or "-", 28) for row in syncs], left=True),
    ]
    room = room_after(columns, width)
    places = Column("Line", [_line(row.place, row.source, room) for row in syncs], left=True)
    heading, rows = table([*columns, places])
    return [bold("Lines that wait for the device"), heading, *rows]


def _copies(report: KernelReport) -> list[str]:
    if not (copies := report.copies):
        return []
    heading, rows = table(
        [
            Column("Copies", [count(row.copies) for row in copies]),
            Column("Bytes", [size(row.bytes) for row in copies]),
            Column("Host time", [duration(row.total_ns) for row in copies]),
            Column("Direction", [fit(row.direction.replace("_", " "), 30) for row in copies], True),
        ]
    )
    return [bold("Copies"), heading, *rows]


def _kernel(name: str, is_captured: bool) -> str:
    return f"[captured, not run] {name}" if is_captured else name


def _line(place: str | None, source: str | None, room: int | None) -> str:
    return place_and_source(place, source, room) if place else _NO_LINE
