"""How much slower a job runs with every call traced, and under other tools, in shuffled rounds."""

import random
import signal
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.job_pace import JobPace
from benchmarks.logged_job import logged_job, wait
from benchmarks.support import attached, interval, progress, scratch, table

_SECONDS = 1


def _every_call(job, _log):
    with attached(job, "--budget", "off") as tracer:
        time.sleep(0.3)  # while the tracer shows the stacks
        stretch = wait(_SECONDS)
        assert not tracer.stop().process(job.pid)["lost_events"]
    return stretch


def _profiled(job, log):
    """The profiler's work at its end is not counted."""
    job.send_signal(signal.SIGUSR1)
    log.wait_for_steps(2)
    stretch = wait(_SECONDS)
    job.send_signal(signal.SIGUSR1)
    time.sleep(0.05)
    log.wait_for_steps(2)
    return stretch


def _under_py_spy(job, *flags):
    with scratch() as folder:
        command = [Path(sys.executable).with_name("py-spy"), "record", *flags, "-f", "raw"]
        command += ["-o", folder / "samples", "--pid", str(job.pid)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as spy:
            spy.stdout.readline()
            time.sleep(1 if flags else 0.1)  # while it loads symbols
            stretch = wait(_SECONDS)
            spy.send_signal(signal.SIGINT)
            spy.communicate()
    return stretch


_WAYS = {
    "`--budget off`": _every_call,
    "`torch.profiler`": _profiled,
    "`py-spy`": lambda job, _: _under_py_spy(job),
    "`py-spy --native`": lambda job, _: _under_py_spy(job, "--native"),
    "Control": lambda *_: wait(_SECONDS),
}


def _row(name, rounds):
    stretches, order = {way: [] for way in _WAYS}, random.Random(0)
    with logged_job(name) as (job, log):
        untraced = [wait(2 * _SECONDS)]
        for _ in range(rounds):
            for way in order.sample(list(_WAYS), len(_WAYS)):
                stretches[way].append(_WAYS[way](job, log))
            untraced.append(wait(1.5 * _SECONDS))
        pace = JobPace(*log.read())
    pace.fit(untraced)
    losses = [pace.losses(each, _SECONDS * 10**9) for each in stretches.values()]
    added = [interval([loss / (1 - loss) for loss in each]) for each in losses]
    (ours, _), (theirs, error), *_ = added
    share = f"{ours / theirs:.2f}" if theirs > error else "too small to tell"
    return [name, *(f"{1 + mean:.2f}× ± {error:.2f}" for mean, error in added), share]


def every_call(options):
    rows = []
    for name in (name for name in options.workloads if name != "ranks"):
        progress(f"every call: {name}")
        rows.append(_row(name, options.rounds))
    table("Every call", ["Workload", *_WAYS, "Our added time, of the profiler's"], rows)
