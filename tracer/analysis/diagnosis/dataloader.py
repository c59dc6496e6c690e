"""Time spent waiting for a loader's batches, and the line that makes them slow."""

from collections.abc import Iterator

from tracer.analysis.diagnosis.finding import Finding
from tracer.analysis.diagnosis.job import (
    MIN_LOSS_NS,
    Job,
    Process,
    Sampled,
    finding,
    hottest_line,
    place_of,
    time_in,
)
from tracer.analysis.frameworks import lookup
from tracer.analysis.frameworks.interface import Role
from tracer.model.units import capital, share_text
from tracer.store.frames import Frame

_MIN_SHARE = 0.15


def find(job: Job) -> Iterator[Finding]:
    for process in job.processes:
        if process.is_loader_worker:  # a forked one has its parent's frames
            continue
        for samples in process.threads.values():
            waiting = [
                each for each in samples if lookup.passes_through(each.stack, Role.WAITS_FOR_BATCH)
            ]
            if time_in(waiting) >= _min_ns(process):
                yield from _explain(job, process, waiting)


def _fetches(sampled: Sampled) -> bool:
    return lookup.passes_through(sampled.stack, Role.FETCHES_BATCH)


def _min_ns(process: Process) -> float:
    return max(MIN_LOSS_NS, _MIN_SHARE * process.duration_ns)


def _explain(job: Job, process: Process, waiting: list[Sampled]) -> Iterator[Finding]:
    workers = [each for each in _descendants(job, process) if each.is_loader_worker]
    is_inline = any(_fetches(each) for each in waiting)
    in_workers = [s for w in workers for s in w.samples if _fetches(s)]
    fetching = waiting if is_inline else in_workers
    # Loading that only lacks a CPU is another finding, and workers take a while to start.
    fetching = [each for each in fetching if each.state != "runnable"]
    if (is_inline or workers) and time_in(fetching) < _min_ns(process):
        return
    slow, at_slow = hottest_line(fetching)
    loop = _caller(max(waiting, key=lambda each: each.ns))
    details = [f"It asks for them at {place_of(loop)}."]
    if slow:
        who = "The loader, which has no workers, spends" if is_inline else "The workers spend"
        blocked = share_text(time_in(at_slow, "blocked"), time_in(at_slow))
        details.append(
            f"{who} {share_text(time_in(at_slow), time_in(fetching))} of the loading time at "
            f"{place_of(slow)}, blocked for {blocked} of that."
        )
    else:
        details.append("Its workers were not traced, so their slow line is unknown.")
    yield finding(
        "dataloader",
        process,
        slow or loop,
        job.longest_stretch(process, waiting),
        time_in(waiting),
        f"{capital(process.name)} waits for batches "
        f"{share_text(time_in(waiting), process.duration_ns)} of the time.",
        lookup.LOADER.add_workers
        if is_inline
        else lookup.LOADER.speed_up
        if slow
        else "Trace again without --no-children.",
        details,
        share=min(time_in(waiting) / process.duration_ns, 1),
        waits_at=place_of(loop),
        workers=[worker.pid for worker in workers],
    )


def _descendants(job: Job, process: Process) -> list[Process]:
    """A fork server stands between a process and its workers."""
    children = job.children(process)
    return children + [each for child in children for each in job.children(child)]


def _caller(sampled: Sampled) -> Frame | None:
    frames = sampled.stack.frames
    outermost = lookup.outermost(sampled.stack, Role.WAITS_FOR_BATCH)
    return next((frame for frame in frames[outermost:] if frame.user), sampled.stack.site)
