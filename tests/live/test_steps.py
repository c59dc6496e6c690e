"""Steps on the default budget, against the job's own clock and torch.profiler's counts."""

import bisect
import contextlib
import json
import statistics
import sys
from collections import Counter

import pytest

from tests.support.harness import PROGRAMS, Target, Tracer, line_named, wait_until
from tests.support.loops import JOB, looping, steps_so_far, trace


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("found")
    with looping(folder, "training", "accumulation", "adversarial", "scaled", "generation") as jobs:
        trace(folder, jobs.values(), "--detail", "all")
    return jobs


def assert_one_step_for_each_stamp(job):
    firsts = [bisect.bisect(job.stamps, step["start_ns"]) for step in job.steps]
    assert firsts == list(range(firsts[0], firsts[0] + len(firsts)))
    assert [step["index"] for step in job.steps] == list(range(len(firsts)))
    return firsts


@pytest.mark.parametrize("kind", ["training", "accumulation", "adversarial", "scaled"])
def test_every_step_of_the_job_is_listed_once_with_its_duration(found, kind):
    job = found[kind]
    errors_ns = [
        abs(step["end_ns"] - step["start_ns"] - (job.stamps[at] - job.stamps[at - 1]))
        for at, step in zip(assert_one_step_for_each_stamp(job), job.steps, strict=True)
    ]
    # The job may be preempted between its stamp and the marker.
    assert statistics.median(errors_ns) < 200_000


def test_the_marker_is_named_with_its_line(found):
    markers = {kind: {step["marker"] for step in job.steps} for kind, job in found.items()}
    assert markers["training"] == markers["accumulation"] == {"Optimizer.step#SGD.step"}
    assert markers["scaled"] == {"aten::_amp_update_scale_"}
    assert found["training"].steps[0]["marker_place"].endswith(f"{JOB}:{line_named(JOB, 'step')}")


def test_a_loop_without_an_optimizer_has_steps_too(found):
    assert_one_step_for_each_stamp(found["generation"])


@pytest.mark.parametrize("kind", ["training", "generation"])
def test_a_whole_step_has_the_profilers_count_of_each_operator(found, kind):
    job = found[kind]
    with contextlib.closing(Target([sys.executable, PROGRAMS / JOB])) as twin:
        expected = Counter(name for name in twin.profile(kind) if name.startswith("aten::"))
    spans = [span for span in job.recording.spans("op", "range") if span["pid"] == job.pid]
    for step in (step for step in job.steps if step["traced"]):
        own = [span for span in spans if step["start_ns"] <= span["start_ns"] < step["end_ns"]]
        assert Counter(span["name"] for span in own if span["kind"] == "op") == expected
        assert {span["status"] for span in own} == {"ok"}
        assert own[0]["name"] == step["marker"]


def test_steps_with_our_probes_in_are_marked(found):
    job = found["training"]
    calls = [span["start_ns"] for span in job.recording.spans("op") if span["pid"] == job.pid]
    calm = [step for step in job.steps if not step["slowed"]]
    assert calm
    assert not [s for s in calm if any(s["start_ns"] <= ns < s["end_ns"] for ns in calls)]


@pytest.mark.parametrize("rule", ["op:argmax", f"{JOB}:{line_named(JOB, 'token')}"])
def test_the_user_names_the_step(tmp_path, rule):
    with looping(tmp_path, "generation") as jobs:
        trace(tmp_path, jobs.values(), "--step", rule)
    assert_one_step_for_each_stamp(jobs["generation"])


@pytest.mark.heavy
def test_requests_that_overlap_are_each_a_step(tmp_path):
    with looping(tmp_path, "serving") as jobs:
        trace(tmp_path, jobs.values(), "--step", "range:request")
    job = jobs["serving"]
    steps = job.steps
    assert len({step["tid"] for step in steps}) > 1
    assert all(step["end_ns"] - step["start_ns"] >= 50e6 for step in steps)
    last_ns = steps[-1]["end_ns"] - 2e9
    begun = [ns for ns in job.stamps if steps[0]["start_ns"] <= ns < last_ns]
    assert len(begun) <= len(steps) <= len(job.stamps)
    whole = next(step for step in steps if step["traced"])
    rows = json.loads(
        job.recording.command("report", "--by=op", "--json", "--steps", whole["index"])
    )
    assert {row["name"]: row["calls"] for row in rows["rows"]}["aten::linear"] == 3


def test_calls_inside_an_operator_whose_entry_was_missed_are_not_the_lines_own(tmp_path):
    with looping(tmp_path, "long_operator") as jobs:
        arguments = ("attach", "--pid", jobs["long_operator"].pid, "--step", "off")
        with contextlib.closing(Tracer(tmp_path / "rec", *arguments)) as tracer:
            tracer.wait_for_line("tracing ")
            wait_until(lambda: tracer.recording.count("aten::tanh_") > 50, "a window has opened")
            recording = tracer.stop()
    own = recording.query("SELECT DISTINCT name FROM spans WHERE first_on_stack AND kind = 'op'")
    assert {name for (name,) in own} <= {"aten::gru", "aten::zeros"}
    assert not steps_so_far(recording.path)
