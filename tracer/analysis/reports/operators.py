"""Time by operator, and by every other kind of span."""

from tracer.analysis.common.calls import HAS_DURATION, measure_calls
from tracer.analysis.common.queue_waits import spans_less_queue_waits
from tracer.analysis.common.results import Summary
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.summary import summarize
from tracer.analysis.reports.results.operators import OperatorReport, OperatorRow
from tracer.store.reader import Reader

IMPORTS_LISTED = 5


def report_operators(reader: Reader, limit: int | None) -> OperatorReport:
    summary = summarize(reader)
    with Scratch(reader) as scratch:
        # A tuple as the key would take twice the time.
        names = scratch.table(
            """SELECT row_number() OVER () AS key, *
               FROM (SELECT DISTINCT kind, name FROM spans WHERE kind <> 'gap')"""
        )
        spans = spans_less_queue_waits(scratch)
        calls = f"SELECT *, true AS is_call FROM {spans} JOIN {names} USING (kind, name)"
        measured = measure_calls(reader, summary, calls)
        recursive_ns = _time_inside_itself(reader, spans, names)
        named = reader.rows(f"SELECT key, kind, name FROM {names} WHERE name NOT NULL")
    rows = []
    for key, kind, name in named:
        row = OperatorRow(kind=kind, name=name, **vars(measured[key]))
        if row.total_ns is not None:
            row.total_ns -= recursive_ns.get(key, 0)
        rows.append(row)
    return _ranked(summary, rows, limit)


def report_operator_totals(reader: Reader, limit: int | None) -> OperatorReport:
    """From the manifests alone: instant, but only calls and total time, recursion included."""
    rows: dict[tuple[str, str], OperatorRow] = {}
    for recording in reader.recordings:
        for total in recording.manifest.totals:
            if total.kind != "gap":
                key = total.kind, total.name
                row = rows.setdefault(key, OperatorRow(kind=total.kind, name=total.name))
                row.calls = (row.calls or 0) + total.count
                row.total_ns = (row.total_ns or 0) + total.duration_ns
    return _ranked(summarize(reader), list(rows.values()), limit)


def _ranked(summary: Summary, rows: list[OperatorRow], limit: int | None) -> OperatorReport:
    rows.sort(key=lambda row: (-(row.total_ns or 0), -(row.calls or 0), row.name, row.kind))
    # Unless there is nothing else, imports have a list of their own: they come by the thousand.
    others = [row for row in rows if row.kind != "import"] or rows
    imports = [row for row in rows if row.kind == "import" and others is not rows]
    report = OperatorReport(summary, others[:limit], len(others) - len(others[:limit]))
    report.imports = imports[: limit and min(limit, IMPORTS_LISTED)]
    report.imports_left_out = len(imports) - len(report.imports)
    return report


def _time_inside_itself(reader: Reader, spans: str, names: str) -> dict[int, int]:
    """By key, the time of spans inside a span of the same name, which a plain sum counts twice."""
    rows = reader.rows(
        f"""
        WITH timed AS NOT MATERIALIZED (
            SELECT * FROM {spans} JOIN {names} USING (kind, name) WHERE {HAS_DURATION}
        ), suspects AS (
            -- Sorting is expensive, and most names never lie deeper than a namesake with children.
            SELECT key FROM timed GROUP BY key
            HAVING min(depth) FILTER (self_ns < end_ns - start_ns) < max(depth)
        )
        SELECT key, sum(end_ns - start_ns) FROM (
            SELECT key, start_ns, end_ns FROM timed SEMI JOIN suspects USING (key)
            QUALIFY true_end_ns <= max(true_end_ns) OVER (
                PARTITION BY key, recording, tid ORDER BY start_ns, depth
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            )
        ) GROUP BY key
        """
    )
    return dict(rows)
