"""Threads that wait for a lock, and the line that its holder is at meanwhile."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tracer.analysis.diagnosis.finding import Finding
from tracer.analysis.diagnosis.job import (
    MIN_LOSS_NS,
    OWN,
    Job,
    Process,
    Sampled,
    finding,
    is_start_up,
    line_of,
    place_of,
    time_in,
)
from tracer.analysis.diagnosis.lock_blocks import LockBlocks, lock_name
from tracer.analysis.frameworks.waits import Wait, wait_of
from tracer.model.units import share_text, time_text
from tracer.store.frames import Frame

_MIN_SHARE = 0.1
_MAX_LINES = 5
_MIN_HELD = 0.3  # of the time with a waiter, for the code to name the holder
_MIN_CONTRAST = 0.5  # for timing alone to name it


class _Meanwhile(NamedTuple):
    """What the other threads did while one waited. Times are counted in ticks of the sampler."""

    contended: int
    free: int
    most_waiters: int
    during: list[tuple[Sampled, int]]  # with the ticks outside the contended ones


class _Holder(NamedTuple):
    site: Frame
    tid: int
    share: float  # of the time with a waiter
    starved: float  # the share of that time in which any holder only waited for a CPU
    is_in_block: bool


def find(job: Job) -> Iterator[Finding]:
    blocks = LockBlocks(job.reader)
    for process in job.processes:
        lines: defaultdict[object, list[Sampled]] = defaultdict(list)
        for each in process.samples:
            if _waits_for(each) is Wait.LOCK and not is_start_up(each.stack):
                lines[line_of(each.stack.site)].append(each)
        for waiting in sorted(lines.values(), key=time_in, reverse=True)[:_MAX_LINES]:
            if time_in(waiting) >= _min_ns(process):
                yield from _explain(job, blocks, process, waiting)


def _min_ns(process: Process) -> float:
    return max(MIN_LOSS_NS, _MIN_SHARE * process.duration_ns)


def _waits_for(sampled: Sampled) -> Wait | None:
    return wait_of(sampled.stack.frames) if sampled.state == "blocked" else None


def _explain(
    job: Job, blocks: LockBlocks, process: Process, waiting: list[Sampled]
) -> Iterator[Finding]:
    meanwhile = _read_meanwhile(job, process, waiting)
    holder = _find_holder(blocks, process, waiting, meanwhile)
    contended_ns = min(meanwhile.contended * process.sample_ns, process.duration_ns)
    # A holder that lacks a CPU is another finding.
    if contended_ns * (1 - (holder.starved if holder else 0)) < _min_ns(process):
        return
    threads = {each.tid for each in waiting}
    if not (holder and holder.is_in_block) and _is_signal(process, waiting, threads):
        return
    who = f"{len(threads):,} threads wait"
    if len(threads) == 1:
        who = "the main thread waits" if process.pid in threads else f"thread {min(threads)} waits"
    summary = (
        f"In {process.name}, {who} for a lock at this line "
        f"{share_text(contended_ns, process.duration_ns)} of the time"
    )
    details = []
    if len(threads) > 1:
        details.append(
            f"Up to {meanwhile.most_waiters:,} wait at once, for {time_text(time_in(waiting))} "
            "in all."
        )
    source = holder and holder.site.source and holder.site.source.strip()
    if holder:
        summary += f", while its holder is at {place_of(holder.site)}"
        how = "inside the lock's block" if holder.is_in_block else "and seldom at other times"
        details.append(
            f"The holder is inferred: a thread was at {f'`{source}`' if source else 'that line'}, "
            f"{how}, for {share_text(holder.share, 1)} of the time in which others waited."
        )
    else:
        details.append("No thread of this process could be told to hold it.")
    yield finding(
        "lock",
        process,
        waiting[0].stack.site,
        job.longest_stretch(process, waiting),
        contended_ns,
        f"{summary}.",
        "Move the slow work out of the lock: prepare the result first, and lock only to swap it in."
        if holder
        else "Run `tracer stacks` during a wait, on every process that shares the lock.",
        details,
        waiters=len(threads),
        waited_ns=time_in(waiting),
        holder_file=holder and holder.site.file,
        holder_line=holder and holder.site.line,
        holder_source=source,
        holder_tid=holder and holder.tid,
    )


def _is_signal(process: Process, waiting: list[Sampled], threads: set[int]) -> bool:
    """Whether the lock only parks a thread, or is a semaphore that holds a producer back."""
    own_ns = sum(time_in(process.threads[tid]) for tid in threads)
    is_semaphore = all(each.stack.frames[0].function.endswith("wait") for each in waiting)
    return is_semaphore or time_in(waiting) >= 0.98 * own_ns


def _read_meanwhile(job: Job, process: Process, waiting: list[Sampled]) -> _Meanwhile:
    ticks = job.scratch.table(
        f"""SELECT time_ns // $sample_ns AS tick, count(DISTINCT tid) FILTER (
                       state = 'blocked' AND list_contains($stacks::BIGINT[], stack_id)) AS waiters
            FROM samples WHERE {OWN} AND weight_ns > 0 GROUP BY ALL""",
        sample_ns=process.sample_ns,
        stacks=list({each.stack_id for each in waiting}),
        **process.key,
    )
    ((contended, free, most),) = job.reader.rows(
        f"SELECT count_if(waiters > 0), count_if(waiters = 0), max(waiters) FROM {ticks}"
    )
    rows = job.reader.rows(
        f"""SELECT mode(tid), stack_id, state, count(DISTINCT tick) FILTER (waiters > 0) AS during,
                   count(DISTINCT tick) FILTER (waiters = 0)
            FROM samples JOIN {ticks} ON tick = time_ns // $sample_ns
            WHERE {OWN} AND weight_ns > 0 GROUP BY stack_id, state ORDER BY stack_id, state""",
        sample_ns=process.sample_ns,
        **process.key,
    )
    job.scratch.drop(ticks)
    during = [
        (Sampled(tid, stack_id, job.stack(process.recording, stack_id), state, count), outside)
        for tid, stack_id, state, count, outside in rows
    ]
    return _Meanwhile(contended, free, most, during)


def _find_holder(
    blocks: LockBlocks, process: Process, waiting: list[Sampled], meanwhile: _Meanwhile
) -> _Holder | None:
    """A thread inside a block of the same lock, or else one whose line comes with the waits."""
    at = waiting[0].stack.site
    name = at and lock_name(at.source or "")
    others = [
        (each, outside)
        for each, outside in meanwhile.during
        if each.stack.site and line_of(each.stack.site) != line_of(at)
        if _waits_for(each) is not Wait.WORK
    ]
    inside = [
        each
        for each, _ in others
        if name and any(blocks.holds(process.recording, f, name) for f in each.stack.frames)
    ]
    is_in_block = time_in(inside) >= _MIN_HELD * meanwhile.contended
    scores: defaultdict[object, float] = defaultdict(float)
    for each, outside in others:
        if not is_in_block and meanwhile.free:
            scores[line_of(each.stack.site)] += (
                each.ns / meanwhile.contended - outside / meanwhile.free
            )
    for each in inside if is_in_block else ():
        scores[line_of(each.stack.site)] += 0 if each.state == "runnable" else each.ns
    line = max(scores, key=scores.__getitem__, default=None)
    if line is None or not (is_in_block or scores[line] >= _MIN_CONTRAST):
        return None
    holding = inside if is_in_block else [each for each, _ in others]
    there = [each for each in holding if line_of(each.stack.site) == line]
    most = max(there, key=lambda each: each.ns)
    assert most.stack.site
    starved = time_in(inside if is_in_block else there, "runnable") / meanwhile.contended
    share = time_in(there) / meanwhile.contended
    return _Holder(most.stack.site, most.tid, share, starved, is_in_block)
