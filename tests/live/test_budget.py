"""The budget and the samples. How large the slowdown really is, the benchmarks measure."""

import contextlib
import json
import signal
from collections import Counter
from pathlib import Path

import pytest

from tests.support.harness import changed_code_bytes, line_named, wait_until

JOB = "native_job.py"


def gap_reasons(recording):
    return Counter(gap["attrs"]["reason"] for gap in recording.spans("gap"))


def states_by_line(recording):
    """In hundredths of a second."""
    rows = recording.query(
        """select line, state, sum(weight_ns) / 1e7 from samples
           join stacks using (stack_id) join frames on frame_id = frame_ids[1] group by all"""
    )
    return Counter({(line, state): count for line, state, count in rows})


def wait_for_seconds(tracer, pid, seconds):
    def elapsed():
        info = tracer.recording.process(pid)
        return info and info["until_ns"] - info["started_ns"] > seconds * 1e9

    wait_until(elapsed, f"{seconds} s are recorded")


def test_a_job_that_fits_is_traced_all_the_time(job, attach):
    tracer = attach(job, "--budget", "2")
    job.start_calling("branch", 1, 0.1)  # so seldom that it fits on a slow machine too
    wait_for_seconds(tracer, job.pid, 2)
    calls = job.stop_calling()
    recording = tracer.stop()
    assert recording.count("demo::branch") == calls
    assert "budget" not in gap_reasons(recording)


def perf_events_of(pid):
    count = 0
    for fd in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # it was closed meanwhile
            count += "perf_event" in str(fd.readlink())
    return count


@pytest.mark.heavy
def test_threads_that_switch_very_often_lose_their_clocks_but_none_of_their_time(job, attach):
    tracer = attach(job, "--budget", "2")
    supervisor = tracer.supervisor()
    with_clocks = perf_events_of(supervisor)
    job.start_switching()
    wait_until(lambda: perf_events_of(supervisor) < with_clocks, "the clocks are closed")
    wait_until(lambda: tracer.recording.manifest["counters"].get("clock_pauses", 0) > 1, "a return")
    recording = tracer.stop()
    assert "threads switched so often" in tracer.log + tracer.summary
    threads = recording.query(
        f"""select sum(weight_ns) / (max(time_ns) - min(time_ns)),
                   count(*) filter (state = 'running' and doubt = 'unreadable')
            from samples left join stacks using (stack_id) where tid <> {job.pid} group by tid"""
    )
    assert len(threads) == 2
    assert all(0.7 < share < 1.3 for share, _ in threads), threads
    assert sum(without_stack for _, without_stack in threads) > 0
    assert any(line == line_named(JOB, "relay") for line, _ in states_by_line(recording))


@pytest.mark.heavy
def test_a_hot_job_is_traced_in_windows_with_gaps_between(job, attach):
    job.start_calling("many", 1000)
    tracer = attach(job, "--budget", "5")
    wait_for_seconds(tracer, job.pid, 6)
    recording = tracer.stop()
    info = recording.process(job.pid)
    assert gap_reasons(recording)["budget"] >= 2
    assert 0 < info["traced_ns"] < 0.2 * (info["until_ns"] - info["started_ns"])
    assert recording.count("demo::leaf") > 100
    inside_gaps = recording.query(
        """select count(*) from spans as call, spans as gap
           where call.kind = 'native' and gap.kind = 'gap'
             and call.start_ns > gap.start_ns + 1e6 and call.start_ns < gap.end_ns"""
    )
    assert inside_gaps == [(0,)]
    ((gaps_ns,),) = recording.query("select sum(end_ns - start_ns) from spans where kind = 'gap'")
    assert gaps_ns + info["traced_ns"] == info["until_ns"] - info["started_ns"]


@pytest.mark.heavy
def test_the_budget_holds_when_the_rate_jumps(job, attach):
    job.start_calling("leaf", 1, 0.01)
    tracer = attach(job, "--budget", "2")
    wait_for_seconds(tracer, job.pid, 1)
    job.start_calling("many", 1000)
    wait_for_seconds(tracer, job.pid, 12)
    info = tracer.stop().process(job.pid)
    probes_ns = info["overhead_ns"] - info["contention_ns"]  # the rest depends on the host's load
    assert 0.005 < probes_ns / (info["until_ns"] - info["started_ns"]) < 0.025


