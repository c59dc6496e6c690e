"""Counts, times and percentiles of spans, under any grouping."""

from typing import Any

from tracer.analysis.common.results import Calls, Summary
from tracer.analysis.common.span_facts import HOST_TIME_KINDS
from tracer.store.reader import Reader

HAS_DURATION = "status IN ('ok', 'raised')"
# These probes stay in between windows, so what was seen is all there was.
ALWAYS_TRACED = ("gc", "import", "error", "compile", "pass")
# What a line spends its time in. Compiling is counted apart.
LINE_CALL_KINDS = ("op", "native", "kernel", "backward", "packed", "pass", *HOST_TIME_KINDS)
# Goes with the parameters from `scales_of`.
SCALES = """SELECT unnest($recordings::INTEGER[]) AS recording, unnest($pids::BIGINT[]) AS pid,
                   unnest($scales::DOUBLE[]) AS scale"""
# Percentiles come from a histogram, to bound memory. Its buckets are 0.5% wide.
_BUCKETS_PER_E_FOLD = 200


def stays_in(kind: str, name: str) -> bool:
    """Whether such spans are traced between windows too, and so must not be scaled up."""
    # Of the collectives, only NCCL's are frequent enough to be traced in windows.
    return kind in ALWAYS_TRACED or (kind == "collective" and not name.startswith("nccl"))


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
                   floor(ln(greatest(end_ns - start_ns, 1)) * {_BUCKETS_PER_E_FOLD})::INTEGER
                       AS bucket,
                   count(*) AS spans, sum(end_ns - start_ns) AS total_ns, sum(self_ns) AS self_ns
            FROM ({spans}) GROUP BY ALL
        ), ranked AS (
            SELECT *, is_call AND {HAS_DURATION} AS timed,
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
    scales = {(p.recording, p.pid): p.call_scale for p in summary.processes}
    return {
        "recordings": [recording for recording, _ in scales],
        "pids": [pid for _, pid in scales],
        "scales": list(scales.values()),
    }
