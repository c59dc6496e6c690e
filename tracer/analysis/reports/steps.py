"""A row for each step."""

import pyarrow as pa

from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.stages import STAGES
from tracer.analysis.common.summary import summarize
from tracer.analysis.reports.results.steps import StepReport
from tracer.analysis.steps.results import StepRow
from tracer.analysis.steps.stages import staged_samples
from tracer.analysis.steps.table import in_steps, job_steps
from tracer.store.reader import Reader


def report_steps(reader: Reader, limit: int | None) -> StepReport:
    """In order. If there are more than `limit`, those that took longest of the unslowed."""
    longest = f"ORDER BY counts DESC, ns DESC, start_ns LIMIT {limit:d}" if limit else ""
    with Scratch(reader) as scratch:
        rows = reader.rows(
            f"""SELECT index, rank, recording, pid, tid, start_ns, end_ns, traced, slowed, marker,
                       samples, stages_ns
                FROM ({_with_stages(scratch, f"FROM {job_steps(reader)} {longest}")})"""
        )
    ((count,),) = reader.rows(f"SELECT count(*) FROM {job_steps(reader)}")
    return StepReport(
        summarize(reader),
        [StepRow(*row) for row in rows],
        rows_left_out=count - len(rows),
        started_ns=min(recording.started_ns for recording in reader.stored),
        could_have_steps=any(each.manifest.format_version > 1 for each in reader.recordings),
    )


def steps_table(reader: Reader) -> pa.Table:
    """The same rows for the Python API, with the marker's place in two columns."""
    with Scratch(reader) as scratch:
        return reader.table(
            f"""SELECT * EXCLUDE (ns, is_main, counts), ns AS duration_ns,
                       regexp_replace(marker_place, ':[0-9]+$', '') AS file,
                       try_cast(regexp_extract(marker_place, ':([0-9]+)$', 1) AS INTEGER) AS line
                FROM ({_with_stages(scratch, f"FROM {job_steps(reader)}")})"""
        )


def _with_stages(scratch: Scratch, select: str) -> str:
    steps = scratch.table(select)
    sums = ", ".join(f"sum(weight_ns) FILTER (stage = '{s}') AS {s}" for s in STAGES)
    shares = {s: f"(coalesce({s}, 0) * ns::HUGEINT // sampled_ns)::BIGINT" for s in STAGES}
    # What rounding leaves goes to the largest, so that they add up.
    rest = f"ns - ({' + '.join(shares.values())})"
    parts = ", ".join(
        f"{s} := {share} + if(largest = '{s}', {rest}, 0)" for s, share in shares.items()
    )
    return f"""
        WITH sampled AS (
            SELECT recording, tid, index, count(*) AS samples, sum(weight_ns) AS sampled_ns,
                   mode(stage) AS largest, {sums}
            FROM ({in_steps(staged_samples(scratch), f"FROM {steps}", "time_ns")}) GROUP BY ALL
        )
        SELECT steps.* REPLACE (traced IS true AS traced, slowed IS true AS slowed),
               coalesce(samples, 0) AS samples,
               CASE WHEN samples > 0 THEN struct_pack({parts}) END AS stages_ns
        FROM {steps} AS steps LEFT JOIN sampled USING (recording, tid, index)
        ORDER BY index, rank, recording, pid
    """