def test_a_function_that_is_first_used_later_is_found(job, attach):
    job.start_calling("many", 1000)
    tracer = attach(job, "--budget", "5")
    wait_until(lambda: tracer.recording.count("demo::leaf"), "the first window")
    job.stop_calling()
    job.start_calling("descend", 3)
    wait_until(lambda: tracer.recording.count("demo::descend"), "the new function has spans")
    tracer.stop()


@pytest.mark.core
def test_a_call_that_outlasts_its_window_is_inferred(job, attach):
    tracer = attach(job, "--budget", "2")
    job.start_blocking()
    job.call("many", 200_000)
    recording = tracer.stop()
    block = next(span for span in recording.spans("native") if span["name"] == "demo::block")
    gap = next(span for span in recording.spans("gap") if span["attrs"]["reason"] == "budget")
    assert (block["status"], block["end_ns"]) == ("inferred", gap["start_ns"])


def test_the_watchdog_takes_the_probes_out_of_a_stopped_tracers_target(job, attach):
    tracer = attach(job, "--budget", "2")
    assert changed_code_bytes(job.pid, "libdemo")
    tracer.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: not changed_code_bytes(job.pid, "libdemo"), "the probes are out")
    tracer.process.send_signal(signal.SIGCONT)
    wait_until(lambda: job.call("branch") and tracer.recording.count("demo::branch"), "it resumes")
    assert gap_reasons(tracer.stop())["watchdog"] == 1


def test_collections_are_seen_between_windows(job, attach):
    job.start_calling("many", 1000)
    tracer = attach(job, "--budget", "2")
    for _ in range(20):
        job.collect_and_import("sys")
        job.nap(0.05)
    collect = line_named(JOB, "collect")
    assert sum(span["stack"][0]["line"] == collect for span in tracer.stop().spans("gc")) == 20


@pytest.mark.parametrize("budget", ["2", "off"])
def test_samples_give_each_line_its_time_and_state(budget, job, attach):
    tracer = attach(job, "--budget", budget)
    job.spin(1)
    job.nap(0.5)
    recording = tracer.stop()
    samples = states_by_line(recording)
    spin, nap = line_named(JOB, "spin"), line_named(JOB, "nap")
    assert 80 <= samples[spin, "running"] <= 110  # of one second of CPU time
    assert samples[nap, "blocked"] >= 40
    assert samples[nap, "running"] + samples[spin, "blocked"] <= 3
    report = json.loads(recording.command("report", "--json"))
    assert f"{JOB}:{spin}" in json.dumps(report["rows"][0])


@pytest.mark.heavy
def test_hundreds_of_threads_are_sampled_less_often_and_keep_their_time(job, attach):
    job.start_idle_threads(400)
    tracer = attach(job, "--budget", "1")
    is_thinned = lambda: "less often" in str(tracer.recording.manifest["notes"])  # noqa: E731
    wait_until(is_thinned, "the sampling is thinned")
    job.spin(2)
    recording = tracer.stop()
    spin = line_named(JOB, "spin")
    ((samples, seconds),) = recording.query(
        f"""select count(*), sum(weight_ns) / 1e9 from samples join stacks using (stack_id)
            join frames on frame_id = frame_ids[1] where line = {spin} and state = 'running'"""
    )
    assert samples < 110 and 1.4 < seconds < 2.6


def test_samples_tell_the_gil_from_the_cpu(job, attach):
    tracer = attach(job)
    wait_for_seconds(tracer, job.pid, 0.1)  # delays count from the first segment
    job.fight_for_the_gil(0.3)
    job.share_one_cpu(0.5)
    recording = tracer.stop()
    samples = states_by_line(recording)
    assert samples[line_named(JOB, "spin"), "gil"] > 50
    assert samples[line_named(JOB, "hash"), "runnable"] > 20
    assert samples[line_named(JOB, "hash"), "gil"] < 10
    assert recording.query("select max(cpu_delay_ns) > 1e8 from threads") == [(True,)]
    assert recording.query("select 1 from samples where function = '_PyEval_EvalFrameDefault'")


@pytest.mark.core
def test_a_job_that_hung_before_we_came_shows_where(job, attach):
    job.start_blocking()
    tracer = attach(job, "--budget", "2")
    wait_for_seconds(tracer, job.pid, 1)
    recording = tracer.stop()
    block = line_named(JOB, "block")
    assert f"{JOB}:{block}" in tracer.log
    assert states_by_line(recording)[block, "blocked"] > 0
