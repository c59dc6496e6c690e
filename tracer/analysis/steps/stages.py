"""Splits steps into stages, by the samples of the thread that runs them."""

from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.stage_table import stage_table
from tracer.analysis.common.stages import STAGES
from tracer.analysis.steps.results import StepSummary
from tracer.analysis.steps.table import in_steps, job_steps
from tracer.store.reader import Reader

_MIN_SAMPLES = 20  # for a typical step
TYPICAL = 0.25  # how far from the median a typical step may be


def staged_samples(scratch: Scratch) -> str:
    """Select the samples with their `stage`. A wait for other ranks is told by its span.

    Any other sample whose stack could not be read is left out: its stage is unknown, not `other`.
    While the threads' clocks are paused only such waits would be left, so then they go too.
    """
    unpaused = ""
    if any(each.manifest.counters.get("clock_pauses") for each in scratch.reader.recordings):
        # In a pause, and hardly ever otherwise, a running thread has no stack.
        unpaused = """
            AND last_value(if(state = 'running', is_unreadable NOT NULL, NULL) IGNORE NULLS)
                OVER (PARTITION BY samples.recording, samples.pid ORDER BY samples.time_ns)
                IS NOT true"""
    is_staged = f"is_unreadable IS NULL OR samples.time_ns < collectives.end_ns {unpaused}"
    return f"""
        SELECT samples.*, CASE WHEN samples.time_ns < collectives.end_ns THEN 'communication'
                               ELSE coalesce(stage, 'other') END AS stage
        FROM samples LEFT JOIN {stage_table(scratch)} USING (recording, stack_id)
        LEFT JOIN (SELECT DISTINCT recording, stack_id, true AS is_unreadable FROM stacks
                   WHERE doubt NOT NULL AND coalesce(len(frame_ids), 0) = 0)
             USING (recording, stack_id)
        ASOF LEFT JOIN (FROM spans WHERE kind = 'collective') AS collectives
        ON samples.recording = collectives.recording AND samples.tid = collectives.tid
           AND samples.time_ns >= collectives.start_ns
        WHERE weight_ns > 0 {"QUALIFY" if unpaused else "AND"} ({is_staged})
    """


def add_typical_stages(reader: Reader, steps: StepSummary | None) -> None:
    """Fill in `steps.stages_ns`, from the steps that take about as long as the median."""
    if steps is None:
        return
    typical = f"""FROM {job_steps(reader)}
                  WHERE counts AND abs(ns - {steps.p50_ns:d}) <= {TYPICAL} * {steps.p50_ns:d}"""
    with Scratch(reader) as scratch:
        rows = reader.rows(
            f"""SELECT stage, count(*), sum(weight_ns)
                FROM ({in_steps(staged_samples(scratch), typical, "time_ns")}) GROUP BY stage"""
        )
    if sum(samples for _, samples, _ in rows) >= _MIN_SAMPLES:
        sampled_ns = {stage: ns for stage, _, ns in rows}
        whole_ns = sum(sampled_ns.values())
        steps.stages_ns = {s: steps.p50_ns * sampled_ns.get(s, 0) // whole_ns for s in STAGES}
