"""Step times in a few figures, from the `steps` table alone."""

from tracer.analysis.steps.results import SlowStep, StepSummary
from tracer.analysis.steps.table import job_steps
from tracer.store.reader import Reader
from tracer.store.schema import STEP_IS_RANGE

_SLOWEST = 3


def summarize_steps(reader: Reader) -> StepSummary | None:
    """None if no step was found."""
    if not reader.segments["steps"]:
        return None
    steps = f"(FROM {job_steps(reader)} WHERE is_main)"
    counted = reader.rows(
        f"""SELECT arg_max(marker, ns), arg_max(marker_kind, ns), mode(marker_place), count(*),
                   count(*) FILTER (traced), count(*) FILTER (slowed), bool_or({STEP_IS_RANGE})
            FROM {steps} GROUP BY recording, pid ORDER BY count(*) DESC, recording, pid LIMIT 1"""
    )
    if not counted:
        return None
    ((marker, kind, place, count, traced, slowed, are_ranges),) = counted
    ((includes_tracing, mean_ns, p50_ns, p99_ns),) = reader.rows(
        f"""SELECT bool_or(slowed), avg(ns), quantile_disc(ns, 0.5), quantile_disc(ns, 0.99)
            FROM {steps} WHERE counts"""
    )
    slowest = reader.rows(
        f"""SELECT index, arg_max(rank, ns), max(ns) FROM {steps} WHERE counts
            GROUP BY index ORDER BY 3 DESC, 1 LIMIT {_SLOWEST}"""
    )
    each_ns = (reader.until_ns - reader.started_ns) / count if are_ranges else mean_ns
    return StepSummary(
        marker or "",
        kind or "",
        place,
        steps=count,
        traced=traced,
        slowed=slowed,
        includes_tracing=bool(includes_tracing),
        per_second=1e9 / each_ns if each_ns else None,
        p50_ns=p50_ns,
        p99_ns=p99_ns,
        slowest=[SlowStep(*row) for row in slowest],
    )
