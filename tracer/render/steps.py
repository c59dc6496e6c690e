"""Steps as lines of text."""

from tracer.analysis.common.stages import STAGES
from tracer.analysis.reports.results.steps import StepReport
from tracer.analysis.steps.results import SlowStep, StepRow, StepSummary
from tracer.render.layout import (
    Column,
    bold,
    count,
    dim,
    duration,
    filled,
    paragraph,
    percent,
    plural,
    table,
)
from tracer.render.tree import short_path

_TITLES = {"communication": "Comm."}


def render_step_summary(steps: StepSummary | None, width: int | None) -> list[str]:
    if steps is None:
        return []
    times = [f"p50 {duration(steps.p50_ns)}", f"p99 {duration(steps.p99_ns)}"]
    if steps.per_second:
        rate = steps.per_second
        times.insert(0, f"{rate:,.0f} a second" if rate >= 100 else f"{rate:.3g} a second")
    slowest = ", ".join(map(_slow_step, steps.slowest))
    lines = [*map(bold, paragraph(f"{', '.join(times)}; slowest {slowest}", width, "Steps: "))]
    if steps.stages_ns:
        parts = (
            f"{stage} {duration(ns)} ({percent(ns / steps.p50_ns)})"
            for stage, ns in steps.stages_ns.items()
            if ns
        )
        lines += paragraph(", ".join(parts), width, "A typical step, by samples: ")
    place = f" at {short_path(steps.marker_place)}" if steps.marker_place else ""
    about = f"{plural(steps.steps, 'step')} marked by {steps.marker}{place}; "
    about += f"{steps.traced:,} traced whole."
    if steps.includes_tracing:
        about += " These times include the cost of tracing."
    elif steps.slowed:
        about += f" The {steps.slowed:,} that tracing slowed are not in these times."
    return [*lines, *map(dim, paragraph(about, width)), ""]


def _slow_step(step: SlowStep) -> str:
    rank = "" if step.rank is None else f" on rank {step.rank}"
    return f"#{step.index}{rank} ({duration(step.duration_ns)})"


def render_steps(report: StepReport, width: int | None) -> list[str]:
    rows = report.rows
    if not rows:
        return paragraph(
            "No step was found. Name one when tracing: --step range:NAME, op:NAME or FILE:LINE."
            if report.could_have_steps
            else "This recording is of format 1, which has no steps. Record the job again.",
            width,
        )
    has_several = len({(row.recording, row.pid) for row in rows}) > 1
    has_ranks = any(row.rank is not None for row in rows)
    origin_ns = report.started_ns
    columns = filled(
        Column("Step", [str(row.index) for row in rows]),
        Column("Rank", [count(row.rank) if has_ranks else "" for row in rows]),
        Column("Pid", [str(row.pid) if has_several and not has_ranks else "" for row in rows]),
        Column("At", [f"{(row.start_ns - origin_ns) / 1e9:,.2f} s" for row in rows]),
        Column("Time", [duration(row.end_ns - row.start_ns) for row in rows]),
        *(
            Column(_TITLES.get(stage, stage.capitalize()), [_stage(row, stage) for row in rows])
            for stage in STAGES
        ),
        Column("Device", [duration(row.device_ns) for row in rows]),
        Column("Samples", [count(row.samples) for row in rows]),
        Column("Tracing", [_tracing(row) for row in rows], left=True),
    )
    heading, lines = table(columns)
    title = f"The {len(rows)} longest steps" if report.rows_left_out else "Steps"
    if report.ranked_by == "device":
        title = "Steps by device time"
    return [bold(f"{title}, with their stages by samples"), heading, *lines]


def _stage(row: StepRow, stage: str) -> str:
    return duration(row.stages_ns[stage]) if row.stages_ns and row.stages_ns[stage] else ""


def _tracing(row: StepRow) -> str:
    return "traced" if row.traced else "slowed" if row.slowed else ""
