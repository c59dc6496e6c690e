"""Children by fork, spawn and exec, and several targets at once."""

import json
from collections import Counter

import pytest

from tests.support.harness import changed_code_bytes, line_named, wait_until


def branches_by_pid(recording):
    return Counter(s["pid"] for s in recording.spans("native") if s["name"] == "demo::branch")


@pytest.mark.core
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_new_child_is_followed(method, job, attach, libdemo):
    tracer = attach(job)
    worker = job.start_worker(method, libdemo)
    wait_until(lambda: job.use_worker() or tracer.recording.count("demo::branch"), "it is traced")
    job.end_worker()
    wait_until(lambda: tracer.recording.process(worker)["exited"], "its exit is noticed")
    recording = tracer.stop()
    spans = recording.spans("native")
    assert {span["pid"] for span in spans} == {worker}
    assert spans[-1]["stack"][0]["line"] == line_named("native_job.py", "worker")
    assert recording.process(worker)["parent"] == job.pid
    assert worker in {gap["pid"] for gap in recording.spans("gap")}


def test_children_from_before_attach_and_several_pids(start_job, attach, libdemo):
    first, second = start_job(), start_job()
    worker = first.start_worker("fork", libdemo)
    tracer = attach(first, "--pid", second.pid)
    first.call("branch")
    first.use_worker()
    first.end_worker()
    first.close()
    second.call("branch", 1, 2)
    assert branches_by_pid(tracer.stop()) == {first.pid: 1, worker: 1, second.pid: 2}


def test_ranks_come_from_the_environment(start_job, attach, monkeypatch):
    plain = start_job()
    monkeypatch.setenv("RANK", "2")
    ranked = start_job()
    tracer = attach(plain, "--pid", ranked.pid)
    plain.call("leaf")
    ranked.call("forward")
    recording = tracer.stop()
    assert [span["rank"] for span in recording.spans("native")] == [None, 2, 2]
    rows = json.loads(recording.command("report", "--by", "op", "--ranks", "2", "--json"))["rows"]
    assert {row["name"]: row["calls"] for row in rows} == {"demo::forward": 1, "demo::leaf": 1}


def test_without_children_a_fork_loses_the_breakpoints_it_inherited(job, attach, libdemo):
    tracer = attach(job, "--no-children")
    worker = job.start_worker("fork", libdemo)
    wait_until(lambda: not changed_code_bytes(worker, "libdemo"), "the child is clean")
    job.use_worker()
    job.call("branch")
    job.end_worker()
    recording = tracer.stop()
    assert branches_by_pid(recording) == {job.pid: 1}
    assert [info["pid"] for info in recording.manifest["processes"]] == [job.pid]


@pytest.mark.heavy
def test_the_state_of_dead_children_is_freed(job, attach):
    """There is room for 256 processes at once."""
    tracer = attach(job)
    job.short_children(300, 0.04)
    recording = tracer.stop()
    assert "children_untracked" not in recording.manifest["counters"]
    assert len(recording.manifest["processes"]) > 256
