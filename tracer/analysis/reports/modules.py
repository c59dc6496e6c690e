"""Time by module, or by class of module. Their figures include those of the modules inside."""

from tracer.analysis.common.calls import HAS_DURATION
from tracer.analysis.common.estimate import Estimate, figures_of
from tracer.analysis.common.estimator import SCALED_BY, SUMMED, Estimator
from tracer.analysis.common.line_work import is_call
from tracer.analysis.common.results import Summary
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.stage_times import find_stage_times
from tracer.analysis.common.summary import summarize
from tracer.analysis.reports.lines import ENOUGH_SAMPLES
from tracer.analysis.reports.results.modules import ModuleReport, ModuleRow
from tracer.analysis.selection.criteria import NOT_FORWARD
from tracer.model.kinds import LINE_CALL_KINDS
from tracer.store.reader import Reader

# Each stack's modules. One that calls itself is on a stack twice.
_INSIDE = """
    SELECT recording, stack_id, module_classes[1] AS model, unnest(module_paths) AS path,
           unnest(module_classes) AS class,
           generate_subscripts(module_classes, 1) = len(module_classes) AS innermost
    FROM stacks
"""
_KEYS = {"module": "path, class, model", "class": "NULL AS path, class, NULL AS model"}


def report_modules(reader: Reader, limit: int | None) -> ModuleReport:
    return _report(reader, "module", limit)


def report_classes(reader: Reader, limit: int | None) -> ModuleReport:
    """A module inside another of its class adds nothing to the time of the class."""
    report = _report(reader, "class", limit)
    counts = dict(
        reader.rows(f"SELECT class, count(DISTINCT (model, path)) FROM ({_INSIDE}) GROUP BY class")
    )
    for row in report.rows:
        row.modules = counts[row.module_class]
    return report


def _report(reader: Reader, by: str, limit: int | None) -> ModuleReport:
    summary = summarize(reader)
    with Scratch(reader) as scratch:
        return _rank(reader, summary, _sum_by_stack(scratch, summary), by, limit)


def _rank(
    reader: Reader, summary: Summary, by_stack: str, by: str, limit: int | None
) -> ModuleReport:
    rows = [
        _row(*row)
        for row in reader.rows(
            f"""
            WITH inside AS (
                SELECT recording, stack_id, {_KEYS[by]}, bool_or(innermost) AS innermost
                FROM ({_INSIDE}) GROUP BY ALL
            )
            SELECT path, class, model, coalesce(sum(calls), 0), {SUMMED},
                   sum(forward_ns), sum(forward_ns) FILTER (innermost), sum(backward_ns),
                   coalesce(sum(sampled_ns), 0)
            FROM inside JOIN {by_stack} USING (recording, stack_id) GROUP BY path, class, model
            ORDER BY class
            """
        )
    ]
    ((samples, sampled_ns, traced_ns, unlinked_ns),) = reader.rows(
        f"""SELECT sum(samples) FILTER (len(module_classes) > 0),
                  sum(sampled_ns) FILTER (len(module_classes) > 0),
                  sum(coalesce(forward_ns, 0) + coalesce(backward_ns, 0))
                      FILTER (len(module_classes) > 0),
                  sum(backward_ns) FILTER (stack_id IS NULL)
           FROM {by_stack} LEFT JOIN stacks USING (recording, stack_id)"""
    )
    by_samples = (samples or 0) >= ENOUGH_SAMPLES or not traced_ns
    whole_ns = sampled_ns if by_samples else traced_ns
    for row in rows:
        time_ns = row.sampled_ns if by_samples else (row.forward_ns or 0) + (row.backward_ns or 0)
        row.share = time_ns / whole_ns if whole_ns else None
    rows.sort(key=lambda row: (-(row.share or 0), -(row.forward_ns or 0), row.module or ""))
    shown = rows[:limit]
    ranked_by = "samples" if by_samples else "spans"
    return ModuleReport(summary, shown, len(rows) - len(shown), ranked_by, unlinked_ns or 0, by=by)


def _row(
    path: str | None, name: str, model: str | None, calls: int, summed: list[float], *times: int
) -> ModuleRow:
    best, bounds = figures_of(Estimate(*summed) if summed else None, calls)
    forward_ns, self_ns, backward_ns, sampled_ns = times
    row = ModuleRow(path, name, model, calls, best, forward_ns, self_ns, backward_ns, sampled_ns)
    row.estimated_calls_range = bounds
    return row


def _sum_by_stack(scratch: Scratch, summary: Summary) -> str:
    times = find_stage_times(scratch)
    estimator = Estimator(scratch, summary)
    reader = scratch.reader
    is_counted = f"kind IN {LINE_CALL_KINDS} AND first_on_stack"
    forward = f"""
        SELECT recording, pid, tid, start_ns, stack_id, {SCALED_BY} AS scaled_by,
               {is_call(reader)} AS is_call,
               if({HAS_DURATION} AND first_on_stack, end_ns - start_ns, NULL) AS ns
        FROM ({times.nested_spans(scratch)})
        WHERE ({reader.is_picked_by_name} OR {is_counted}) AND stage NOT IN {NOT_FORWARD}"""
    counted = scratch.table(
        f"""SELECT stack_id AS key, recording, pid, scaled_by, unit,
                   count(*) FILTER (is_call) AS calls, sum(ns) AS forward_ns
            FROM ({estimator.placed(forward)}) GROUP BY ALL"""
    )
    return scratch.table(
        f"""
        SELECT recording, key AS stack_id, calls, forward_ns FROM {counted}
        UNION ALL BY NAME
        SELECT * RENAME (key AS stack_id) FROM ({estimator.estimates(f"FROM {counted}")})
        UNION ALL BY NAME
        SELECT recording, stack_id, ns AS backward_ns FROM ({times.backward_by_forward_stack})
        UNION ALL BY NAME
        SELECT recording, stack_id, count(*) AS samples, sum(weight_ns) AS sampled_ns
        FROM samples ANTI JOIN (FROM {times.marked} WHERE stage IN {NOT_FORWARD})
             USING (recording, stack_id)
        WHERE weight_ns > 0 AND state IS DISTINCT FROM 'queue' GROUP BY ALL
        """
    )
