"""A comparison as lines of text."""

from collections.abc import Sequence

from rich.cells import cell_len

from tracer.analysis.diff.results import (
    Change,
    DeviceChange,
    Diff,
    LineChange,
    OperatorChange,
    Side,
)
from tracer.model.kinds import HOST_TIME_KINDS
from tracer.render.layout import (
    MISSING,
    Column,
    bold,
    count,
    dim,
    duration,
    estimate,
    filled,
    fit,
    fit_path,
    indent_after,
    more_rows,
    paragraph,
    percent,
    room_after,
    table,
)
from tracer.render.memory import render_memory_changes

_PER = {"step": "per step", "recording": "in all", "second": "per second"}
_MIN_ROOM = 24


def render_diff(diff: Diff, limit: int | None, width: int | None) -> list[str]:
    text = _render_step_time(diff, width) + _render_sides(diff, width)
    if diff.rest_ratio is not None:
        text += paragraph(
            f"The lines with no clear change of their own, together: {_ratio(diff.rest_ratio)}. "
            "That is the machine's pace, or a change to all of them alike.",
            width,
        )
    text.append("")
    text += _render_device(diff, limit, width)
    for noun, rows in (("line", diff.lines), ("operator", diff.operators)):
        if rows:
            title = "Lines, time" if noun == "line" else "Operators, self time"
            text += [bold(f"{title} {_PER[diff.per]}"), *_render_rows(rows[:limit], width)]
            if limit and len(rows) > limit:
                text += more_rows(len(rows) - limit)
        else:
            text.append(f"No {noun} changed clearly by more than {diff.threshold:.0%}.")
        text.append("")
    text += render_memory_changes(diff, limit, width)
    text += paragraph(_explain(diff), width)
    own_notes = [
        f"{label}, {note[:1].lower()}{note[1:]}" if note not in other.summary.notes else note
        for label, side, other in (
            ("Before", diff.before, diff.after),
            ("After", diff.after, diff.before),
        )
        for note in side.summary.notes
    ]
    for note in dict.fromkeys(diff.notes + own_notes):
        text += paragraph(note, width, "Note: ")
    return text


def _render_device(diff: Diff, limit: int | None, width: int | None) -> list[str]:
    if (device := diff.device) is None:
        return []
    old, new, rows = device.before_busy_ns, device.after_busy_ns, device.kernels
    busy = f"{duration(old)} → {duration(new)}" + (f" ({_ratio(new / old)})" if old else "")
    text = list(map(bold, paragraph(busy, width, f"GPU busy {_PER[device.per]}: ")))
    if device.is_partial:
        text += paragraph("Some of the device's records are missing from these totals.", width)
    if not rows:
        return [*text, f"No kernel changed clearly by more than {diff.threshold:.0%}.", ""]
    text += _render_rows(rows[:limit], width)
    if limit and len(rows) > limit:
        text += more_rows(len(rows) - limit)
    return [*text, ""]


def _render_step_time(diff: Diff, width: int | None) -> list[str]:
    def change(old: int | None, new: int | None) -> str:
        return f"{duration(old)} → {duration(new)} ({_ratio(new / old)})" if old and new else ""

    before, after = diff.before, diff.after
    if not (times := change(before.step_ns, after.step_ns)):
        return []
    if diff.steps_are_marked:
        times = f"p50 {times}, mean {change(before.mean_step_ns, after.mean_step_ns)}"
    label = "Step time: " if diff.steps_are_marked else "Step time, estimated: "
    return [*map(bold, paragraph(times, width, label)), ""]


def _render_sides(diff: Diff, width: int | None) -> list[str]:
    sides: list[Side] = [diff.before, diff.after]
    columns = filled(
        Column("", ["Before", "After"], left=True),
        Column("Time", [duration(side.summary.duration_ns) for side in sides]),
        Column("Compared", [duration(side.compared_ns) for side in sides]),
        Column("Coverage", [percent(side.summary.coverage) for side in sides]),
        Column(
            "Lost", [f"{n:,}" if (n := side.summary.lost_events) else MISSING for side in sides]
        ),
        *_step_columns(sides, diff.steps_are_marked),
    )
    room = _room(columns, width)
    paths = [fit_path(side.summary.recordings[0], room) for side in sides]
    heading, rows = table([*columns, Column("Recording", paths, left=True)])
    return [heading, *rows]


