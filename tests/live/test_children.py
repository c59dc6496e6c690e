"""Children by fork, spawn and exec, and several targets at once."""

import json
import signal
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


def test_idle_forks_have_no_probes_until_they_work(job, attach, libdemo):
    """Even without a budget, once there are more than a few."""
    early = [job.start_worker("fork", libdemo) for _ in range(10)]
    tracer = attach(job)
    assert changed_code_bytes(job.pid, "libdemo")
    assert not any(changed_code_bytes(pid, "libdemo") for pid in early)
    late = job.start_worker("fork", libdemo)
    wait_until(lambda: not changed_code_bytes(late, "libdemo"), "what it inherited is cleared")
    wait_until(
        lambda: job.use_worker() or changed_code_bytes(late, "libdemo"), "it works", pause_s=0
    )
    wait_until(lambda: job.use_worker() or tracer.recording.count("demo::branch"), "it is traced")
    job.call("branch")
    recording = tracer.stop()
    for _ in (*early, late):
        job.end_worker()
    assert branches_by_pid(recording).keys() == {job.pid, late}
    assert branches_by_pid(recording)[job.pid] == 1
    idle = [gap for gap in recording.spans("gap") if gap["name"] == "idle"]
    assert {gap["pid"] for gap in idle} == {*early, late}
    for info in map(recording.process, early):
        assert info["idle_ns"] == info["until_ns"] - info["started_ns"]
    sampled = recording.query(
        """select distinct pid from samples join stacks using (stack_id)
           join frames on frame_id = site_id where file like '%native_job.py'"""
    )
    assert set(early) <= {pid for (pid,) in sampled}


def test_a_fork_that_ends_unseen_is_a_gap(job, attach, libdemo):
    tracer = attach(job)
    tracer.process.send_signal(signal.SIGSTOP)
    worker = job.start_worker("fork", libdemo)
    job.use_worker()
    job.end_worker()
    tracer.process.send_signal(signal.SIGCONT)
    wait_until(lambda: tracer.recording.process(worker), "it is listed")
    recording = tracer.stop()
    assert [span["kind"] for span in recording.spans() if span["pid"] == worker] == ["gap"]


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
