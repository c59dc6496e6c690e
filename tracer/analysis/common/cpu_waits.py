"""Shares out the waits for a CPU that were sampled while their stacks were not being noted.

On a busy host most samples are such waits, and the probe that notes their stacks is paused for much
of the time. They are short, and the pauses do not depend on the line, so those of a thread that do
have a stack are a fair sample of the rest. A sleep can outlast a pause, so that is not so for it.
"""

from tracer.analysis.common.scratch import Scratch

_MIN_SAMPLES = 20  # with a stack, for one thread


def with_cpu_waits_shared(scratch: Scratch, samples: str, context: str) -> str:
    """A subquery like `samples`, in which each thread's time in each state is unchanged.

    The proportions are those of `context`, which has at least the same rows.
    """
    paused = [
        index
        for index, recording in enumerate(scratch.reader.recordings)
        if recording.manifest.counters.get("wait_sampling_pauses")
    ]
    if not paused:
        return samples
    scales = scratch.table(
        f"""
        SELECT recording, pid, tid, stack_id, 'runnable' AS state,
               if(is_unseen, 0, sum(ns) OVER thread / sum(ns) FILTER (NOT is_unseen) OVER thread)
                   AS scale
        FROM (SELECT recording, pid, tid, stack_id, count(*) AS samples, sum(weight_ns) AS ns
              FROM {context} WHERE state = 'runnable' AND weight_ns > 0 AND stack_id NOT NULL
                                   AND list_contains($paused::INTEGER[], recording)
              GROUP BY ALL)
        JOIN (SELECT recording, stack_id,
                     bool_and(doubt NOT NULL AND coalesce(len(frame_ids), 0) = 0) AS is_unseen
              FROM stacks GROUP BY ALL) USING (recording, stack_id)
        WINDOW thread AS (PARTITION BY recording, pid, tid)
        QUALIFY sum(samples) FILTER (NOT is_unseen) OVER thread >= {_MIN_SAMPLES}
        """,
        paused=paused,
    )
    return f"""(SELECT given.* REPLACE ((weight_ns * coalesce(scale, 1))::BIGINT AS weight_ns)
                FROM {samples} AS given
                LEFT JOIN {scales} USING (recording, pid, tid, stack_id, state)
                WHERE scale IS DISTINCT FROM 0)"""
