"""The `steps` table as analyses want it."""

from tracer.store.reader import Reader

_MIN_UNSLOWED, _MIN_UNSLOWED_SHARE = 3, 0.2

_WITHOUT_LOST_SPANS = """
    SELECT steps.* REPLACE (traced AND (gaps.start_ns < steps.end_ns) IS NOT true AS traced)
    FROM steps ASOF LEFT JOIN (FROM spans WHERE kind = 'gap') AS gaps
    ON steps.recording = gaps.recording AND steps.pid = gaps.pid AND steps.start_ns < gaps.end_ns
"""


def job_steps(reader: Reader) -> str:
    """Return a subquery of all steps, with three more columns.

    - `ns`: the duration.
    - `is_main`: its marker is the one that has most of the time. A loop that sets a model up has
      another.
    - `counts`: it is a main step, and belongs in statistics. Those that our probes slowed do not,
      unless nearly all were.
    """
    is_whole = all(recording.is_whole for recording in reader.stored)
    return f"""(
        WITH timed AS (
            SELECT *, end_ns - start_ns AS ns, if(marker_place IS NULL, '', marker) AS series
            FROM ({"FROM steps" if is_whole else _WITHOUT_LOST_SPANS})
            WHERE end_ns > start_ns AND index NOT NULL
        ), main AS (
            SELECT series, count(*) FILTER (NOT slowed)
                           >= greatest({_MIN_UNSLOWED}, {_MIN_UNSLOWED_SHARE} * count(*)) AS enough
            FROM timed GROUP BY series ORDER BY sum(ns) DESC, series LIMIT 1
        )
        SELECT timed.* EXCLUDE (series), enough NOT NULL AS is_main,
               coalesce(NOT (enough AND slowed), false) AND is_main AS counts
        FROM timed LEFT JOIN main USING (series)
    )"""


def in_steps(rows: str, steps: str, time: str) -> str:
    """Select `rows` that lie in a step of their own thread, with its `index` and `step_ns`.

    `time` is the column by which a row is placed. Where a thread's steps overlap, as those of
    coroutines do, a row goes to the latest that has begun.
    """
    return f"""
        SELECT rows.*, steps.index, steps.ns AS step_ns FROM ({rows}) AS rows
        ASOF JOIN ({steps}) AS steps
        ON rows.recording = steps.recording AND rows.tid = steps.tid
           AND rows.{time} >= steps.start_ns
        WHERE rows.{time} < steps.end_ns
    """
