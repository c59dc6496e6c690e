"""A row for each step."""

from tracer.analysis.common.results import StepReport
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.summary import summarize
from tracer.analysis.steps.results import StepRow
from tracer.analysis.steps.stages import split, staged_samples
from tracer.analysis.steps.table import in_steps, job_steps
from tracer.store.reader import Reader


def report_steps(reader: Reader, limit: int | None) -> StepReport:
    """In order. If there are more than `limit`, those that took longest of the unslowed."""
    longest = f"ORDER BY counts DESC, ns DESC, start_ns LIMIT {limit:d}" if limit else ""
    with Scratch(reader) as scratch:
        steps = scratch.table(f"FROM {job_steps(reader)} {longest}")
        rows = reader.rows(
            f"""
            WITH by_stage AS (
                SELECT recording, tid, index, stage, count(*) AS samples, sum(weight_ns) AS ns
                FROM ({in_steps(staged_samples(scratch), f"FROM {steps}", "time_ns")}) GROUP BY ALL
            ), by_step AS (
                SELECT recording, tid, index, sum(samples) AS samples,
                       map(list(stage), list(ns::BIGINT)) AS sampled_ns
                FROM by_stage GROUP BY ALL
            )
            SELECT index, rank, recording, pid, tid, start_ns, end_ns, traced IS true,
                   slowed IS true, coalesce(marker, ''), coalesce(samples, 0), sampled_ns
            FROM {steps} LEFT JOIN by_step USING (recording, tid, index)
            ORDER BY index, rank, recording, pid
            """
        )
        ((count,),) = reader.rows(f"SELECT count(*) FROM {job_steps(reader)}")
    described = []
    for *fields, sampled_ns in rows:
        row = StepRow(*fields)
        row.stages_ns = sampled_ns and split(row.end_ns - row.start_ns, sampled_ns)
        described.append(row)
    return StepReport(
        summarize(reader),
        described,
        rows_left_out=count - len(rows),
        started_ns=min(recording.started_ns for recording in reader.stored),
        could_have_steps=any(each.manifest.format_version > 1 for each in reader.recordings),
    )
