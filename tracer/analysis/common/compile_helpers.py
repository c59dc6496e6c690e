"""Finds the samples of a compiler's own threads and processes.

The line that calls the compiled code waits for them, and so has their time already.
"""

from tracer.analysis.common.scratch import Scratch
from tracer.analysis.frameworks import lookup
from tracer.analysis.frameworks.interface import Role
from tracer.store.frames import Frame


def is_compile_helper(scratch: Scratch) -> str:
    """SQL for whether a row of `samples` is of such a thread or process."""
    reader = scratch.reader
    tests = []
    for index, recording in enumerate(reader.recordings):
        processes = recording.manifest.processes
        helpers = [
            p.pid for p in processes if not p.is_root and lookup.is_compile_helper(p.command)
        ]
        if helpers:
            tests.append(
                f"samples.recording = {index} AND samples.pid IN {list(map(int, helpers))}"
            )
    if stacks := _pool_stacks(scratch):
        # By thread, since some of their samples have no stack.
        threads = scratch.table(
            f"""SELECT DISTINCT recording, pid, tid FROM {reader.unpicked("samples")}
                SEMI JOIN {stacks} USING (recording, stack_id)"""
        )
        tests.append(
            f"""EXISTS (FROM {threads} AS pool WHERE pool.recording = samples.recording
                        AND pool.pid = samples.pid AND pool.tid = samples.tid)"""
        )
    return f"({' OR '.join(tests) or 'false'}) IS true"


def _pool_stacks(scratch: Scratch) -> str | None:
    """A table of the stacks in which a pool runs a compiler's job, if there may be any."""
    jobs = [
        (recording, frame_id)
        for recording, frame_id, file, function in scratch.reader.rows(
            "SELECT recording, frame_id, file, function FROM frames "
            "WHERE list_contains($names, regexp_extract(function, '[^.]*$'))",
            names=lookup.functions_with(Role.COMPILE_JOB),
        )
        if lookup.plays(Frame(file, None, function, False, None), Role.COMPILE_JOB)
    ]
    if not jobs:
        return None
    # Without a pool, the job runs below the line that waits for it.
    return scratch.table(
        """SELECT recording, stack_id
           FROM (SELECT recording, stack_id, unnest(frame_ids) AS frame_id FROM stacks)
           JOIN frames USING (recording, frame_id)
           LEFT JOIN (SELECT unnest($recordings::INTEGER[]) AS recording,
                             unnest($frames::BIGINT[]) AS frame_id, true AS is_job)
                USING (recording, frame_id)
           GROUP BY recording, stack_id
           HAVING bool_or(is_job) AND NOT bool_or("user")
                  AND bool_or(regexp_matches(file, '/futures/(thread|process)\\.py$'))""",
        recordings=[recording for recording, _ in jobs],
        frames=[frame_id for _, frame_id in jobs],
    )
