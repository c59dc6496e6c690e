"""Sampled time by Python function, those of libraries included."""

from tracer.analysis.common.idle import judged_samples
from tracer.analysis.common.results import FunctionReport, FunctionRow
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.summary import summarize
from tracer.analysis.frameworks.wrappers import is_wrapper
from tracer.store.reader import Reader

# A function that spends this much of its time in one other function only passes the call on.
_PASSED_ON_SHARE = 0.98


def report_functions(reader: Reader, limit: int | None) -> FunctionReport:
    """Where `limit` is too small for all, libraries' functions that pass a call on go first."""
    with Scratch(reader) as scratch:
        samples = judged_samples(scratch)
        times = scratch.table(
            f"""SELECT recording, stack_id, idle, sum(weight_ns) AS ns FROM {samples}
                WHERE stack_id NOT NULL AND state NOT NULL AND weight_ns > 0 GROUP BY ALL"""
        )
        ((whole_ns, idle_ns),) = reader.rows(
            f"SELECT sum(ns) FILTER (NOT idle), sum(ns) FILTER (idle) FROM {times}"
        )
        found = reader.rows(
            f"""
            WITH calls AS (
                SELECT recording, stack_id, ns, depth, file, function, "user",
                       lag(hash(file, function)) OVER (PARTITION BY recording, stack_id
                                                       ORDER BY depth) AS callee
                FROM (SELECT recording, stack_id, ns, unnest(frame_ids) AS frame_id,
                             generate_subscripts(frame_ids, 1) AS depth
                      FROM stacks JOIN {times} USING (recording, stack_id) WHERE NOT idle)
                JOIN frames USING (recording, frame_id) WHERE file NOT NULL AND function NOT NULL
            ), once AS (
                -- A function that calls itself is on a stack twice, and counts once.
                SELECT file, function, bool_or("user") AS own, any_value(ns) AS ns,
                       min(depth) = 1 AS innermost, arg_min_null(callee, depth) AS callee
                FROM calls GROUP BY recording, stack_id, file, function
            ), by_callee AS (
                SELECT file, function, innermost, callee, bool_or(own) AS own, sum(ns) AS ns
                FROM once GROUP BY ALL
            )
            SELECT function, file, bool_or(own), sum(ns) AS total_ns,
                   coalesce(sum(ns) FILTER (innermost), 0) AS self_ns,
                   coalesce(max(ns) FILTER (NOT innermost), 0)
            FROM by_callee GROUP BY file, function
            ORDER BY total_ns DESC, self_ns DESC, file, function
            """
        )
    rows, passes_on = [], []
    for function, file, user, sampled_ns, self_ns, callee_ns in found:
        rows.append(
            FunctionRow(function, file, bool(user), sampled_ns / whole_ns, sampled_ns, self_ns)
        )
        below_ns = sampled_ns - self_ns if is_wrapper(function) else callee_ns
        passes_on.append(not user and below_ns >= _PASSED_ON_SHARE * sampled_ns)
    kept = sorted(sorted(range(len(rows)), key=passes_on.__getitem__)[:limit])
    shown = [rows[index] for index in kept]
    return FunctionReport(summarize(reader), shown, len(rows) - len(shown), idle_ns or 0)
