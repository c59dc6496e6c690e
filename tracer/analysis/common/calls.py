"""Counts, times and percentiles of spans, under any grouping."""

from typing import Any

from tracer.analysis.common.estimate import Estimate, figures_of
from tracer.analysis.common.estimator import Estimator
from tracer.analysis.common.results import Calls, Summary
from tracer.analysis.common.scratch import Scratch
from tracer.store.reader import Reader

HAS_DURATION = "status IN ('ok', 'raised')"
# Percentiles come from a histogram, to bound memory. Its buckets are 0.5% wide.
_BUCKETS_PER_E_FOLD = 200


def measure_calls(
    reader: Reader, summary: Summary, spans: str, in_total: str = "is_call"
) -> dict[Any, Calls]:
    """`spans` selects span columns and two more: `key` to group by, and `is_call`.

    A span that is not a call adds only its self time, unless the SQL `in_total` holds for it.
    """
    rows = reader.rows(
        f"""
        WITH histogram AS (
            SELECT key, status, is_call, {in_total} AS in_total,
                   floor(ln(greatest(end_ns - start_ns, 1)) * {_BUCKETS_PER_E_FOLD})::INTEGER
                       AS bucket,
                   count(*) AS spans, sum(end_ns - start_ns) AS total_ns, sum(self_ns) AS self_ns
            FROM ({spans}) GROUP BY ALL
        ), ranked AS (
            SELECT *, is_call AND {HAS_DURATION} AS timed,
                   sum(spans) FILTER (timed) OVER (PARTITION BY key ORDER BY bucket)
                       / sum(spans) FILTER (timed) OVER (PARTITION BY key) AS reached
            FROM histogram
        )
        SELECT key,
               coalesce(sum(spans) FILTER (is_call), 0),
               sum(total_ns) FILTER (in_total AND {HAS_DURATION}),
               sum(self_ns) FILTER ({HAS_DURATION}),
               min(total_ns // spans) FILTER (timed AND reached >= 0.5),
               min(total_ns // spans) FILTER (timed AND reached >= 0.99),
               coalesce(sum(spans) FILTER (is_call AND status = 'raised'), 0),
               coalesce(sum(spans) FILTER (is_call AND status = 'inferred'), 0),
               coalesce(sum(spans) FILTER (is_call AND status = 'open'), 0)
        FROM ranked GROUP BY key
        """
    )
    estimates = estimate_calls(reader, summary, f"FROM ({spans}) WHERE is_call")
    measured = {}
    for key, calls, *figures in rows:
        best, bounds = figures_of(estimates.get(key), calls)
        measured[key] = Calls(calls, best, *figures)
        measured[key].estimated_calls_range = bounds
    return measured


def estimate_calls(reader: Reader, summary: Summary, spans: str) -> dict[Any, Estimate]:
    """Estimate all calls from `spans`, which selects span columns and a `key` to group by."""
    if all(process.call_scale == process.always_scale == 1 for process in summary.processes):
        return {}
    with Scratch(reader) as scratch:
        rows = reader.rows(Estimator(scratch, summary).by_key(spans))
    return {key: Estimate(*fields) for key, fields in rows if fields}
