"""Shares out the samples on a CPU, or waiting for one, that a pause left without a stack.

On a busy host, or where threads switch very often, stacks are not taken for much of the time. Turns
on a CPU and waits for one are short, so those of a thread that do have a stack are a fair sample of
the rest. A sleep can outlast a pause, so that is not so for it.
"""

from tracer.analysis.common.scratch import Scratch

_MIN_SAMPLES = 20  # with a stack, for one thread and state
# By the counter of the pauses.
_STATES = {"wait_sampling_pauses": ("runnable",), "clock_pauses": ("runnable", "running")}


def with_paused_samples_shared(scratch: Scratch, samples: str, context: str) -> str:
    """A subquery like `samples`, in which each thread's time in each state is unchanged.

    The proportions are those of `context`, which has at least the same rows.
    """
    paused = [
        f"{index} {state}"
        for index, recording in enumerate(scratch.reader.recordings)
        for counter, states in _STATES.items()
        if recording.manifest.counters.get(counter)
        for state in states
    ]
    if not paused:
        return samples
    scales = scratch.table(
        f"""
        SELECT recording, pid, tid, stack_id, state,
               if(is_unseen, 0, sum(ns) OVER thread / sum(ns) FILTER (NOT is_unseen) OVER thread)
                   AS scale
        FROM (SELECT recording, pid, tid, stack_id, state, count(*) AS samples, sum(weight_ns) AS ns
              FROM {context} WHERE weight_ns > 0 AND stack_id NOT NULL GROUP BY ALL
              HAVING list_contains($paused::VARCHAR[], recording || ' ' || state))
        JOIN (SELECT recording, stack_id,
                     bool_and(doubt NOT NULL AND coalesce(len(frame_ids), 0) = 0) AS is_unseen
              FROM stacks GROUP BY ALL) USING (recording, stack_id)
        WINDOW thread AS (PARTITION BY recording, pid, tid, state)
        QUALIFY sum(samples) FILTER (NOT is_unseen) OVER thread >= {_MIN_SAMPLES}
        """,
        paused=paused,
    )
    return f"""(SELECT given.* REPLACE ((weight_ns * coalesce(scale, 1))::BIGINT AS weight_ns)
                FROM {samples} AS given
                LEFT JOIN {scales} USING (recording, pid, tid, stack_id, state)
                WHERE scale IS DISTINCT FROM 0)"""
