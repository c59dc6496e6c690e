"""Sets apart the samples of threads that only wait for work."""

from tracer.analysis.common.compile_helpers import is_compile_helper
from tracer.analysis.common.paused_samples import with_paused_samples_shared
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.frameworks.waits import Wait, wait_of
from tracer.store.frames import Frame
from tracer.store.reader import Reader

# Of the time in which it was blocked or ran, from which a helper thread counts as idle.
_IDLE_SHARE = 0.98
_WAKING = "('runnable', 'gil')"

StackKey = tuple[int, int]  # recording, stack id


def frames_of(reader: Reader, stacks: str) -> dict[StackKey, list[Frame]]:
    """The frames, innermost first, of the rows of `recording, stack_id` that `stacks` selects."""
    chosen = f"stacks SEMI JOIN ({stacks}) USING (recording, stack_id)"
    if not (rows := reader.rows(f"SELECT recording, stack_id, frame_ids FROM {chosen}")):
        return {}
    frames = {
        (recording, frame_id): Frame(file or "", line, function or "", bool(user), source)
        for recording, frame_id, file, line, function, user, source in reader.rows(
            f"""SELECT recording, frame_id, file, line, function, "user", source FROM frames
                SEMI JOIN (SELECT recording, unnest(frame_ids) AS frame_id FROM {chosen})
                USING (recording, frame_id)"""
        )
    }
    return {
        (recording, stack_id): [frames[recording, i] for i in ids or () if (recording, i) in frames]
        for recording, stack_id, ids in rows
    }


def find_waits(reader: Reader) -> dict[StackKey, Wait]:
    """What each stack in which a thread was blocked waits for, where the stack tells."""
    samples = reader.unpicked("samples")
    blocked = frames_of(
        reader, f"SELECT recording, stack_id FROM {samples} WHERE state = 'blocked'"
    )
    return {key: wait for key, frames in blocked.items() if (wait := wait_of(frames))}


def judged_samples(scratch: Scratch) -> str:
    """A subquery of the samples with two more columns: `wait`, a `Wait` or null, and `idle`.

    A blocked sample is idle if its stack shows a wait for work. Where the stack does not tell, it
    is idle if it belongs to a helper thread that does next to nothing else, such as a watchdog.
    Two waits are left out, since they are no cost of their stack: for a device's full queue, and
    such a helper's wait for a CPU or the GIL as it wakes. So is all that a compiler's own threads
    and processes do.
    """
    reader = scratch.reader
    waits = find_waits(reader)
    blocked = scratch.table(
        f"""
        WITH waits AS (
            SELECT unnest($recordings::INTEGER[]) AS recording,
                   unnest($stacks::BIGINT[]) AS stack_id, unnest($waits::VARCHAR[]) AS wait
        ), grouped AS (
            SELECT recording, pid, tid, stack_id, state, sum(weight_ns) AS ns
            FROM {reader.unpicked("samples")}
            WHERE weight_ns > 0 GROUP BY ALL
        ), threads AS (
            SELECT *,
                (tid <> pid OR list_contains($helpers::BIGINT[], (recording::BIGINT << 32) + pid))
                AND sum(ns) FILTER (state = 'blocked' AND (wait IS NULL OR wait = '{Wait.WORK}'))
                    OVER thread
                    >= {_IDLE_SHARE} * sum(ns) FILTER (state NOT IN {_WAKING}) OVER thread
                AS is_bystander
            FROM grouped LEFT JOIN waits USING (recording, stack_id)
            WINDOW thread AS (PARTITION BY recording, pid, tid)
        )
        SELECT recording, pid, tid, stack_id, state, wait,
               coalesce(wait = '{Wait.WORK}', is_bystander) AS idle
        FROM threads
        QUALIFY state = 'blocked' OR state IN {_WAKING} AND is_bystander AND idle
                AND bool_or(state = 'blocked') OVER (PARTITION BY recording, pid, tid, stack_id)
        """,
        recordings=[recording for recording, _ in waits],
        stacks=[stack_id for _, stack_id in waits],
        waits=[wait.value for wait in waits.values()],
        helpers=_helper_processes(reader),
    )
    samples = with_paused_samples_shared(scratch, "samples", reader.unpicked("samples"))
    return f"""(SELECT samples.*, wait, idle IS true AS idle
                FROM {samples} AS samples LEFT JOIN {blocked} AS b
                ON samples.recording = b.recording AND samples.pid = b.pid AND samples.tid = b.tid
                   AND samples.state = b.state
                   AND coalesce(samples.stack_id, 0) = coalesce(b.stack_id, 0)
                WHERE samples.state IS DISTINCT FROM 'queue' AND NOT {is_compile_helper(scratch)}
                      AND (b.state IS NULL OR b.state = 'blocked'))"""


def _helper_processes(reader: Reader) -> list[int]:
    """Launchers, and the children of the job's processes.

    A rank, or what a shell started, is the job itself.
    """
    helpers = []
    for index, recording in enumerate(reader.recordings):
        by_pid = {process.pid: process for process in recording.manifest.processes}
        for process in by_pid.values():
            parent = by_pid.get(process.parent or 0)
            if parent and parent.rank == process.rank and (parent.python or not process.python):
                helpers.append((index << 32) + process.pid)
            elif parent and parent.rank is None and process.rank is not None:
                helpers.append((index << 32) + parent.pid)
    return helpers
