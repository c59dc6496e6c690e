"""Each fault is planted in a real program, and must be the one thing that is found."""

import contextlib
import os
import subprocess
import sys
import time

import pytest

from tests.support.findings import findings_of, let_pass, only, place_named, place_of, scheduler_ns
from tests.support.harness import PROGRAMS, Target, wait_until

heavy = pytest.mark.heavy
# The default budget is the harder case: it sees a small part of the calls.
BUDGETS = ["2", pytest.param("off", marks=heavy)]


def at(name):
    return place_named("faults_job.py", name)


@pytest.fixture(scope="module")
def job():
    with contextlib.closing(Target([sys.executable, PROGRAMS / "faults_job.py"])) as target:
        yield target


@pytest.fixture
def record(job, start_tracer):
    def record(fault, budget="2", seconds=1.2, until=None):
        job.run(fault)
        try:
            tracer = start_tracer("attach", "--pid", job.pid, "--budget", budget)
            tracer.wait_for_line("tracing ")
            let_pass(job.pid, seconds)
            if until:
                wait_until(lambda: until(tracer.recording), "enough has been recorded")
            return tracer.stop()
        finally:
            job.end()

    return record


@pytest.mark.parametrize(
    ("budget", "hogs"),
    [("2", 0), pytest.param("off", 0, marks=heavy), pytest.param("2", 2, marks=heavy)],
)
def test_a_healthy_job_has_no_findings(job, record, request, budget, hogs):
    for _ in range(hogs * len(os.sched_getaffinity(0))):
        hog = subprocess.Popen([sys.executable, "-c", "while True: pass"])
        request.addfinalizer(hog.wait)
        request.addfinalizer(hog.kill)
    began_ns, (_, before_ns) = time.monotonic_ns(), scheduler_ns(job.pid)
    recording = record("healthy", budget, until=lambda seen: seen.count("aten::linear"))
    starved = (scheduler_ns(job.pid)[1] - before_ns) / (time.monotonic_ns() - began_ns)
    kinds = [finding["kind"] for finding in findings_of(recording)]
    # On a loaded machine the job does lack CPUs, and the scheduler says so too.
    assert kinds in [[]] * (not hogs) + [["cpu-starved"]] * (starved > 0.1)
    assert recording.count("aten::linear")


@pytest.mark.parametrize("budget", BUDGETS)
def test_a_slow_dataloader(record, budget):
    found = only(findings_of(record("dataloader", budget)), "dataloader")
    assert place_of(found) == at("decode")
    assert found["evidence"]["waits_at"] == at("next_batch")
    assert len(found["evidence"]["workers"]) == 1
    assert found["evidence"]["share"] > 0.3


@heavy
def test_a_slow_dataloader_without_workers(record):
    found = only(findings_of(record("inline loader")), "dataloader")
    assert (place_of(found), found["evidence"]["waits_at"]) == (at("decode"), at("next_batch"))
    assert "Give the DataLoader num_workers" in found["next_step"]


@pytest.mark.parametrize("budget", BUDGETS)
def test_garbage_collection(record, budget):
    recording = record("gc", budget, seconds=1.5)
    found = only(findings_of(recording), "gc")
    assert place_of(found) == at("allocate")
    assert found["evidence"]["pauses"] > 10


@pytest.mark.parametrize("budget", BUDGETS)
def test_a_thread_that_holds_the_gil(job, record, budget):
    found = only(findings_of(record("gil", budget)), "gil")
    assert place_of(found) == at("tokenize")
    assert found["evidence"]["tid"] == job.pid != found["evidence"]["holder_tid"]


@pytest.mark.parametrize("budget", BUDGETS)
def test_tiny_operators(job, record, budget):
    def has_enough(seen):
        """On a busy machine, the first window can take most of the job's first second of CPU."""
        return seen.count("aten::mul") > 200 and scheduler_ns(job.pid)[0] - began_ns > 2e9

    began_ns = scheduler_ns(job.pid)[0]
    recording = record("small-ops", budget, until=has_enough)
    assert place_of(only(findings_of(recording), "small-ops")) == at("tiny")


@pytest.mark.parametrize("budget", BUDGETS)
def test_swallowed_errors(record, budget):
    recording = record("errors", budget, 0.3, until=lambda seen: seen.count("c10::Error") > 2)
    found = only(findings_of(recording), "errors")
    assert place_of(found) == at("mismatch")
    assert "256x512 and 256x512" in found["summary"]
    assert recording.count("c10::Error") - found["evidence"]["errors"] in (0, 1)


def test_threads_that_share_one_cpu(job, record):
    found = only(findings_of(record("cpu-starved", seconds=0.3)), "cpu-starved")
    assert (place_of(found), found["evidence"]["tid"]) == (at("starved"), job.pid)
    assert found["evidence"]["starved_threads"] >= 4
    assert found["evidence"]["cpus_got"] < 1.2 < 3 < found["evidence"]["cpus_wanted"]


@heavy
def test_recompiling(record):
    recording = record("compile", seconds=0.8, until=lambda seen: seen.count("torch.compile") > 5)
    found = only(findings_of(recording), "compile")
    assert place_of(found) == at("compiled")
    assert found["evidence"]["compiles"] > 2


@heavy
@pytest.mark.parametrize(("ending", "status"), [("", 0), ("torch.mm(x, x[:1])", 1)])
def test_neither_starting_up_nor_a_fatal_error_is_a_finding(start_tracer, ending, status):
    program = f"import torch; x = torch.ones(64, 64); x @ x; {ending}"
    tracer = start_tracer("run", "--", "sh", "-c", f"{sys.executable} -c '{program}' 2>&1")
    recording = tracer.finish(status)
    assert recording.count("c10::Error") == status
    assert {finding["kind"] for finding in findings_of(recording)} <= {"cpu-starved"}
