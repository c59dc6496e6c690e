"""Adds device time to the reports by line, operator, module, class and step.

Each is the sum of the kernels, copies and memsets that were launched there. Only a step's is the
time for which a device was busy, in which streams that overlap count once.
"""

from collections.abc import Callable
from typing import Any

from tracer.analysis.common.scratch import Scratch
from tracer.analysis.device.results import HOW_TO_GET_IT
from tracer.analysis.device.work import RAN, SITES, Work, has_device_time
from tracer.analysis.reports.results import Report
from tracer.analysis.steps.table import job_steps
from tracer.model.errors import TracerError
from tracer.model.units import share_text
from tracer.store.reader import Reader

_Times = dict[tuple[Any, ...], int]


def add_device_time(reader: Reader, report: Report) -> None:
    """Fill in `device_ns` of each row, if the report has it and the recording can tell."""
    if not has_device_time(reader) or report.by not in _COLUMNS:
        return
    times_of, key_of = _COLUMNS[report.by]
    with Scratch(reader) as scratch:
        work = Work(scratch)
        times: _Times = {tuple(key): ns for *key, ns in reader.rows(times_of(work))}
        rows: list[Any] = report.rows
        for row in rows:
            row.device_ns = times.get(key_of(row))
        if report.by != "step":
            report.summary.notes += _unplaced_note(work)


def keep_busiest(reader: Reader, report: Any, limit: int | None) -> None:
    """Sort a report that has all of its rows by their device time, and keep the first."""
    if report.by not in _COLUMNS:
        raise TracerError(
            f"The report by {report.by} cannot be sorted by device time.",
            f"Those that can are by {', '.join(_COLUMNS)} and kernel.",
        )
    if not has_device_time(reader):
        raise TracerError("There is no device time to sort by.", HOW_TO_GET_IT)
    rows = sorted(report.rows, key=lambda row: -(row.device_ns or 0))
    report.rows, report.rows_left_out = rows[:limit], len(rows) - len(rows[:limit])
    report.ranked_by = "device"
    if report.by in ("line", "module", "class"):
        ((whole_ns,),) = reader.rows(
            f"SELECT sum(end_ns - start_ns) FROM device_activity WHERE {RAN}"
        )
        for row in report.rows:
            row.share = (row.device_ns or 0) / whole_ns if whole_ns else None


def _unplaced_note(work: Work) -> list[str]:
    ((whole_ns, unplaced_ns),) = work.reader.rows(
        f"SELECT sum(ns), sum(ns) FILTER (launch_id IS NULL) FROM {work.placed}"
    )
    if not unplaced_ns or unplaced_ns < 0.005 * whole_ns:
        return []
    return [
        f"The launches of {share_text(unplaced_ns, whole_ns)} of the device time were not traced, "
        "so it is in no row here. --by kernel and --by device have all of it."
    ]


def _by_line(work: Work) -> str:
    return f"""SELECT file, line, sum(ns) FROM {work.placed} LEFT JOIN {SITES}
               USING (recording, stack_id) WHERE launch_id NOT NULL GROUP BY ALL"""


def _by_operator(work: Work) -> str:
    return f"""
        SELECT kind, name, sum(ns)
        FROM (SELECT DISTINCT recording, around.tid, launch_ns, around.kind, name
              FROM {work.around} AS around JOIN spans USING (recording, id))
        JOIN {work.by_launch} USING (recording, tid, launch_ns) GROUP BY ALL"""


def _by_module(work: Work, keys: str = "path, class, model") -> str:
    return f"""
        SELECT {keys}, sum(ns) FROM (
            SELECT DISTINCT recording, stack_id, {keys} FROM (
                SELECT recording, stack_id, module_classes[1] AS model,
                       unnest(module_paths) AS path, unnest(module_classes) AS class FROM stacks))
        JOIN (SELECT recording, stack_id, sum(ns) AS ns FROM {work.placed} GROUP BY ALL)
        USING (recording, stack_id) GROUP BY ALL"""


def in_steps(reader: Reader, activity: str) -> str:
    """Select the activity that steps launched, with each one's `index` and `step_tid`."""
    steps = job_steps(reader)
    joins = [
        f"""SELECT runs.*, index, steps.tid AS step_tid
            FROM (SELECT *, coalesce(launch_ns, start_ns) AS at_ns FROM {activity}) AS runs
            ASOF JOIN (FROM {steps} WHERE {condition}) AS steps
            ON runs.recording = steps.recording AND runs.{owner} = steps.{owner}
               AND at_ns >= steps.start_ns
            WHERE at_ns < steps.end_ns"""
        for owner, condition in (("pid", "NOT by_thread"), ("tid", "by_thread"))
    ]
    return " UNION ALL ".join(joins)


def busy_by_step(work: Work) -> str:
    """Select (recording, step_tid, index, ns)."""
    return f"""
        SELECT recording, step_tid, index, sum(added_ns) AS ns FROM (
            SELECT *, greatest(end_ns - greatest(start_ns, max(end_ns) OVER (
                PARTITION BY recording, step_tid, index, device ORDER BY start_ns
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)), 0) AS added_ns
            FROM ({in_steps(work.reader, work.activity)})
        ) GROUP BY ALL"""


_COLUMNS: dict[str, tuple[Callable[[Work], str], Callable[[Any], tuple[Any, ...]]]] = {
    "line": (_by_line, lambda row: (row.file, row.line) if not row.stack_doubt else ()),
    "op": (_by_operator, lambda row: (row.kind, row.name)),
    "module": (_by_module, lambda row: (row.module, row.module_class, row.model)),
    "class": (lambda work: _by_module(work, "class"), lambda row: (row.module_class,)),
    "step": (busy_by_step, lambda row: (row.recording, row.tid, row.index)),
}
