"""A workload that runs on a core of its own and logs its steps, while the benchmark has another."""

import contextlib
import os
import subprocess
import sys
import time

from benchmarks.step_log import StepLog
from benchmarks.support import scratch
from tests.support.harness import children_of

_CORES = os.sched_getaffinity(0)
SPARE_CORE, JOB_CORE = min(_CORES), max(_CORES)


def wait(seconds):
    """Returns the stretch of time that has passed."""
    began_ns = time.monotonic_ns()
    time.sleep(seconds)
    return began_ns, time.monotonic_ns()


def off_core_ns(job):
    """A clock that runs while none of the job's processes has its core."""
    clocks = (~pid << 3 | 2 for pid in (job.pid, *children_of(job.pid)))  # of their CPU time
    return time.monotonic_ns() - sum(map(time.clock_gettime_ns, clocks))


@contextlib.contextmanager
def logged_job(name):
    """Yields the process and its log, once it is warm. What is started meanwhile is on the spare
    core."""
    with scratch() as folder, contextlib.ExitStack() as cleanup:
        os.sched_setaffinity(0, {SPARE_CORE})
        cleanup.callback(os.sched_setaffinity, 0, _CORES)
        log = StepLog(folder)
        command = ["taskset", "-c", str(JOB_CORE), sys.executable, "-m", "benchmarks.workloads"]
        job = subprocess.Popen([*command, name, folder], stderr=subprocess.DEVNULL)
        cleanup.callback(job.wait)
        cleanup.callback(job.terminate)
        log.wait_for_steps(5)
        time.sleep(0.5)
        yield job, log
