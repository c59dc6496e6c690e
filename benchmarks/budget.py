"""What the default budget costs a job by its own clock, with a spare core and without one.

The job is pinned to one core and never stops. Each traced stretch is compared with the untraced
ones just before and after it. A round in which those two differ by over 3% is dropped: the core's
own speed has changed.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

from benchmarks.step_log import StepLog
from benchmarks.support import attached, interval, progress, scratch, table

_START_S = 5  # after the `tracing` line
_UNTRACED_S = 2
_MAX_DRIFT = 0.03
_MIN_ROUNDS = 2


class _Round(NamedTuple):
    slowdown: float
    start_cost_s: float = 0.0
    estimate: float = 0.0


def _sleep(seconds):
    began_ns = time.monotonic_ns()
    time.sleep(seconds)
    return began_ns, time.monotonic_ns()


@contextlib.contextmanager
def _job(name, core):
    with scratch() as folder:
        log = StepLog(folder / "steps")
        command = ["taskset", "-c", str(core), sys.executable, "-m", "benchmarks.workloads"]
        job = subprocess.Popen([*command, name, folder / "steps"], stderr=subprocess.DEVNULL)
        try:
            log.wait_for_steps(5)
            time.sleep(2)
            yield job, log
        finally:
            job.terminate()
            job.wait()


def _overheads(tracer):
    """The tracer's own estimate so far, and the time that it is of, for each process."""
    processes = tracer.recording.manifest["processes"]
    return {info["pid"]: (info["overhead_ns"], info["until_ns"]) for info in processes}


def _traced(job, core, seconds):
    """The times of the start and of the steady stretch, and our estimate for the latter."""
    began_ns = time.monotonic_ns()
    with attached(job, prefix=("taskset", "-c", str(core))) as tracer:
        _, started_ns = _sleep(_START_S)
        before = _overheads(tracer)
        steady = _sleep(seconds)
        tracer.stop()
        estimate = max(
            (overhead_ns - before[pid][0]) / (until_ns - before[pid][1])
            for pid, (overhead_ns, until_ns) in _overheads(tracer).items()
            if pid in before
        )
    return (began_ns, started_ns), steady, estimate


def _rounds(log, count, stretch):
    """The rounds that are kept. `stretch` gives what `_traced` does."""
    kept, after = [], log.rate(*_sleep(_UNTRACED_S))
    for _ in range(count):
        start, steady, estimate = stretch()
        before, after = after, log.rate(*_sleep(_UNTRACED_S))
        if abs(after / before - 1) <= _MAX_DRIFT:
            usual = (before + after) / 2
            lost_s = start and (start[1] - start[0]) / 1e9 * (1 - log.rate(*start) / usual)
            kept.append(_Round(usual / log.rate(*steady) - 1, lost_s, estimate))
    return kept


def _figure(values, scale, digits, unit):
    if len(values) < _MIN_ROUNDS:
        return "too noisy"
    mean, error = interval(values)
    return f"{scale * mean:+.{digits}f}{unit} ± {scale * error:.{digits}f}"


def _row(name, placement, rounds, count, is_traced=True):
    estimate = rounds and f"{100 * statistics.fmean(each.estimate for each in rounds):.1f}%"
    return [
        name,
        placement,
        _figure([each.slowdown for each in rounds], 100, 1, "%"),
        (estimate or "") if is_traced else "",
        _figure([each.start_cost_s for each in rounds], 1, 2, " s") if is_traced else "",
        f"{len(rounds)} of {count}",
    ]


def budget(options):
    spare, *_, own = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {spare})
    rows, count, seconds = [], options.rounds, options.seconds
    try:
        for name in options.workloads:
            with _job(name, own) as (job, log):
                for placement, core in (("On a spare core", spare), ("On the job's core", own)):
                    progress(f"default budget: {name}, {placement.lower()}")
                    rounds = _rounds(log, count, lambda: _traced(job, core, seconds))  # noqa: B023
                    rows.append(_row(name, placement, rounds, count))
                rounds = _rounds(log, count, lambda: (None, _sleep(seconds / 2), 0))
                rows.append(_row(name, "None (control)", rounds, count, is_traced=False))
    finally:
        os.sched_setaffinity(0, {spare, *_, own})
    heads = ["Workload", "The tracer", "Steady slowdown", "Our estimate", "Start cost", "Rounds"]
    table("Default budget", heads, rows)
