"""What the default budget costs a job by its own clock, with a spare core and without one.

The job is pinned to one core and never stops. Traced stretches alternate with untraced ones, and
`JobPace` takes the changes in the core's own speed out of both.
"""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks.job_pace import JobPace
from benchmarks.logged_job import JOB_CORE, SPARE_CORE, logged_job, off_core_ns, wait
from benchmarks.support import attached, difference, interval, progress, table
from tests.support.harness import wait_until
from tests.support.loops import steps_so_far

_START_S = 5  # after the `tracing` line
_UNTRACED_S = 3.2
_BLOCK_NS = 2 * 10**9


class _Stretch(NamedTuple):
    times_ns: tuple[int, int]
    off_core: float  # the share of it in which the job did not have its core


class _Round(NamedTuple):
    start: tuple[int, int]
    steady: _Stretch
    estimate: float
    traced_steps: int


def _watch(job, seconds):
    before_ns, (start_ns, end_ns) = off_core_ns(job), wait(seconds)
    return _Stretch((start_ns, end_ns), (off_core_ns(job) - before_ns) / (end_ns - start_ns))


def _overheads(tracer):
    """The tracer's own estimate so far, and the time that it is of, for each process."""
    processes = tracer.recording.manifest["processes"]
    return {info["pid"]: (info["overhead_ns"], info["until_ns"]) for info in processes}


def _next_overheads(tracer):
    """The manifest on disk may be seconds old, and so still of the start."""
    old = _overheads(tracer)
    return wait_until(lambda: (new := _overheads(tracer)) != old and new, "a flush", pause_s=0.2)


def _traced(job, core, options):
    began_ns = time.monotonic_ns()
    with attached(job, "--budget", options.budget, prefix=("taskset", "-c", str(core))) as tracer:
        _, started_ns = wait(_START_S)
        with ThreadPoolExecutor() as thread:
            first = thread.submit(_next_overheads, tracer)
            steady, before = _watch(job, options.seconds), first.result()
        recording = tracer.stop()
        estimate = max(
            (overhead_ns - before[pid][0]) / (until_ns - before[pid][1])
            for pid, (overhead_ns, until_ns) in _overheads(tracer).items()
            if pid in before
        )
        steps = sum(s["traced"] for s in steps_so_far(recording.path) if s["pid"] == job.pid)
    return _Round((began_ns, started_ns), steady, estimate, steps)


def _percent(values, baseline):
    mean, error = difference(values, baseline)
    return f"{mean:+.1%} ± {100 * error:.1f}"


def _losses(pace, stretches, untraced):
    """In all, and the part of it that needs no fit."""
    times_ns = [[each.times_ns for each in group] for group in (stretches, untraced)]
    pace.fit(times_ns[1])
    return [
        _percent(*(pace.losses(each, _BLOCK_NS) for each in times_ns)),
        _percent(*([each.off_core for each in group] for group in (stretches, untraced))),
    ]


def _row(pace, rounds, untraced):
    return [
        *_losses(pace, [each.steady for each in rounds], untraced),
        f"{statistics.fmean(each.estimate for each in rounds):.1%}",
        "{:.2f} s ± {:.2f}".format(*interval([pace.lost_s(*each.start) for each in rounds])),
        f"{statistics.fmean(each.traced_steps for each in rounds):.0f}",
    ]


def _rows(name, options):
    cores = {"On a spare core": SPARE_CORE, "On the job's core": JOB_CORE}
    rounds = {placement: [] for placement in cores}
    with logged_job(name) as (job, log):
        untraced = [_watch(job, _UNTRACED_S)]
        for _ in range(options.rounds):
            for placement, core in cores.items():
                rounds[placement].append(_traced(job, core, options))
                untraced.append(_watch(job, _UNTRACED_S))
        pace = JobPace(*log.read())
    rows = [[name, placement, *_row(pace, rounds[placement], untraced)] for placement in cores]
    control = _losses(pace, untraced[1::2], untraced[::2])
    return [*rows, [name, "None (control)", *control, "", "", ""]]


def budget(options):
    rows = []
    for name in options.workloads:
        progress(f"default budget: {name}")
        rows += _rows(name, options)
    heads = ["Time lost", "Of it, off the core", "Our estimate", "Start cost", "Steps traced"]
    table(f"A budget of {options.budget}%", ["Workload", "The tracer", *heads], rows)