def _step_columns(sides: Sequence[Side], are_marked: bool) -> list[Column]:
    steps = [round(side.steps) if side.steps else None for side in sides]
    if are_marked:
        traced = [count(side.traced_steps) for side in sides]
        return [Column("Steps", list(map(count, steps))), Column("Traced", traced)]
    return [
        Column("Est. steps", list(map(estimate, steps))),
        Column("Est. step", [duration(side.step_ns) for side in sides]),
    ]


def _render_rows(rows: Sequence[Change], width: int | None) -> list[str]:
    columns = filled(
        Column("", [row.verdict for row in rows], left=True),
        Column("Change", [_change(row) for row in rows]),
        Column("Before", [duration(row.before_ns or None) for row in rows]),
        Column("After", [duration(row.after_ns or None) for row in rows]),
        Column("Calls", [_calls(row) for row in rows]),
        Column("From", [row.basis for row in rows], left=True),
    )
    room = _room(columns, width)
    described = [_describe(row, room) for row in rows]
    title = {LineChange: "Line", DeviceChange: "Kernel"}.get(type(rows[0]), "Operator")
    heading, lines = table([*columns, Column(title, [first for first, *_ in described], True)])
    text = [heading]
    for line, (_, *more) in zip(lines, described, strict=True):
        text += [line, *(" " * indent_after(columns) + dim(extra) for extra in more)]
    return text


def _room(columns: Sequence[Column], width: int | None) -> int | None:
    room = room_after(columns, width)
    return None if room is None else max(room, _MIN_ROOM)


def _describe(row: Change, room: int | None) -> list[str]:
    if isinstance(row, OperatorChange | DeviceChange):
        is_host_time = isinstance(row, OperatorChange) and row.kind in HOST_TIME_KINDS
        name = row.name + (" (host time)" if is_host_time else "")
        where = [f"  most at {fit_path(row.place, room and room - 10)}"] if row.place else []
        return [fit(name, room), *where]
    assert isinstance(row, LineChange)
    where_now = fit_path(row.place, room)
    if room is None or cell_len(f"{where_now}  {row.source}") <= room:
        text = [fit(f"{where_now}  {row.source or ''}", room)]
    else:
        text = [where_now, *([fit(f"  {row.source}", room)] if row.source else [])]
    if row.before_source and row.source and row.before_source != row.source:
        text.append(fit(f"  was: {row.before_source}", room))
    return text


def _change(row: Change) -> str:
    if not (row.before_ns and row.after_ns):
        return MISSING
    return _ratio(row.after_ns / row.before_ns)


def _ratio(ratio: float) -> str:
    return f"{ratio:,.1f}×" if ratio >= 2 else f"{round(100 * (ratio - 1)):+}%"


def _calls(row: Change) -> str:
    if not (row.before_calls or row.after_calls):
        return MISSING
    old, new = (f"{float(f'{n:.2g}'):,.10g}" for n in (row.before_calls, row.after_calls))
    return old if old == new else f"{old} → {new}"


def _explain(diff: Diff) -> str:
    if diff.steps_are_marked:
        return (
            f"A step is one {diff.step}. Calls are from the steps traced whole, and samples from "
            "those that tracing did not slow."
        )
    if diff.per == "step":
        return f"All figures are estimates, for the main loop only. A step is one {diff.step}."
    if diff.per == "second":
        return (
            "No call repeats in both, so steps cannot be counted, and a change is only relative "
            "to the other lines. If both runs did the same work, give --whole."
        )
    return "Sampled times are estimates, as are calls where coverage is partial."
