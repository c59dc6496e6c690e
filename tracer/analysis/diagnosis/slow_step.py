"""Steps that take longer than the others, and the line that has their extra time."""

import statistics
from collections.abc import Iterator, Sequence

from tracer.analysis.diagnosis.finding import Finding
from tracer.analysis.diagnosis.gc import IN_COLLECTOR
from tracer.analysis.diagnosis.job import Instance, Job, Process, finding, place_of
from tracer.analysis.steps.causes import Cause
from tracer.analysis.steps.drift import Drift, find_drift
from tracer.analysis.steps.extra_time import Path
from tracer.analysis.steps.history import PARTS, History, Step, read_histories
from tracer.analysis.steps.stalls import Stall, find_stalls
from tracer.model.units import ordinal, ranks_text, share_text, time_text
from tracer.store.frames import Frame

_LISTED, _MAX_INDICES = 6, 1000
_ON_THIS_LINE = "on this line", "Do this less often, make it cheaper, or move it off the loop."
_WORDS = {  # where the extra time goes, and the next step
    Cause.CHECKPOINT: (
        "writing a checkpoint",
        "Save less often, or write a copy of the state in the background.",
    ),
    Cause.EVALUATION: ("in evaluation", "Evaluate less often, on less data, or in another job."),
    Cause.GC: (
        "in garbage collection",
        "Call gc.freeze() once the model and data are built, or collect less often.",
    ),
    Cause.RECOMPILE: (
        "recompiling",
        "Keep shapes and Python values the same from step to step, or mark them dynamic.",
    ),
    Cause.LOADER_RESTART: (
        "restarting the data loader",
        "Keep the loader's workers between epochs (persistent_workers=True), or use longer epochs.",
    ),
    Cause.DATA: (
        "waiting for data",
        "Look for slow items or shards and for the start of an epoch, or prefetch more batches.",
    ),
    Cause.RANKS: (
        "waiting for other ranks",
        "No traced rank has the cause. Give the recordings of all ranks.",
    ),
}


def find(job: Job) -> Iterator[Finding]:
    if not job.reader.segments["steps"]:
        return
    spans = job.reader.rows("SELECT recording, pid, count(*) FROM spans GROUP BY ALL")
    counts = {(recording, pid): count for recording, pid, count in spans}
    stalls: list[tuple[Process, Stall]] = []
    histories = list(read_histories(job.scratch, job.stack, IN_COLLECTOR))
    if not histories:
        job.unchecked.append("slow-step: there are too few steps to compare. Record more of them.")
    for history in histories:
        if (process := job.process(history.recording, history.pid)) is None:
            continue
        if drift := find_drift(history, process.sample_ns):
            yield _describe_drift(job, process, history, drift)
        span_cost_ns = process.info.probe_ns / counts.get((history.recording, history.pid), 1)
        stalls += [
            (process, stall)
            for stall in find_stalls(job.reader, history, span_cost_ns)
            if not (drift and drift.path.holds(stall.path)) and not _is_starved(job, stall)
        ]
    causes = [(process, stall) for process, stall in stalls if stall.path.cause != Cause.RANKS]
    for process, stall in stalls:
        others = [s for p, s in causes if p is not process and _coincide(stall, s)]
        if stall.path.cause != Cause.RANKS or not others:
            yield _describe(job, process, stall, _waiting_ranks(job, stall, histories, causes))


def _is_starved(job: Job, stall: Stall) -> bool:
    """Whether it only waited, at no fixed period, for threads or workers that lacked a CPU."""
    if (stall.period and len(stall.extra_ns) > 2) or stall.blocked_share < 1 / 2:
        return False
    if stall.cause not in (Cause.DATA, Cause.OTHER, Cause.FORWARD, Cause.BACKWARD):
        return False
    ((starved_ns,),) = job.reader.rows(
        """SELECT coalesce(sum(weight_ns), 0) FROM samples JOIN (
               SELECT unnest($starts::BIGINT[]) AS start_ns, unnest($ends::BIGINT[]) AS end_ns,
                      unnest($tids::INTEGER[]) AS own
           ) ON time_ns BETWEEN start_ns AND end_ns
           WHERE recording = $recording AND state = 'runnable' AND tid <> own""",
        starts=[step.start_ns for step in stall.extra_ns],
        ends=[step.end_ns for step in stall.extra_ns],
        tids=[step.tid for step in stall.extra_ns],
        recording=stall.history.recording,
    )
    return bool(starved_ns >= stall.lost_ns / 2)


def _mostly_overlap(steps: Sequence[Step], others: Sequence[Step]) -> bool:
    met = sum(any(s.start_ns < o.end_ns and o.start_ns < s.end_ns for o in others) for s in steps)
    return 2 * met > len(steps)


def _coincide(stall: Stall, other: Stall) -> bool:
    return _mostly_overlap(list(stall.extra_ns), list(other.extra_ns))


