"""The `steps` table as analyses want it."""

from tracer.store.reader import Reader
from tracer.store.schema import STEP_IS_RANGE

_MIN_UNSLOWED, _MIN_UNSLOWED_SHARE = 3, 0.2

_WITHOUT_LOST_SPANS = """
    SELECT steps.* REPLACE (traced AND (gaps.start_ns < steps.end_ns) IS NOT true AS traced)
    FROM steps ASOF LEFT JOIN (FROM spans WHERE kind = 'gap') AS gaps
    ON steps.recording = gaps.recording AND steps.pid = gaps.pid AND steps.start_ns < gaps.end_ns
"""
_NONE = """(SELECT *, end_ns AS ns, false AS is_main, false AS counts, false AS by_thread
            FROM steps)"""


def job_steps(reader: Reader, *, check_gaps: bool = False) -> str:
    """Return a subquery of all steps, with four more columns.

    - `ns`: the duration.
    - `is_main`: its marker is the one that has most of the time. A loop that sets a model up has
      another.
    - `counts`: it is a main step, and belongs in statistics. Those that our probes slowed do not,
      unless nearly all were.
    - `by_thread`: the steps of its process belong to single threads, as requests do. Otherwise all
      threads of the process work on the same step.

    With `check_gaps`, which reads the spans, a step that has a gap in it is not `traced`.
    """
    if not reader.segments["steps"]:
        return _NONE
    is_whole = not check_gaps and all(recording.is_whole for recording in reader.stored)
    # A window over all steps, or a stored `timed`, would hold them all in memory.
    return f"""(
        WITH timed AS {"NOT MATERIALIZED" if is_whole else ""} (
            SELECT *, end_ns - start_ns AS ns, if(marker_place IS NULL, '', marker) AS series
            FROM ({"FROM steps" if is_whole else _WITHOUT_LOST_SPANS})
            WHERE end_ns > start_ns AND index NOT NULL
        ), own AS (
            SELECT recording AS own_recording, pid AS own_pid, series AS own_series,
                   bool_or({STEP_IS_RANGE}) IS true OR min(tid) <> max(tid) AS by_thread,
                   sum(sum(ns)) OVER alike AS series_ns,
                   sum(count(*) FILTER (NOT slowed)) OVER alike >= greatest(
                       {_MIN_UNSLOWED}, {_MIN_UNSLOWED_SHARE} * sum(count(*)) OVER alike) AS enough
            FROM timed GROUP BY recording, pid, series WINDOW alike AS (PARTITION BY series)
        )
        SELECT timed.* EXCLUDE (series), is_main,
               coalesce(NOT (enough AND slowed), false) AND is_main AS counts, by_thread
        FROM timed JOIN (
            SELECT *, dense_rank() OVER (ORDER BY series_ns DESC, own_series) = 1
                      AND own_series NOT NULL AS is_main
            FROM own
        ) ON recording = own_recording AND pid IS NOT DISTINCT FROM own_pid
             AND series IS NOT DISTINCT FROM own_series
    )"""


def in_steps(rows: str, steps: str, time: str, *, keep_others: bool = False) -> str:
    """Select `rows` that lie in a step of their own thread, with its `index`, `step_ns` and
    `step_counts`. With `keep_others` the rest are selected too, and have nulls there.

    `time` is the column by which a row is placed. Where a thread's steps overlap, as those of
    coroutines do, a row goes to the latest that has begun.
    """
    inside = f"rows.{time} < steps.end_ns"
    return f"""
        SELECT rows.*, if({inside}, steps.index, NULL) AS index,
               if({inside}, steps.ns, NULL) AS step_ns,
               if({inside}, steps.counts, NULL) AS step_counts
        FROM ({rows}) AS rows ASOF {"LEFT" if keep_others else ""} JOIN ({steps}) AS steps
        ON rows.recording = steps.recording AND rows.tid = steps.tid
           AND rows.{time} >= steps.start_ns
        WHERE {keep_others} OR {inside}
    """
