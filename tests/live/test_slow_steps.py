"""What `diagnose`, `diff` and the estimates say of real jobs, on default settings."""

import bisect
import json
import os
import statistics
import subprocess
import sys

import pytest

from tests.support.findings import findings_of, let_pass, only, place_named, place_of
from tests.support.harness import wait_until
from tests.support.loops import looping, trace

JOB = "slow_job.py"
HEALTHY = ["vision", "varying_lengths", "generation", "server", "four_batches"]
# Neither has an optimizer, nor a call that comes at even intervals on a loaded host.
NAMED_STEPS = {"server": "range:request", "generation": "op:argmax"}


def record(folder, kind, steps, *options, traced=0):
    """Until there are that many steps, of which `traced` were traced whole."""

    def enough(seen):
        return len(seen) >= steps and sum(step["traced"] for step in seen) >= traced

    with looping(folder, kind, program=JOB) as jobs:
        trace(folder, jobs.values(), *options, enough=enough)
    return jobs[kind]


def report(job, *options):
    return json.loads(job.recording.command("report", "--json", "--limit", 0, *options))


def own_count(job):
    """How many steps the job itself counted during the recording."""
    process = job.recording.process(job.pid)
    first, last = (bisect.bisect(job.stamps, process[end]) for end in ("started_ns", "until_ns"))
    return last - first


def assert_estimate(row, calls):
    """Right within 2%, or else shown as a range that holds the truth."""
    if bounds := row["estimated_calls_range"]:
        assert bounds[0] <= calls <= bounds[1]
    else:
        assert row["estimated_calls"] == pytest.approx(calls, rel=0.02)


@pytest.mark.heavy
def test_requests_wait_for_a_lock_whose_holder_sleeps(tmp_path):
    job = record(tmp_path, "locked_server", 50, "--step", "range:request")
    findings = findings_of(job.recording)
    found = only(findings, "lock", beside=["slow-step"])
    evidence = found["evidence"]
    assert place_of(found) == place_named(JOB, "lock")
    assert f"{evidence['holder_file']}:{evidence['holder_line']}" == place_named(JOB, "refresh")
    assert evidence["waiters"] > 1
    assert place_of(only(findings, "slow-step", beside=["lock"])) == place_named(JOB, "refresh")


@pytest.mark.heavy
def test_every_20th_step_of_a_trainer_is_slow_in_a_callback(tmp_path):
    job = record(tmp_path, "trainer", 110)
    # Loading takes 16 ms of this small model's step.
    found = only(findings_of(job.recording), "slow-step", beside=["dataloader"])
    assert (place_of(found), found["evidence"]["period"]) == (place_named(JOB, "dump"), 20)
    stages = report(job)["summary"]["steps"]["stages_ns"]
    assert min(stages["forward"], stages["backward"], stages["data"]) > 0


@pytest.mark.heavy
@pytest.mark.parametrize("budget", ["2", "off"])
def test_a_long_operator_is_two_calls_a_turn(tmp_path, start_tracer, budget):
    with looping(tmp_path, "long_operator", program=JOB) as jobs:
        job = jobs["long_operator"]
        tracer = start_tracer("attach", "--pid", job.pid, "--budget", budget)
        tracer.wait_for_line("tracing ")
        let_pass(job.pid, 1)
        wanted = "aten::gru" if budget == "off" else "aten::tanh_"
        wait_until(lambda: tracer.recording.count(wanted), "calls have been traced")
        job.recording = tracer.stop()
    (row,) = (row for row in report(job)["rows"] if place_of(row) == place_named(JOB, "gru"))
    turns = [job.recording.count(name) for name in ("aten::zeros", "aten::gru")]
    assert (row["calls"] or 0) == pytest.approx(sum(turns), abs=2)
    if budget == "2":  # where a window may hold nothing but the inside of one call
        assert {found["kind"] for found in findings_of(job.recording)} <= {"cpu-starved"}
        assert (row["estimated_calls_range"] or [row["estimated_calls"] or 0])[
            0
        ] <= 2.04 * own_count(job)


@pytest.fixture(scope="module")
def accumulating(tmp_path_factory):
    return [
        record(tmp_path_factory.mktemp(kind), kind, steps, traced=2)
        for kind, steps in (("one_batch", 600), ("four_batches", 200))
    ]


@pytest.mark.heavy
def test_a_step_of_four_batches_is_compared_with_a_step_of_one(accumulating):
    before, after = (job.recording for job in accumulating)
    diff = json.loads(before.command("diff", after.path, "--json", "--all"))
    for side, job in zip(("before", "after"), accumulating, strict=True):
        ends = [bisect.bisect(job.stamps, s["end_ns"]) for s in job.steps if not s["slowed"]]
        own_ns = statistics.median_low(job.stamps[at - 1] - job.stamps[at - 2] for at in ends)
        assert diff[side]["step_ns"] == pytest.approx(own_ns, rel=0.1)
    (row,) = (row for row in diff["lines"] if row["place"] == place_named(JOB, "batch"))
    assert row["after_calls"] == pytest.approx(4 * row["before_calls"], rel=0.1)
    assert row["verdict"] == "slower"
    assert before.command("diff", after.path).startswith("Step time: p50 ")


@pytest.mark.heavy
def test_estimated_calls_are_those_that_the_job_counted(accumulating):
    for job, batches in zip(accumulating, (1, 4), strict=True):
        (row,) = (r for r in report(job, "--by", "op")["rows"] if r["name"] == "aten::linear")
        calls = 2 * batches * own_count(job)
        assert_estimate(row, calls)


@pytest.mark.exhaustive
@pytest.mark.parametrize("hogs", [0, 1], ids=["as it is", "loaded"])
@pytest.mark.parametrize("kind", HEALTHY)
def test_a_healthy_job_has_no_findings(tmp_path, request, kind, hogs):
    for _ in range(hogs * len(os.sched_getaffinity(0))):
        hog = subprocess.Popen([sys.executable, "-c", "while True: pass"])
        request.addfinalizer(hog.wait)
        request.addfinalizer(hog.kill)
    options = ("--step", NAMED_STEPS[kind]) if kind in NAMED_STEPS else ()
    job = record(tmp_path, kind, 100, *options)
    # On a loaded machine the job does lack CPUs.
    assert [f for f in findings_of(job.recording) if f["kind"] != "cpu-starved"] == []
