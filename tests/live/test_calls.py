"""Native calls as spans: nesting, ends and Python stacks."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.harness import (
    DEMO_PROBE,
    PROGRAMS,
    Target,
    attached,
    line_named,
    tree,
    wait_until,
)
from tests.support.pythons import PYTHONS, find_python

JOB = "native_job.py"


@pytest.mark.core
def test_calls_nest_and_end_however_they_leave(job, attach):
    tracer = attach(job)
    for name in ("branch", "forward", "caught", "jump", "leaf"):
        job.call(name)
    spans = tracer.stop().spans("native")
    assert tree(spans) == [
        "demo::branch",
        "  demo::leaf",
        "  demo::leaf",
        "demo::forward",
        "  demo::leaf",
        "demo::relay [raised]",
        "  demo::fail [raised]",
        "demo::escape [inferred]",
        "demo::leaf",
    ]
    assert {span["stack"][0]["line"] for span in spans} == {line_named(JOB, "call")}
    assert {(span["pid"], span["tid"]) for span in spans} == {(job.pid, job.pid)}


def test_a_span_lies_between_the_clock_readings_around_it(job, attach):
    tracer = attach(job)
    before = time.time_ns()
    job.call("pause_for", 50_000)
    after = time.time_ns()
    (span,) = tracer.stop().spans("native")
    assert before < span["start_ns"] <= span["end_ns"] - 50_000_000
    assert span["end_ns"] < after


@pytest.fixture(scope="module", params=PYTHONS)
def on_each_python(request, libdemo, tmp_path_factory):
    """One session on each interpreter, in which the job does the work of the next three tests."""
    path = tmp_path_factory.mktemp("python") / "recording"
    with (
        contextlib.closing(Target([request.param, PROGRAMS / JOB, libdemo])) as job,
        attached(path, job, *DEMO_PROBE) as tracer,
    ):
        job.made_and_freed(3000)
        own_stacks = job.own_stack() + job.own_stack_on_a_thread()
        job.holding_the_gil(libdemo)
        job.with_callback()
        job.call("on_native_thread")
        job.collect_and_import("colorsys")
    spans = tracer.recording.spans()
    native = [span for span in spans if span["kind"] == "native"]
    return SimpleNamespace(
        made=native[:3000],
        calls=native[3000:],
        own_stacks=own_stacks,
        gc_and_imports=[span for span in spans if span["kind"] in ("gc", "import")],
        log=tracer.log,
        recording=tracer.recording,
    )


def test_stacks_equal_what_python_itself_sees(on_each_python):
    *calls, held, outer, inner, native = on_each_python.calls
    expected = on_each_python.own_stacks
    assert [span["stack"] for span in calls] == [stack for stack in expected for _ in range(3)]
    assert held["stack"][0]["line"] == line_named(JOB, "held")
    assert outer["stack"][0]["line"] == line_named(JOB, "with_callback")
    assert inner["parent"] == outer["id"]
    assert inner["stack"][0]["line"] == line_named(JOB, "callback")
    assert native["stack"] == []


def test_functions_made_and_freed_each_keep_their_name(on_each_python):
    assert [span["stack"][0] for span in on_each_python.made] == [
        {"file": "<made>", "line": number % 7 + 1, "function": f"made_{number:05}"}
        for number in range(3000)
    ]


def test_collections_are_spans_with_or_without_markers(on_each_python):
    spans = on_each_python.gc_and_imports
    (asked,) = (s for s in spans if s["stack"][0]["line"] == line_named(JOB, "collect"))
    assert (asked["kind"], asked["status"]) == ("gc", "ok")
    assert asked["attrs"] == {"generation": 1}
    imports = [span["name"] for span in spans if span["kind"] == "import"]
    notes = on_each_python.recording.manifest["coded_notes"]
    lacking = [note["spans"] for note in notes if note["code"] == "optional-markers-missing"]
    assert imports == ([] if "import" in "".join(lacking) else ["colorsys"])
    assert "USDT" not in on_each_python.log + on_each_python.recording.command("report")


def test_a_stripped_3_15_has_lines_while_it_runs_no_python(start_target, libdemo, attach, tmp_path):
    python = find_python("3.15") or pytest.skip("run scripts/setup-pythons.sh")
    (tmp_path / "lib").symlink_to(Path(python).parents[1] / "lib")
    (tmp_path / "bin").mkdir()
    subprocess.run(["strip", python, "-o", tmp_path / "bin/python"], check=True)
    job = start_target(tmp_path / "bin/python", PROGRAMS / JOB, libdemo)
    tracer = attach(job)
    job.call("leaf")
    (span,) = tracer.stop().spans("native")
    assert span["stack"][0]["line"] == line_named(JOB, "call")


@pytest.mark.core
def test_python_calls_and_imports_come_from_usdt(start_job, attach):
    job = start_job("/usr/bin/python3")
    tracer = attach(job, "--python-calls")
    job.python_calls()
    job.collect_and_import("colorsys")
    spans = tracer.stop().spans("python", "native", "import")
    leaf = ["  inner", "    demo::leaf"]
    assert tree(spans) == ["outer", *leaf, *leaf, "colorsys"]
    assert "fires function__entry only under a profile" in tracer.log


def test_deep_python_recursion_is_marked_as_cut(job, attach):
    tracer = attach(job)
    job.recurse(5000)
    (span,) = tracer.stop().spans("native")
    assert len(span["stack"]) == 256
    assert span["stack_doubt"] == "cut"


def test_deep_native_recursion_is_counted_and_later_nesting_is_right(job, attach):
    tracer = attach(job)
    job.call("descend", 199)
    job.call("leaf")
    recording = tracer.stop()
    spans = recording.spans("native")
    assert tree(spans) == [*("  " * depth + "demo::descend" for depth in range(128)), "demo::leaf"]
    assert recording.manifest["counters"]["spans_too_deep"] == 200 - 128


def test_a_library_loaded_after_attach_is_picked_up(start_target, attach, libdemo):
    job = start_target(sys.executable, PROGRAMS / JOB)
    tracer = attach(job)
    job.load(libdemo)
    job.start_calling("leaf", 1, 0.01)
    wait_until(lambda: tracer.recording.count("demo::leaf"), "a call is recorded")
    recording = tracer.stop()
    gaps = [gap for gap in recording.spans("gap") if gap["attrs"]["reason"] == "library"]
    assert len(gaps) == 1
    assert recording.spans("native")[-1]["start_ns"] > gaps[0]["end_ns"]
