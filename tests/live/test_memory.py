"""Memory of real jobs, against torch.profiler, torch's own account and the kernel's."""

import contextlib
import os
import re
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import tracer
from tests.support.findings import findings_of, place_named, place_of
from tests.support.harness import PROGRAMS, Target, Tracer, attached, line_named, wait_until

LIMIT = 150 << 20


def start(program):
    return contextlib.closing(Target([sys.executable, PROGRAMS / program]))


def of_kind(recording, kind):
    return {
        each["evidence"]["pid"]: each for each in findings_of(recording) if each["kind"] == kind
    }


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    with start("memory_job.py") as job:
        job.steps(2)
        found = SimpleNamespace(kept_bytes=job.kept_bytes())
        with attached(tmp_path_factory.mktemp("memory") / "recording", job, "--memory") as session:
            job.steps(1)
            times = [time.time_ns()]
            found.profiled = job.profiled()
            times.append(time.time_ns())
            job.steps(20, "leaking")
            times.append(time.time_ns())
            assert job.too_large() == "caught"
    found.recording = session.recording
    with tracer.open(session.recording.path) as view:
        found.step = view.between_ns(*times[:2]).report("memory")
        found.leaking = view.between_ns(*times[1:]).report("memory")
    return found


def test_bytes_by_operator_equal_the_profilers(followed):
    expected = dict(followed.profiled)
    assert len(expected) > 8
    assert {row.name or "": row.allocated_bytes for row in followed.step.operators} == expected


def test_live_bytes_are_exact_and_backward_goes_to_the_forward_line(followed):
    live = {row.line: row.live_bytes for row in followed.leaking.rows if row.live_bytes}
    at = {name: line_named("memory_job.py", name) for name in ("input", "forward", "validation")}
    gradients = 4 * (257 * 1024 + 1025 * 10)
    assert live.keys() == set(at.values())
    assert live[at["forward"]] == gradients
    assert live[at["input"]] == 20 * 128 * (256 * 4 + 8)
    assert live[at["input"]] + live[at["validation"]] == 20 * followed.kept_bytes
    modules = {row.module: row.live_bytes for row in followed.leaking.modules}
    assert modules == {"0": 4 * 257 * 1024, "1": 20 * 128 * 1024 * 4, "2": 4 * 1025 * 10}


def test_a_failed_allocation_is_found_although_it_was_caught(followed):
    findings = [
        each for each in findings_of(followed.recording) if each["kind"] in ("oom", "errors")
    ]
    assert [(each["kind"], place_of(each), each["evidence"]["bytes"]) for each in findings] == [
        ("oom", place_named("memory_job.py", "too_large"), 2**60)
    ]


@pytest.fixture
def cgroup():
    """A new one with a limit, inside the one that the tests run in where that may have children."""
    own = dict(re.findall(r"^\d+:([^:]*):/(.*)$", Path("/proc/self/cgroup").read_text(), re.M))
    root = Path("/sys/fs/cgroup")
    if "memory" in own:
        parent, limits = root / "memory" / own["memory"], {"memory.limit_in_bytes": LIMIT}
        limits["memory.swappiness"] = 0
    else:
        parents = (root / each for each in (Path(own[""]), *Path(own[""]).parents))
        able = (p for p in parents if "memory" in (p / "cgroup.subtree_control").read_text())
        parent, limits = next(able, None), {"memory.max": LIMIT, "memory.swap.max": 0}
    if parent is None or not os.access(parent, os.W_OK):
        pytest.skip("no memory cgroup can be made here")
    (folder := parent / f"tracer-test-{os.getpid()}").mkdir()
    try:
        for name, value in limits.items():
            if (folder / name).exists():
                (folder / name).write_text(str(value))
        yield folder
    finally:
        wait_until(lambda: not (folder / "cgroup.procs").read_text(), "the cgroup is empty")
        folder.rmdir()


def status_bytes(pid, name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def test_a_worker_that_is_killed_at_its_cgroups_limit_names_its_line(cgroup, start_tracer):
    with start("heap_job.py") as job:
        # The worker may map these libraries' pages too, which its cgroup is not charged for.
        shared_bytes = status_bytes(job.pid, "RssFile")
        worker = job.fork_a_glutton(str(cgroup))
        session = start_tracer("attach", "--pid", job.pid)
        session.wait_for_line("tracing ")
        assert job.feed() == -signal.SIGKILL
    recording = session.finish()
    found = of_kind(recording, "oom")
    assert found.keys() == {worker}  # its parent got the same signal, from us
    evidence, line = found[worker]["evidence"], place_named("heap_job.py", "glutton")
    assert place_of(found[worker]) == line and line in evidence["stacks"][0]["frames"]
    assert evidence["killed"] and evidence["limit_bytes"] == LIMIT
    assert 0 < evidence["grown_bytes"] <= LIMIT + shared_bytes


JOBS = {
    "memory_job.py": ("leaking", "train", "growing_sequences", "loading", "serving"),
    "heap_job.py": ("arrays", "objects", "caching"),
}


@pytest.mark.heavy
def test_leaks_are_found_on_default_settings_and_healthy_jobs_have_none(tmp_path):
    with contextlib.ExitStack() as stack:
        jobs = {
            name: stack.enter_context(start(program))
            for program, names in JOBS.items()
            for name in names
        }
        kept_bytes = jobs["leaking"].kept_bytes()
        for name, job in jobs.items():
            job.run(name)
        pids = {job.pid: name for name, job in jobs.items()}
        session = Tracer(tmp_path / "recording", "attach", "--pid", ",".join(map(str, pids)))
        stack.callback(session.close)
        session.wait_for_line("tracing ")
        sizes, until_ns = [], time.time_ns() + 16 * 10**9

        def is_over():
            sizes.append((time.time_ns(), {pid: status_bytes(pid, "RssAnon") for pid in pids}))
            return time.time_ns() > until_ns

        wait_until(is_over, "the jobs have run", pause_s=0.2)
        recording = session.stop()
    found = {pids.get(pid): each for pid, each in of_kind(recording, "leak").items()}
    assert {name: place_of(each) for name, each in found.items()} == {
        "leaking": place_named("memory_job.py", "validation"),
        "arrays": place_named("heap_job.py", "arrays"),
        "objects": place_named("heap_job.py", "objects"),
    }
    # It takes a window of two steps, which a loaded host may not afford.
    assert found["leaking"]["evidence"]["tensor_bytes_per_step"] in (kept_bytes, None)
    for each in found.values():
        evidence, pid = each["evidence"], each["evidence"]["pid"]
        (began_ns, first), *_, (ended_ns, last) = (s for s in sizes if s[0] >= evidence["start_ns"])
        rate = (last[pid] - first[pid]) / (ended_ns - began_ns) * 1e9
        assert evidence["probable"] and evidence["bytes_per_second"] == pytest.approx(rate, rel=0.2)
