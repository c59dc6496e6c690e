"""Takes the time that launches waited for a full queue out of the calls around them.

It is the time of kernels that were launched long before, so it is no cost of the waiting line.
"""

from tracer.analysis.common.scratch import Scratch

WAITED_FOR_QUEUE = """(kind IN ('launch', 'memcpy') AND contains(attrs, '"waits_for": "queue"'))"""


def spans_less_queue_waits(scratch: Scratch) -> str:
    """SQL for the spans, each of which ends earlier by the waits that it holds.

    Its true end is in `true_end_ns`.
    """
    every = scratch.reader.unpicked("spans")
    if not scratch.reader.rows(f"SELECT 1 FROM {every} WHERE {WAITED_FOR_QUEUE} LIMIT 1"):
        return "(SELECT *, end_ns AS true_end_ns FROM spans)"
    waited = scratch.table(
        f"""SELECT recording, tid, end_ns AS until_ns,
                   (sum(end_ns - start_ns) OVER thread)::BIGINT AS ns
            FROM {every} WHERE {WAITED_FOR_QUEUE}
            WINDOW thread AS (PARTITION BY recording, tid ORDER BY end_ns)"""
    )
    joins = " ".join(
        f"""ASOF LEFT JOIN {waited} AS by_{edge} ON own.recording = by_{edge}.recording
            AND own.tid = by_{edge}.tid AND own.{edge}_ns >= by_{edge}.until_ns"""
        for edge in ("start", "end")
    )
    # Those joins sort, so they get only the spans that last as long as a wait of their thread.
    holding = scratch.table(
        f"""
        SELECT own.recording, id, coalesce(by_end.ns, 0) - coalesce(by_start.ns, 0) AS held_ns
        FROM (
            SELECT recording, tid, id, start_ns, end_ns FROM spans JOIN (
                SELECT recording, tid, min(end_ns - start_ns) AS shortest_ns
                FROM {every} WHERE {WAITED_FOR_QUEUE} GROUP BY ALL
            ) USING (recording, tid) WHERE end_ns - start_ns >= shortest_ns
        ) AS own {joins} WHERE held_ns > 0"""
    )
    scratch.drop(waited)
    return f"""(
        SELECT spans.* REPLACE (greatest(start_ns, end_ns - coalesce(held_ns, 0)) AS end_ns,
                                if({WAITED_FOR_QUEUE}, 0, self_ns) AS self_ns),
               end_ns AS true_end_ns
        FROM spans LEFT JOIN {holding} USING (recording, id))"""
