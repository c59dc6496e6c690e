"""Reports as lines of text. A width of None means a pipe: nothing is cut."""

import shlex
from collections.abc import Sequence

from rich.cells import cell_len

from tracer.analysis.calltree.results import TreeReport
from tracer.analysis.common.results import Calls, Summary
from tracer.analysis.reports.results import Report
from tracer.analysis.reports.results.devices import DeviceReport
from tracer.analysis.reports.results.functions import FunctionReport
from tracer.analysis.reports.results.kernels import KernelReport
from tracer.analysis.reports.results.lines import LineReport, LineRow
from tracer.analysis.reports.results.memory import MemoryReport
from tracer.analysis.reports.results.modules import ModuleReport, ModuleRow
from tracer.analysis.reports.results.operators import OperatorReport, OperatorRow
from tracer.analysis.reports.results.ranks import RankReport
from tracer.analysis.reports.results.steps import StepReport
from tracer.analysis.reports.results.threads import ThreadReport, ThreadRow
from tracer.render.devices import render_devices
from tracer.render.errors import render_errors
from tracer.render.functions import render_functions, render_opened
from tracer.render.gpus import render_gpus
from tracer.render.kernels import render_kernels
from tracer.render.layout import (
    ESTIMATES_NOTE,
    MISSING,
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
    percent,
    place_and_source,
    plural,
    room_after,
    table,
)
from tracer.render.memory import render_memory, render_memory_details
from tracer.render.ranks import render_ranks
from tracer.render.steps import render_step_summary, render_steps
from tracer.render.tree import TreeText, explain_tree

_LISTED_PROCESSES = 8
_ROOM_FOR_SOURCE = 56
_BASES = {"spans": "time in operators", "device": "device time"}
_STATE_WORDS = {"running": "run", "gil": "GIL", "runnable": "no CPU", "blocked": "blocked"}
_STATE_TITLES = {"running": "Running", "gil": "GIL", "runnable": "No CPU", "blocked": "Blocked"}
_GPU_STATES = {"device": "GPU", "queue": "GPU queue"}
_STATE_WORDS |= _GPU_STATES


def render(report: Report, width: int | None, is_whole: bool = False) -> list[str]:
    match report:
        case LineReport():
            body = render_lines(report, width)
            after = render_opened(report.opened, width) + render_imports(report, width)
            after += render_idle(report, width)
            after += explain_estimates(report.rows, width)
        case FunctionReport():
            body, after = render_functions(report, width), []
        case OperatorReport():
            body, after = render_operators(report, width), _render_imported(report, width)
            after += explain_estimates(report.rows, width)
        case ModuleReport():
            body, after = _render_modules(report, width), explain_estimates(report.rows, width)
        case ThreadReport():
            body, after = _render_threads(report, width), []
        case KernelReport():
            body = render_kernels(report, width, is_whole)
            after = explain_estimates(report.rows, width)
        case StepReport():
            body, after = render_steps(report, width), []
        case DeviceReport():
            body, after = render_devices(report, width), []
        case MemoryReport():
            body, after = render_memory(report, width), render_memory_details(report, width)
        case RankReport():
            body, after = render_ranks(report, width), []
    if report.rows_left_out and not isinstance(report, KernelReport | DeviceReport):
        body += more_rows(report.rows_left_out)
    errors = render_errors(report.errors, width)
    return [*render_head(report.summary, width), "", *body, *after, *errors]


def render_tree(report: TreeReport, width: int | None) -> list[str]:
    body = TreeText(width).table(report.tree) if report.tree else ["No calls were recorded."]
    body += more_rows(report.branches_left_out)
    notes = explain_tree(report.tree, report.spans_left_out, width)
    return [*render_head(report.summary, width), "", *body, *notes]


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


def render_lines(report: LineReport, width: int | None) -> list[str]:
    rows = report.rows
    if not rows:
        return ["No Python line was seen at work."]
    basis = _BASES.get(report.ranked_by, "sampled wall-clock time")
    share = Column("Share", [percent(row.share) for row in rows])
    figures = filled(
        Column("State", [_states(row.states_ns) for row in rows], left=True), *_call_columns(rows)
    )
    room = room_after([share, *figures], width)
    if room is None or room >= _ROOM_FOR_SOURCE:
        body = _lines_side_by_side(rows, [share, *figures], room)
    else:
        body = _lines_stacked(rows, share, figures, width)
    notes = _explain_marks(rows, width)
    if report.backward_ns:
        note = "Backward time is shown at the forward line that caused it, too."
        notes += map(dim, paragraph(note + _unlinked(report.unlinked_backward_ns), width))
    return [bold(f"Hottest lines, by {basis}"), *body, *notes]


