"""What the tests of `tracer diagnose` share."""

import json
import time
from pathlib import Path

from tests.support.harness import PROGRAMS, line_named, wait_until
from tests.support.recordings import run_tracer


def findings_of(*recordings):
    return json.loads(run_tracer("diagnose", *(each.path for each in recordings), "--json").stdout)


def only(findings, kind, beside=()):
    """Nothing else may be found, except a lack of CPUs, which the machine may truly have."""
    allowed = {"cpu-starved", *beside} - {kind}
    (found,) = (each for each in findings if each["kind"] not in allowed)
    assert found["kind"] == kind
    return found


def place_named(program, name):
    return f"{PROGRAMS / program}:{line_named(program, name)}"


def place_of(finding):
    return f"{finding['file']}:{finding['line']}"


def scheduler_ns(pid):
    """The kernel's own count for the main thread: on a CPU, and waiting for one."""
    return [int(word) for word in Path(f"/proc/{pid}/schedstat").read_text().split()[:2]]


def let_pass(pid, seconds):
    """Until the main thread has had that long, not counting its waits for a CPU."""
    clock = lambda: time.monotonic_ns() - scheduler_ns(pid)[1]  # noqa: E731
    until_ns = clock() + seconds * 1e9
    wait_until(lambda: clock() >= until_ns, "the job has run for a while")
