"""What the benchmarks share: targets, tracers, and honest numbers."""

import contextlib
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.harness import PROGRAMS, Target, Tracer, children_of

# Student's t for a 95% interval, by degrees of freedom; between entries the wider one holds.
_T = {1: 12.71, 2: 4.3, 3: 3.18, 4: 2.78, 5: 2.57, 7: 2.36, 9: 2.26, 14: 2.14, 19: 2.09, 29: 2.05}


def interval(values):
    """The mean, and the half-width of its 95% confidence interval."""
    t = _T[max(freedom for freedom in _T if freedom < len(values))]
    return statistics.fmean(values), t * statistics.stdev(values) / math.sqrt(len(values))


def difference(values, baseline):
    """That of the two means, and the half-width of its 95% confidence interval."""
    (mean, error), (base, base_error) = interval(values), interval(baseline)
    return mean - base, math.hypot(error, base_error)


def table(title, heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    print(f"\n### {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines), flush=True)


def progress(text):
    print(text, file=sys.stderr, flush=True)


def workload(name):
    command = [sys.executable, "-m", "benchmarks.workloads", name]
    return contextlib.closing(Target(command, stderr=subprocess.DEVNULL))


@contextlib.contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="tracer-bench-") as folder:
        yield Path(folder)


@contextlib.contextmanager
def native_job():
    with scratch() as folder:
        library = folder / "libdemo.so"
        subprocess.run(["c++", "-O2", "-shared", "-fPIC", PROGRAMS / "demo.cpp", "-o", library])
        command = [sys.executable, PROGRAMS / "native_job.py", library]
        with contextlib.closing(Target(command)) as job:
            yield job


@contextlib.contextmanager
def attached(target, *arguments, **options):
    """A tracer whose probes are live. It serves HTTP, as it would for a user."""
    with scratch() as folder:
        arguments = ("--pid", target.pid, "--listen", "127.0.0.1:0", *arguments)
        tracer = Tracer(folder / "recording", "attach", *arguments, **options)
        with contextlib.closing(tracer):
            tracer.announcement = tracer.wait_for_line("tracing ")
            yield tracer


def usage(tracer):
    """CPU seconds and resident megabytes of the tracer, its supervisor and its server together."""
    seconds = megabytes = 0
    for pid in (tracer.process.pid, *children_of(tracer.process.pid)):
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[11:13]
        seconds += sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
        status = Path(f"/proc/{pid}/status").read_text()
        megabytes += int(re.search(r"VmRSS:\s*(\d+)", status)[1]) * 1024 / 1e6
    return seconds, megabytes