def _unlinked(time_ns: int) -> str:
    return f" {duration(time_ns)} of it has no known forward line." if time_ns else ""


def _render_modules(report: ModuleReport, width: int | None) -> list[str]:
    rows = report.rows
    if not rows:
        return ["No module was seen at work."]
    basis = _BASES.get(report.ranked_by, "sampled forward time")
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


def _render_imported(report: OperatorReport, width: int | None) -> list[str]:
    if not (imports := report.imports):
        return []
    columns = [
        Column("Total", [duration(row.total_ns) for row in imports]),
        Column("Self", [duration(row.self_ns) for row in imports]),
    ]
    names = [fit(row.name, room_after(columns, width)) for row in imports]
    heading, rows = table([*columns, Column("Module", names, left=True)])
    if report.imports_left_out:
        rows.append(dim(f"{report.imports_left_out:,} more; --select kind=import lists them."))
    return ["", bold("Imports"), heading, *rows]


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


def render_operators(report: OperatorReport, width: int | None) -> list[str]:
    rows = report.rows
    if not rows:
        return ["No spans were recorded."]
    columns = filled(*_call_columns(rows))
    if width is None or any(row.raised for row in rows):
        columns += filled(Column("Raised", [count(row.raised) for row in rows]))
    room = room_after(columns, width)
    names = [fit(r.name if r.kind == "op" else f"[{r.kind}] {r.name}", width) for r in rows]
    # A name with no room beside its numbers goes on a line above them.
    beside = [name if room is None or cell_len(name) <= room else "" for name in names]
    heading, cells = table([Column("Name", beside, left=True), *columns])
    basis = "device" if report.ranked_by == "device" else "total"
    lines = [bold(f"Operators and other spans, by {basis} time"), heading]
    for name, shown, text in zip(names, beside, cells, strict=True):
        lines += [text] if shown == name else [name, text]
    return lines + _explain_marks(rows, width)


def _render_threads(report: ThreadReport, width: int | None) -> list[str]:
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
            for state, title in _GPU_STATES.items()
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


def explain_estimates(rows: Sequence[Calls | ModuleRow], width: int | None) -> list[str]:
    if not any(row.estimated_calls or row.estimated_calls_range for row in rows):
        return []
    return ["", *map(dim, paragraph(ESTIMATES_NOTE, width))]


def _explain_marks(rows: Sequence[Calls], width: int | None) -> list[str]:
    untimed = {
        "inferred (end not seen)": sum(row.inferred or 0 for row in rows),
        "open (still running)": sum(row.open or 0 for row in rows),
    }
    found = ", ".join(f"{number:,} {what}" for what, number in untimed.items() if number)
    return list(map(dim, paragraph(f"* Counted but not timed: {found}.", width))) if found else []


def _call_columns(rows: Sequence[LineRow | OperatorRow]) -> list[Column]:
    marks = ["*" if row.inferred or row.open else "" for row in rows]
    calls = [mark + count(row.calls or None) for row, mark in zip(rows, marks, strict=True)]
    return [
        Column("Calls", calls),
        Column("Est. calls", [estimate(r.estimated_calls, r.estimated_calls_range) for r in rows]),
        Column("Total", [duration(row.total_ns) for row in rows]),
        Column("Self", [duration(row.self_ns) for row in rows]),
        Column("p50", [duration(row.p50_ns) for row in rows]),
        Column("p99", [duration(row.p99_ns) for row in rows]),
        Column("Device", [duration(row.device_ns) for row in rows]),
    ]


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


def _share(row: ThreadRow, state: str) -> str:
    return percent(row.states_ns[state] / row.sampled_ns) if state in row.states_ns else MISSING


def _idle_share(row: ThreadRow) -> str:
    return percent(row.idle_ns / row.sampled_ns) if row.idle_ns else MISSING


def _delay(nanoseconds: int | None) -> str:
    return "unavailable" if nanoseconds is None else duration(nanoseconds)
