"""Sums up NVML's readings, and the time that threads waited for room in a GPU's queue."""

from tracer.analysis.common.queue_waits import WAITED_FOR_QUEUE
from tracer.analysis.common.results import GpuSummary
from tracer.store.gpus import THROTTLE_REASONS
from tracer.store.reader import Reader


def summarize_gpus(reader: Reader) -> list[GpuSummary]:
    if not reader.count("gpus"):
        return []
    shares = (f"avg(contains(throttled, '{reason}')::INTEGER)" for reason in THROTTLE_REASONS)
    rows = reader.rows(
        f"""
        WITH readings AS (
            SELECT host, gpu, name, utilization, used_bytes, total_bytes, throttled, time_ns,
                   if(count(process_bytes) = count(*), sum(process_bytes), NULL) AS job_bytes,
                   list(rank) AS ranks
            FROM gpus WHERE gpu NOT NULL GROUP BY ALL
        )
        SELECT coalesce(host, ''), gpu, max(name), list_sort(list_distinct(flatten(list(ranks)))),
               count(*), avg(utilization) FILTER (utilization BETWEEN 0 AND 1), max(used_bytes),
               max(total_bytes), max(job_bytes), avg((throttled <> '')::INTEGER),
               {", ".join(shares)}
        FROM readings GROUP BY host, gpu ORDER BY host, gpu
        """
    )
    summaries = []
    for row in rows:
        summary = GpuSummary(*row[: -len(THROTTLE_REASONS)])
        by_reason = zip(THROTTLE_REASONS, row[-len(THROTTLE_REASONS) :], strict=True)
        summary.throttled_by = {reason: share for reason, share in by_reason if share}
        summaries.append(summary)
    return summaries


def queue_wait_ns(reader: Reader, by_spans: bool) -> int | None:
    """Summed over threads; None if there was none. Samples cover the time between windows too."""
    query = "SELECT sum(weight_ns) FROM samples WHERE state = 'queue'"
    if by_spans:
        query = f"SELECT sum(end_ns - start_ns) FROM spans WHERE {WAITED_FOR_QUEUE}"
    return reader.rows(query)[0][0] or None
