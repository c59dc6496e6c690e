"""Counts, times and percentiles of spans, under any grouping."""

from typing import Any

from tracer.analysis.common.results import Calls, Summary
from tracer.model import kinds
from tracer.model.kinds import ALWAYS, Trait
from tracer.store import format_1
from tracer.store.reader import Reader

HAS_DURATION = "status IN ('ok', 'raised')"
IS_WINDOWED = f"(coalesce(tier, {format_1.TIER}) <> '{ALWAYS}')"
# Which coverage a span's count is scaled by, as a small integer. Select it as `scaled_by`.
SCALED_BY = f"""
    CASE WHEN kind IN {kinds.having(Trait.ONCE)} THEN 0
         WHEN {IS_WINDOWED} THEN 1 ELSE 2 END::TINYINT"""
# A row for each process. It goes with the parameters from `scales_of`.
SCALES = """SELECT unnest($recordings::INTEGER[]) AS recording, unnest($pids::BIGINT[]) AS pid,
                   unnest($scales::DOUBLE[]) AS windowed_scale,
                   unnest($always_scales::DOUBLE[]) AS always_scale"""
# How many calls a span stands for, from `scaled_by` and `SCALES`. Null if that is unknown.
SCALE = "(CASE scaled_by WHEN 0 THEN 1 WHEN 1 THEN windowed_scale ELSE always_scale END)"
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
            SELECT key, recording, pid, status, is_call, {in_total} AS in_total,
                   {SCALED_BY} AS scaled_by,
                   floor(ln(greatest(end_ns - start_ns, 1)) * {_BUCKETS_PER_E_FOLD})::INTEGER
                       AS bucket,
                   count(*) AS spans, sum(end_ns - start_ns) AS total_ns, sum(self_ns) AS self_ns
            FROM ({spans}) GROUP BY ALL
        ), ranked AS (
            SELECT *, is_call AND {HAS_DURATION} AS timed, {SCALE} AS scale,
                   sum(spans) FILTER (timed) OVER (PARTITION BY key ORDER BY bucket)
                       / sum(spans) FILTER (timed) OVER (PARTITION BY key) AS reached
            FROM histogram LEFT JOIN ({SCALES}) USING (recording, pid)
        )
        SELECT key,
               coalesce(sum(spans) FILTER (is_call), 0),
               CASE WHEN bool_and(scale IS NOT NULL) AND max(scale) > 1
                    THEN round(sum(spans * scale) FILTER (is_call))::HUGEINT END,
               sum(total_ns) FILTER (in_total AND {HAS_DURATION}),
               sum(self_ns) FILTER ({HAS_DURATION}),
               min(total_ns // spans) FILTER (timed AND reached >= 0.5),
               min(total_ns // spans) FILTER (timed AND reached >= 0.99),
               coalesce(sum(spans) FILTER (is_call AND status = 'raised'), 0),
               coalesce(sum(spans) FILTER (is_call AND status = 'inferred'), 0),
               coalesce(sum(spans) FILTER (is_call AND status = 'open'), 0)
        FROM ranked GROUP BY key
        """,
        **scales_of(summary),
    )
    return {key: Calls(*figures) for key, *figures in rows}


def scales_of(summary: Summary) -> dict[str, list[Any]]:
    """The parameters of `SCALES`."""
    processes = {(p.recording, p.pid): p for p in summary.processes}.values()
    return {
        "recordings": [process.recording for process in processes],
        "pids": [process.pid for process in processes],
        "scales": [process.call_scale for process in processes],
        "always_scales": [process.always_scale for process in processes],
    }
