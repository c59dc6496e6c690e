"""A tracer that is kept waiting: by a file system, or for a CPU."""

import contextlib
import os
import signal
import sys
import time

import pytest

from tests.support.daemons import Daemon
from tests.support.harness import (
    PROGRAMS,
    TIMEOUT_S,
    changed_code_bytes,
    is_running,
    line_named,
    wait_until,
)

JOB = "native_job.py"


@pytest.fixture
def mount(start_target, libdemo, tmp_path):
    """The server of a mount that has libdemo, and the path to that."""
    (folder := tmp_path / "mount").mkdir()
    program = PROGRAMS / "fuse_mount.py"
    server = start_target("unshare", "-m", sys.executable, program, libdemo, folder)
    return server.process, f"/proc/{server.pid}/root{folder}/libdemo.so"


def test_a_library_on_a_hung_mount_delays_only_its_own_target(mount, start_job):
    server, library = mount
    stuck, other = start_job(), start_job()
    stuck.load(library)
    with contextlib.closing(Daemon()) as daemon, contextlib.ExitStack() as cleanup:
        daemon.start()
        cleanup.callback(server.kill)  # or nothing that has the file open could end
        server.send_signal(signal.SIGSTOP)
        options = {"probes": ["libdemo.so:demo::*"], "budget": "off"}
        daemon.ask("attach", pids=[stuck.pid], **options)
        daemon.ask("attach", pids=[other.pid], **options)
        daemon.wait_for_log("libdemo.so is not traced: Its file system does not answer")
        recording = daemon.recording(daemon.wait_for(other.pid))
        other.call("branch")
        wait_until(lambda: recording.count("demo::branch"), "the other target is traced")
        server.send_signal(signal.SIGCONT)
        recording = daemon.recording(daemon.wait_for(stuck.pid))
        wait_until(lambda: stuck.call("branch") and recording.count("demo::branch"), "it is too")
        daemon.stop()


@pytest.mark.heavy
def test_stacks_are_whole_again_after_definitions_were_lost(start_target, attach, libdemo):
    """The watchdog takes out the probe that lets stacks be remembered, so the ring fills."""
    job = start_target(sys.executable, PROGRAMS / "deep_job.py", libdemo)
    tracer = attach(job, "--budget", "2")
    tracer.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: not changed_code_bytes(job.pid, "libdemo"), "the watchdog has fired")
    job.spin_deep_down(2)
    job.start_idle_threads(1)  # it falls asleep unseen
    tracer.process.send_signal(signal.SIGCONT)
    wait_until(lambda: job.call("branch") and tracer.recording.count("demo::branch"), "it resumes")
    resumed_ns = time.time_ns()
    job.spin_deep_down(0.7)
    job.nap(0.7)
    recording = tracer.stop()
    lost = recording.manifest["counters"]["definitions_lost"]
    assert lost
    assert f"lost events {lost:,}" in tracer.summary
    later = recording.query(
        f"""select line, doubt, count(*), max(len(frame_ids))
            from samples left join stacks using (stack_id) left join frames on frame_id = site_id
            where time_ns > {resumed_ns} group by all"""
    )
    by_line = {line: (count, depth) for line, doubt, count, depth in later if not doubt}
    assert by_line[line_named(JOB, "spin")][1] > 60
    assert line_named(JOB, "nap") in by_line
    whole = sum(count for line, (count, _) in by_line.items() if line)
    assert whole >= 0.9 * sum(row[2] for row in later), later


@pytest.mark.parametrize(("ring", "calls"), [("definitions", 25_000), ("spans", 150_000)])
def test_a_ring_that_is_a_quarter_full_is_drained_before_its_time(job, attach, ring, calls):
    tracer = attach(job, prefix=(sys.executable, PROGRAMS / "drowsy_tracer.py"))
    if ring == "definitions":
        job.many_sites(calls)
    else:
        job.call("many", calls)
    wait_until(lambda: tracer.recording.count("demo::leaf"), "the ring is drained")
    assert tracer.stop().count("demo::leaf") == calls
    assert "lost events 0" in tracer.summary


def test_a_slow_start_shows_progress_and_ends_at_ctrl_c(job, start_tracer):
    tracer = start_tracer("attach", "--pid", job.pid)
    supervisor = wait_until(tracer.supervisor, "it has a supervisor", pause_s=0.001)
    os.kill(supervisor, signal.SIGSTOP)
    try:
        tracer.wait_for_line("attaching: ")
        tracer.process.send_signal(signal.SIGINT)
        tracer.process.wait(TIMEOUT_S)
    finally:
        os.kill(supervisor, signal.SIGCONT)
    assert not tracer.finish().path.exists()
    wait_until(lambda: not is_running(supervisor), "the supervisor has ended too")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_each_call_of_a_new_worker_is_recorded_or_lies_in_a_gap(method, job, attach, libdemo):
    tracer = attach(job)
    calls = []

    def call():
        began_ns = time.time_ns()
        job.use_worker()
        calls.append((began_ns, time.time_ns()))

    tracer.process.send_signal(signal.SIGSTOP)
    worker = job.start_worker(method, libdemo)
    call()
    tracer.process.send_signal(signal.SIGCONT)
    wait_until(lambda: call() or tracer.recording.count("demo::branch"), "it is traced")
    job.end_worker()
    spans = tracer.stop().spans()
    known = [span for span in spans if span["kind"] == "gap" or span["name"] == "demo::branch"]
    for began_ns, ended_ns in calls:
        assert any(
            span["pid"] == worker and span["start_ns"] <= ended_ns and span["end_ns"] >= began_ns
            for span in known
        ), (began_ns, known)
