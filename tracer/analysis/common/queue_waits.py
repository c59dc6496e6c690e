"""Takes the time that launches waited for a full queue out of the calls around them.

It is the time of kernels that were launched long before, so it is no cost of the waiting line.
"""

from tracer.store.reader import Reader

WAITED_FOR_QUEUE = """(kind IN ('launch', 'memcpy') AND contains(attrs, '"waits_for": "queue"'))"""


def spans_less_queue_waits(reader: Reader) -> str:
    """SQL for the spans, each of which ends earlier by the waits that it holds.

    Its true end is in `true_end_ns`.
    """
    every = reader.unpicked("spans")
    if not reader.rows(f"SELECT 1 FROM {every} WHERE {WAITED_FOR_QUEUE} LIMIT 1"):
        return "(SELECT *, end_ns AS true_end_ns FROM spans)"
    waited = f"""(
        SELECT recording, tid, end_ns AS until_ns,
               (sum(end_ns - start_ns) OVER thread)::BIGINT AS ns
        FROM {every} WHERE {WAITED_FOR_QUEUE}
        WINDOW thread AS (PARTITION BY recording, tid ORDER BY end_ns))"""
    joins = " ".join(
        f"""ASOF LEFT JOIN {waited} AS by_{edge} ON own.recording = by_{edge}.recording
            AND own.tid = by_{edge}.tid AND own.{edge}_ns >= by_{edge}.until_ns"""
        for edge in ("start", "end")
    )
    return f"""(
        SELECT own.* REPLACE (
            greatest(start_ns, end_ns - coalesce(by_end.ns, 0) + coalesce(by_start.ns, 0))
                AS end_ns,
            if({WAITED_FOR_QUEUE}, 0, self_ns) AS self_ns), end_ns AS true_end_ns
        FROM spans AS own {joins})"""
