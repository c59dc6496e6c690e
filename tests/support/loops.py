"""Runs programs that loop until told to stop, and traces them until they have enough steps."""

import bisect
import contextlib
import sys
from types import SimpleNamespace

import tracer as api
from tests.support.harness import PROGRAMS, Target, Tracer, wait_until

JOB = "steps_job.py"


def steps_so_far(path):
    with api.open(path) as recording:
        return recording.sql("FROM steps ORDER BY start_ns").to_pylist()


def has_whole_step(steps):
    return len(steps) > 10 and any(step["traced"] for step in steps)


@contextlib.contextmanager
def looping(folder, *kinds, program=JOB):
    """Targets that each run one kind of loop. Afterwards each has its `stamps`."""
    with contextlib.ExitStack() as stack:
        jobs = {}
        for kind in kinds:
            target = stack.enter_context(
                contextlib.closing(Target([sys.executable, PROGRAMS / program]))
            )
            target.run_until(kind, folder / "stop")
            jobs[kind] = SimpleNamespace(target=target, pid=target.pid)
        yield jobs
        (folder / "stop").touch()
        for job in jobs.values():
            job.stamps = job.target.result()


def trace(folder, jobs, *options, enough=has_whole_step):
    """Until `enough` holds of the steps of each job."""
    pids = [job.pid for job in jobs]
    arguments = ("attach", "--pid", ",".join(map(str, pids)), *options)
    with contextlib.closing(Tracer(folder / "rec", *arguments)) as tracer:
        tracer.wait_for_line("tracing ")

        def is_done():
            steps = steps_so_far(tracer.recording.path)
            return all(enough([step for step in steps if step["pid"] == pid]) for pid in pids)

        wait_until(is_done, "there are enough steps", pause_s=0.5)
        recording = tracer.stop()
    steps = steps_so_far(recording.path)
    for job in jobs:
        job.recording, job.steps = recording, [step for step in steps if step["pid"] == job.pid]


def record_loop(folder, target, function):
    """Checks that each round of a `puppet.repeat_until` is one step.

    Gives the steps, and the spans of one that was traced.
    """
    job = SimpleNamespace(pid=target.pid)
    getattr(target, function)(folder / "stop")
    try:
        # A marker without a hint is found in windows, which a loaded host makes rare.
        trace(folder, [job], "--budget", "20")
    finally:
        (folder / "stop").touch()
        stamps = target.result()
    rounds = [bisect.bisect(stamps, step["start_ns"]) for step in job.steps]
    assert rounds == list(range(rounds[0], rounds[0] + len(rounds)))
    start_ns, end_ns = next((s["start_ns"], s["end_ns"]) for s in job.steps if s["traced"])
    return job.steps, [s for s in job.recording.spans() if start_ns <= s["start_ns"] < end_ns]
