"""The head of every view: how large the recordings are, and how far to trust them."""

import shlex

from tracer.analysis.common.results import Summary
from tracer.render.gpus import render_gpus
from tracer.render.layout import (
    MISSING,
    Column,
    bold,
    count,
    dim,
    duration,
    filled,
    fit,
    paragraph,
    percent,
    plural,
    room_after,
    table,
)
from tracer.render.steps import render_step_summary

_LISTED_PROCESSES = 8


def render_head(summary: Summary, width: int | None) -> list[str]:
    size = [
        duration(summary.duration_ns) + (" so far" if summary.live else ""),
        plural(summary.spans, "span"),
        plural(summary.samples, "sample"),
    ]
    if summary.processes:
        size.insert(1, plural(len(summary.processes), "process", "processes"))
    whose = " in the worst process" if len(summary.processes) > 1 and summary.overhead_ratio else ""
    trust = (
        f"Coverage {percent(summary.coverage)}, estimated overhead "
        f"{percent(summary.overhead_ratio)}{whose}, lost events {count(summary.lost_events)}"
    ).replace(f" {MISSING}", " unknown")
    title = f"{', '.join(summary.recordings)}: {', '.join(size)}"
    lines = render_step_summary(summary.steps, width)
    lines += [*map(bold, paragraph(title, width)), *paragraph(trust, width)]
    lines += _render_processes(summary, width) + render_gpus(summary, width)
    if summary.counters:
        counters = (f"{name} {value:,}" for name, value in summary.counters.items())
        lines += paragraph(", ".join(counters), width, "Counters: ")
    for note in summary.notes:
        lines += paragraph(note, width, "Note: ")
    return lines


def _render_processes(summary: Summary, width: int | None) -> list[str]:
    listed = sorted(summary.processes, key=lambda p: -p.duration_ns)[:_LISTED_PROCESSES]
    commands = [shlex.join(p.command) or p.name or "(unknown)" for p in listed]
    if len(listed) <= 1:
        return [fit(f"Process {listed[0].pid}: {commands[0]}", width or 200)] if listed else []
    several_hosts = len({process.host for process in listed}) > 1
    columns = filled(
        Column("Host", [fit(p.host, 16) if several_hosts else "" for p in listed], left=True),
        Column("Pid", [str(process.pid) for process in listed]),
        Column("Rank", [count(process.rank) for process in listed]),
        Column("Time", [duration(process.duration_ns) for process in listed]),
        Column("Coverage", [percent(process.coverage) for process in listed]),
        Column("Overhead", [percent(process.overhead_ratio) for process in listed]),
        Column("Lost", [count(process.lost_events) for process in listed]),
    )
    room = room_after(columns, width or 200)
    heading, rows = table([*columns, Column("Command", [fit(c, room) for c in commands], True)])
    if more := len(summary.processes) - len(listed):
        rows.append(dim(f"and {more:,} more; --json lists all."))
    return [heading, *rows]
