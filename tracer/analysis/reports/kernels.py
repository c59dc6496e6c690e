"""Kernels and the lines that launch them, in both directions.

Where the device's own records are there, they take the place of the launches.
"""

from collections import defaultdict
from dataclasses import replace
from fnmatch import fnmatchcase

from tracer.analysis.common.calls import HAS_DURATION, measure_calls
from tracer.analysis.common.places import WantedLine
from tracer.analysis.common.queue_waits import WAITED_FOR_QUEUE, spans_less_queue_waits
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.summary import summarize
from tracer.analysis.device.kernels import kernel_runs
from tracer.analysis.device.work import Work, has_device_time
from tracer.analysis.reports.results.kernels import KernelReport, KernelRow, Launches, LaunchingLine
from tracer.analysis.reports.transfers import list_copies, list_syncs
from tracer.store.attrs import attribute
from tracer.store.frames import place
from tracer.store.reader import Reader

_UNNAMED_FROM = f"'unnamed, from ' || {attribute('library')}"
_RAN_ON_DEVICE = f"""(kind = 'launch' AND {attribute("graph")} IS DISTINCT FROM 'captured'
    AND (recording::BIGINT << 32) + pid IN (
        SELECT (recording::BIGINT << 32) + pid FROM device_activity
        WHERE kind = 'kernel' AND pid NOT NULL))"""


def report_kernels(
    reader: Reader, limit: int | None, glob: str | None = None, at: WantedLine | None = None
) -> KernelReport:
    with Scratch(reader) as scratch:
        return _report(scratch, limit, glob, at)


def _report(
    scratch: Scratch, limit: int | None, glob: str | None, at: WantedLine | None
) -> KernelReport:
    reader, launches = scratch.reader, _find_launches(scratch)
    summary = summarize(reader)
    kernels = {
        key: KernelRow(kind=kind, name=name, short_name=short_name, captured=captured)
        for key, kind, name, short_name, captured in reader.rows(
            f"SELECT DISTINCT key, kind, name, short_name, captured FROM {launches}"
        )
        if glob is None or fnmatchcase(name, glob) or fnmatchcase(short_name, glob)
    }
    file = at and at.choose(
        row[0] for row in reader.rows(f"SELECT file FROM {launches} WHERE file NOT NULL")
    )
    reader.rows(
        f"""DELETE FROM {launches} WHERE NOT list_contains($keys::BIGINT[], key)
           OR $line::INTEGER NOT NULL AND (file = $file::VARCHAR AND line = $line) IS NOT TRUE""",
        keys=list(kernels),
        file=file,
        line=at and at.line,
    )
    measured = measure_calls(
        reader,
        summary,
        f"""SELECT spans.*, key, true AS is_call
           FROM {spans_less_queue_waits(scratch)} AS spans JOIN {launches} AS launches
           ON spans.recording = launches.recording AND spans.kind = launches.kind
              AND spans.name = launches.raw_name AND spans.attrs = launches.attrs
              AND coalesce(link_stack_id, spans.stack_id, 0) = launches.stack_id
              AND (link_stack_id NOT NULL) = is_linked AND spans.tid = launches.tid""",
    )
    found = {key: replace(kernels[key], lines=[], **vars(calls)) for key, calls in measured.items()}
    for key, runs, host_ns, device_ns in reader.rows(
        f"""SELECT key, sum(calls), sum(ns), sum(device_ns) FROM {launches}
            WHERE device_ns NOT NULL GROUP BY key"""
    ):
        row = found.setdefault(key, kernels[key])
        row.calls, row.device_ns = (row.calls or 0) + runs, device_ns
        row.total_ns = (row.total_ns or 0) + (host_ns or 0) or None
    kernels = found
    lines = _pair_up(reader, launches, kernels)
    rows = sorted(
        kernels.values(), key=lambda row: (-(row.device_ns or 0), -(row.calls or 0), row.short_name)
    )
    is_whole = glob is None and at is None
    return KernelReport(
        summary,
        rows[:limit],
        len(rows) - len(rows[:limit]),
        lines[:limit],
        len(lines) - len(lines[:limit]),
        list_syncs(reader, limit) if is_whole else [],
        list_copies(reader) if is_whole else [],
    )


def _find_launches(scratch: Scratch) -> str:
    """Make a table of launches. What ran in a backward pass is at its forward line."""
    runs = "SELECT NULL::BIGINT AS device_ns WHERE false"
    if has_device_time(scratch.reader):
        runs = f"FROM {scratch.table(kernel_runs(Work(scratch)))}"
    return scratch.table(
        f"""
        WITH alike AS (
            SELECT recording, tid, kind, name AS raw_name, attrs,
                   coalesce(link_stack_id, stack_id, 0) AS stack_id,
                   link_stack_id NOT NULL AS is_linked, count(*) AS calls,
                   sum(if({WAITED_FOR_QUEUE}, 0, end_ns - start_ns)) FILTER ({HAS_DURATION}) AS ns
            FROM spans WHERE kind IN ('launch', 'kernel') AND name NOT NULL AND NOT {_RAN_ON_DEVICE}
            GROUP BY ALL
        ), named AS (
            SELECT *, coalesce(if(raw_name = 'unnamed', {_UNNAMED_FROM}, NULL), raw_name) AS name,
                   coalesce({attribute("short_name")}, name) AS short_name,
                   ({attribute("graph")} = 'captured') IS TRUE AS captured
            FROM alike
        ), backward_threads AS (
            SELECT DISTINCT recording, tid, true AS runs_backward FROM spans WHERE kind = 'backward'
        ), placed AS (
            SELECT named.*, (is_linked AND runs_backward) IS TRUE AS backward, file, line, source
            FROM named LEFT JOIN backward_threads USING (recording, tid)
                 LEFT JOIN stacks USING (recording, stack_id)
                 LEFT JOIN frames ON frames.recording = named.recording AND frame_id = site_id
            UNION ALL BY NAME {runs}
        )
        SELECT *, dense_rank() OVER (ORDER BY kind, name, short_name, captured) AS key FROM placed
        """
    )


def _pair_up(reader: Reader, launches: str, kernels: dict[int, KernelRow]) -> list[LaunchingLine]:
    """Gives each kernel its lines, and returns each line with its kernels."""
    by_line: dict[tuple[str | None, str | None], list[Launches]] = defaultdict(list)
    for key, file, line, backward, source, *figures in reader.rows(
        f"""SELECT key, file, line, backward, max(source), sum(calls) AS calls, sum(ns),
                  sum(device_ns) AS device_ns
           FROM {launches} GROUP BY key, file, line, backward
           ORDER BY device_ns DESC, calls DESC, file, line, key"""
    ):
        if kernel := kernels.get(key):
            where, source = file and place(file, line), source and source.strip()
            pair = Launches(kernel.short_name, kernel.captured, where, source, backward, *figures)
            kernel.lines.append(pair)
            by_line[where, source].append(pair)
    lines = [
        LaunchingLine(
            *line,
            sum(pair.calls for pair in pairs),
            pairs,
            sum(pair.device_ns or 0 for pair in pairs) or None,
        )
        for line, pairs in by_line.items()
    ]
    return sorted(lines, key=lambda line: (-(line.device_ns or 0), -line.calls))
