"""`report --by thread` as text."""

from rich.cells import cell_len

from tracer.analysis.reports.results.threads import ThreadReport, ThreadRow
from tracer.render.layout import (
    MISSING,
    Column,
    bold,
    dim,
    duration,
    filled,
    fit,
    indent_after,
    percent,
    room_after,
    table,
)

_STATE_TITLES = {"running": "Running", "gil": "GIL", "runnable": "No CPU", "blocked": "Blocked"}
GPU_STATES = {"device": "GPU", "queue": "GPU queue"}


def render_threads(report: ThreadReport, width: int | None) -> list[str]:
    rows = report.rows
    if not rows:
        return ["No threads were sampled."]
    columns = [
        Column("Tid", [str(row.tid) for row in rows]),
        Column("Sampled", [duration(row.sampled_ns) for row in rows]),
        *(
            Column(title, [_share(row, state) for row in rows])
            for state, title in _STATE_TITLES.items()
        ),
        *(
            Column(title, [_share(row, state) for row in rows])
            for state, title in GPU_STATES.items()
            if any(state in row.states_ns for row in rows)
        ),
        *filled(Column("Idle", [_idle_share(row) for row in rows])),
        Column("CPU delay", [_delay(row.cpu_delay_ns) for row in rows]),
        Column("I/O delay", [_delay(row.io_delay_ns) for row in rows]),
    ]
    names = [f"{row.name or '?'} ({'main' if row.tid == row.pid else row.pid})" for row in rows]
    room = room_after(columns, width)
    beside = room is None or room >= max(map(cell_len, names))
    heading, cells = table([*columns, Column("Name (pid)", names, True)] if beside else columns)
    margin = " " * indent_after(columns[:1])
    room = room_after(columns[:1], width)
    lines = [bold("Threads, with the native functions that they ran most"), heading]
    for row, name, text in zip(rows, names, cells, strict=True):
        lines += [text] if beside else [text, margin + fit(name, room)]
        for function in row.functions:
            share = percent(function.running_ns / row.sampled_ns)
            library = f" ({function.library})" if function.library else ""
            detail = f"{share:>7}  {function.function or 'no symbol'}{library}"
            lines.append(margin + dim(fit(detail, room)))
    return lines


def _share(row: ThreadRow, state: str) -> str:
    return percent(row.states_ns[state] / row.sampled_ns) if state in row.states_ns else MISSING


def _idle_share(row: ThreadRow) -> str:
    return percent(row.idle_ns / row.sampled_ns) if row.idle_ns else MISSING


def _delay(nanoseconds: int | None) -> str:
    return "unavailable" if nanoseconds is None else duration(nanoseconds)
