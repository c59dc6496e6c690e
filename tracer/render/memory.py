"""Memory as lines of text."""

from collections.abc import Callable, Sequence

from tracer.analysis.diff.results import Diff
from tracer.analysis.memory.results import MemoryRow, MemoryUse, Tensors
from tracer.analysis.reports.results.memory import MemoryReport
from tracer.render.layout import (
    Column,
    bold,
    count,
    dim,
    filled,
    fit,
    paragraph,
    place_and_source,
    room_after,
    size,
    table,
)
from tracer.store.frames import place

_LISTED = 8


def render_memory(report: MemoryReport, width: int | None) -> list[str]:
    """What each process holds, and the table of lines."""
    if not report.processes:
        return paragraph(
            "This recording has no readings of memory."
            if report.could_have_memory
            else "This recording is of format 1, which has no memory. Record the job again.",
            width,
        )
    lines = _processes(report)
    if not report.rows:
        text = "No tensor was seen allocated. `--memory` follows all of PyTorch's."
        return [*lines, "", *paragraph(text, width)]
    rows = report.rows
    return [
        *lines,
        *_tensors("Line", rows, width, lambda room: [_line(row, room) for row in rows]),
    ]


def render_memory_details(report: MemoryReport, width: int | None) -> list[str]:
    """The largest operators and modules, and how to read the figures."""
    if not report.rows:
        return []
    most = _LISTED if width else None
    operators, modules = report.operators[:most], report.modules[:most]
    names = [row.name or "(no operator)" for row in operators]
    paths = [f"{row.module or ''} ({row.module_class or '?'})".strip() for row in modules]
    return [
        *_tensors("Operator", operators, width, lambda room: [fit(name, room) for name in names]),
        *_tensors("Module", modules, width, lambda room: [fit(path, room) for path in paths]),
        "",
        *map(dim, paragraph(_explanation(report.processes), width)),
    ]


def render_memory_changes(diff: Diff, limit: int | None, width: int | None) -> list[str]:
    """The part of a comparison that is about memory, with a blank line after it."""
    sizes = (f"{e.device} {size(e.before_bytes)} → {size(e.after_bytes)}" for e in diff.sizes)
    lines = paragraph(", ".join(sizes), width, "Highest memory: ") if diff.sizes else []
    if rows := diff.memory[:limit]:
        has_devices = any(row.device != "cpu" for row in rows)
        columns = filled(
            Column("Before", [size(row.before_bytes) for row in rows]),
            Column("After", [size(row.after_bytes) for row in rows]),
            Column("Device", [fit(r.device, 16) if has_devices else "" for r in rows], left=True),
        )
        room = room_after(columns, width)
        places = [place_and_source(r.place, r.source and r.source.strip(), room) for r in rows]
        heading, body = table([*columns, Column("Line", places, left=True)])
        lines += [bold("Lines, tensors allocated per step"), heading, *body]
    return [*lines, ""] if lines else []


def _processes(report: MemoryReport) -> list[str]:
    uses = report.processes[:_LISTED]

    def sizes(title: str, name: str) -> Column:
        return Column(title, [size(getattr(use, name)) for use in uses])

    def moment(use: MemoryUse) -> str:
        return f"{(use.peak_ns - report.started_ns) / 1e9:,.2f} s" if use.peak_ns else ""

    heading, rows = table(
        filled(
            Column("Pid", [str(use.pid) for use in uses]),
            Column("Rank", [count(use.rank) for use in uses]),
            Column("Device", [fit(use.device, 16) for use in uses], left=True),
            sizes("First", "first_bytes"),
            sizes("Last", "last_bytes"),
            sizes("Highest", "highest_bytes"),
            sizes("Reserved", "reserved_bytes"),
            sizes("Cgroup", "cgroup_bytes"),
            sizes("Limit", "limit_bytes"),
            sizes("Peak seen", "peak_bytes"),
            sizes("Unknown", "unknown_bytes"),
            Column("At", list(map(moment, uses))),
        )
    )
    if more := len(report.processes) - len(uses):
        rows.append(dim(f"and {more:,} more; --json lists all."))
    return [bold("Memory: resident on the CPU, allocated on a device"), heading, *rows]


def _tensors(
    title: str, rows: Sequence[Tensors], width: int | None, names: Callable[[int | None], list[str]]
) -> list[str]:
    if not rows:
        return []
    has_devices = any(row.device != "cpu" for row in rows)
    columns = filled(
        Column("Live", [size(row.live_bytes) for row in rows]),
        Column("At peak", [size(row.peak_bytes) for row in rows]),
        Column("A step", [size(row.bytes_per_step) for row in rows]),
        Column("Allocated", [size(row.allocated_bytes) for row in rows]),
        Column("Device", [fit(row.device, 16) if has_devices else "" for row in rows], left=True),
    )
    heading, lines = table([*columns, Column(title, names(room_after(columns, width)), left=True)])
    return ["", bold(f"Tensors by {title.lower()}"), heading, *lines]


def _line(row: MemoryRow, room: int | None) -> str:
    if row.file is None:
        return "(no Python line)"
    return place_and_source(place(row.file, row.line), row.source and row.source.strip(), room)


def _explanation(uses: Sequence[MemoryUse]) -> str:
    if any(use.lost_events for use in uses):
        return (
            "Events were lost, so live bytes are unknown, and the peak is of one unbroken stretch."
        )
    if any(use.live_bytes is not None for use in uses):
        return "Live is at the end. Tensors from before the start are unknown, and in no row."
    return (
        "These are the tensors of traced steps. Older ones, such as the weights, are unknown, and "
        "no part of the peak. With `--memory`, every tensor is followed and live bytes are exact."
    )