def _waiting_ranks(
    job: Job, stall: Stall, histories: Sequence[History], causes: Sequence[tuple[Process, Stall]]
) -> list[int]:
    """The ranks whose steps were as long at those times, for no reason of their own."""
    busy = {process for process, other in causes if _coincide(stall, other)}
    ranks = []
    for history in histories if busy else ():
        process = job.process(history.recording, history.pid)
        if process and process.rank is not None and process not in busy:
            min_ns = history.median_ns + stall.usual_extra_ns / 2
            long = [step for step in history.long if step.end_ns - step.start_ns >= min_ns]
            ranks += [process.rank] if _mostly_overlap(list(stall.extra_ns), long) else []
    return ranks


def _describe(job: Job, process: Process, stall: Stall, waiting: list[int]) -> Finding:
    history, steps, cause = stall.history, list(stall.extra_ns), stall.cause
    where, next_step = _WORDS.get(cause, _ON_THIS_LINE)
    if stall.period:
        which = f"Every {'other' if stall.period == 2 else ordinal(stall.period)} step is slow"
    elif stall.interval_ns:
        which = f"About every {time_text(stall.interval_ns)}, a step is slow"
    elif len(steps) == 1:
        which = f"Step {steps[0].number} was slow"
    else:
        which = f"{len(steps):,} steps were slow"
    listed = ", ".join(f"#{step.number}" for step in steps[:_LISTED])
    listed += f" and {len(steps) - _LISTED:,} more" if len(steps) > _LISTED else ""
    details = [f"Slow: {listed}. A typical step takes {time_text(history.median_ns)}."]
    unslowed = [step for step in steps if step.counts]
    slow_ns = statistics.median_low(s.end_ns - s.start_ns for s in unslowed) if unslowed else None
    if slow_ns:
        details[0] = f"{details[0][:-1]}, and a slow one {time_text(slow_ns)}."
    if slow_ns and slow_ns - history.median_ns > 1.5 * stall.usual_extra_ns:
        details.append("The extra time leaves out other lines, and waits for a CPU.")
    if len(unslowed) < len(steps):
        details.append(
            f"Tracing slowed {len(steps) - len(unslowed):,} of them too, but does not explain "
            "the time on this line."
        )
    if stall.period and len(steps) == 2:
        details.append("Only two were recorded, so the period rests on one interval.")
    if cause == Cause.EVALUATION and stall.path.cause != cause:
        details.append("Evaluation is inferred: these forward passes have no backward pass.")
    if cause == Cause.GC:
        details.append("The line is where most collections were set off.")
    if waiting:
        details.append(f"Only waiting meanwhile: {ranks_text(waiting)}.")
    worst = max(unslowed or steps, key=stall.extra_ns.__getitem__)
    return finding(
        "slow-step",
        process,
        _line(stall.shown),
        Instance(worst.start_ns, worst.end_ns, worst.tid),
        stall.lost_ns,
        f"{which}{_on(job, process)}: {time_text(stall.usual_extra_ns)} more than in a typical "
        f"step is spent {where}.",
        next_step,
        [*details, *_callers(stall.shown)],
        pattern="periodic" if stall.period or stall.interval_ns else "irregular",
        period=stall.period,
        interval_ns=stall.interval_ns,
        cause=cause.value if cause in _WORDS else None,
        steps=[step.number for step in steps[:_MAX_INDICES]],
        typical_ns=history.median_ns,
        slow_ns=slow_ns,
        extra_ns=round(stall.usual_extra_ns),
        waiting_ranks=sorted(waiting),
    )


def _describe_drift(job: Job, process: Process, history: History, drift: Drift) -> Finding:
    (_, first_ns, _), (_, last_ns, last) = job.reader.rows(
        f"""SELECT part, quantile_disc(ns, 0.5), arg_max([start_ns, end_ns, tid], index)
            {history.own_rows} AND part IN (1, {PARTS}) GROUP BY part ORDER BY part"""
    )
    cause, before_ns, after_ns = drift.path.cause, drift.line_ns[0], drift.line_ns[-1]
    where, _ = _WORDS.get(cause, _ON_THIS_LINE)
    return finding(
        "slow-step",
        process,
        _line(drift.shown),
        Instance(*last),
        drift.lost_ns,
        f"Steps get slower{_on(job, process)}: the time {where} grew from "
        f"{time_text(before_ns)} to {time_text(after_ns)} a step.",
        "Look for a list, a cache or a graph of gradients that grows from step to step.",
        [
            f"A step took {time_text(first_ns)} in the first fifth of the recording, and "
            f"{time_text(last_ns)} in the last, of which this is {share_text(after_ns, last_ns)}.",
            *_callers(drift.shown),
        ],
        pattern="drift",
        cause=cause.value if cause in _WORDS else None,
        typical_ns=first_ns,
        slow_ns=last_ns,
        extra_ns=round(after_ns - before_ns),
    )


def _on(job: Job, process: Process) -> str:
    if process.rank is not None:
        return f" on rank {process.rank}"
    return f" in {process.name}" if sum(not p.is_loader_worker for p in job.processes) > 1 else ""


def _line(path: Path) -> Frame | None:
    return path.frames[-1] if path.frames else None


def _callers(path: Path) -> list[str]:
    return [f"It is called from {place_of(frame)}." for frame in path.frames[-2:-1]]
