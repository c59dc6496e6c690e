"""`tracer explain` on synthetic recordings."""

import json

import pytest
from click.testing import CliRunner

from tests.support.recordings import (
    MS,
    PID,
    SECOND,
    batch,
    detailed,
    hostile_details,
    run_tracer,
    start,
    training,
)
from tracer.analysis.calltree.line_watch import LineWatch
from tracer.analysis.common.places import WantedLine
from tracer.cli import group
from tracer.model.errors import TracerError
from tracer.model.text import printable


def explain(path, place):
    return json.loads(run_tracer("explain", path, place, "--json").stdout)


def test_the_tree_runs_from_the_line_to_the_blas_routine(tmp_path):
    text = run_tracer("explain", detailed(tmp_path), "train.py:31").stdout
    at = 0
    for expected in (
        "/job/train.py:31  out = model(x)",
        "linear.py:134  return F.linear(x, w, b)",
        "THPVariable_linear  in libtorch_python.so",
        "aten::linear(float32[4, 8], float32[3, 8], None)",
        "aten::addmm(",
        "AutogradCPU → CPU → wrapper_CPU_addmm  in libtorch_cpu.so",
        "↳ gemm  at /src/Blas.cpp:9",
        "sgemm_  in libblas.so",
        "AddmmBackward0",
        "aten::mm",
        "break at::_ops::linear::call",
        "break at::_ops::addmm::call",
        "break _ZN2at17wrapper_CPU_addmmEv",
        "break sgemm_",
        "tracer break --pid PID --at /job/train.py:31 --op aten::addmm",
    ):
        at = text.index(expected, at)
    assert "--detail all" not in text


def test_the_line_that_calls_backward_has_all_of_it(tmp_path):
    result = explain(detailed(tmp_path), "job/train.py:33")
    calls = [(node["name"], node["calls"]) for node in result["tree"]["children"]]
    assert calls == [("SumBackward0", 3), ("AddmmBackward0", 3)]
    assert result["backward"] is None


def test_breakpoints_name_the_overload_and_never_a_boxed_call(tmp_path):
    builder = start(tmp_path)
    builder.span("aten::sum", 0, 9, builder.line(1, ""), attrs={"overload": "dim_IntList"})
    builder.span("aten::cos", 10, 9, builder.line(2, ""), attrs={"boxed": True})
    (breakpoint_,) = explain(builder.finish(), "train.py:1")["breakpoints"]
    assert breakpoint_["command"] == "break at::_ops::sum_dim_IntList::call"
    assert explain(tmp_path, "train.py:2")["breakpoints"] == []


def test_a_budgeted_recording_says_what_it_lacks(tmp_path):
    text = run_tracer("explain", training(tmp_path, seconds=1), "train.py:31").stdout
    for said in ("Est. calls", "Coverage is 4.0%", "--detail all"):
        assert said in text


def test_a_line_that_ran_nothing_gets_the_nearest_that_did(tmp_path):
    nearest = explain(detailed(tmp_path), "train.py:29")["nearest"]
    assert [line["place"] for line in nearest] == [f"/job/train.py:{n}" for n in range(31, 36)]
    assert "out = model(x)" in run_tracer("explain", tmp_path, "train.py:29").stdout


def test_the_file_is_a_whole_ending_of_one_path(tmp_path):
    builder = start(tmp_path)
    for folder in "ab":
        builder.span(folder, 0, 9, builder.line(1, "", f"/{folder}/train.py"))
    assert explain(builder.finish(), "./b/train.py:1")["place"] == "/b/train.py:1"
    with pytest.raises(TracerError, match=r"any of 2 files: /a/train\.py, /b/train\.py"):
        explain(tmp_path, "train.py:1")
    with pytest.raises(TracerError, match=r"No line of rain\.py .*/a/train\.py"):
        explain(tmp_path, "rain.py:1")


@pytest.mark.parametrize("words", ["a.py:1", "rec a.py", "rec a.py:0", "rec a.py:1 --pid 1"])
def test_wrong_usage(words):
    assert CliRunner().invoke(group, ["explain", *words.split()]).exit_code == 2


def test_hostile_text_is_not_obeyed_by_the_terminal_or_gdb(tmp_path):
    text = run_tracer("explain", hostile_details(tmp_path), "a.py:7").stdout
    assert "onerror" in text
    assert all(line == printable(line) for line in text.split("\n"))
    assert "onerror" not in str(explain(tmp_path, "a.py:7")["breakpoints"])


ON, OFF = 1, 2


class Watched:
    def __init__(self):
        self.watch = LineWatch(WantedLine("a.py", ON))
        lines = (ON, OFF)
        self.watch(
            "frames", batch("frames", [{"frame_id": n, "file": "/a.py", "line": n} for n in lines])
        )
        self.watch("stacks", batch("stacks", [{"stack_id": n, "frame_ids": [n]} for n in lines]))
        self.watch.begin(0)

    def see(self, time, stack, name="op", kind="op", link=None):
        span = {"start_ns": time, "tid": PID, "stack_id": stack, "name": name, "kind": kind}
        self.watch("spans", batch("spans", [{**span, "link_stack_id": link}]))
        return self.watch.is_done(time)


def test_a_run_that_was_joined_midway_does_not_count():
    watched = Watched()
    watched.see(1 * MS, ON)
    watched.see(2 * MS, OFF)
    assert not watched.see(5 * SECOND, ON)
    assert not watched.watch.is_done(20 * SECOND)  # still on the line
    sample = {"time_ns": 21 * SECOND, "tid": PID, "stack_id": OFF}
    watched.watch("samples", batch("samples", [sample]))
    assert watched.watch.is_done(22 * SECOND)
    assert watched.watch.complete_since_ns == 2 * MS


def test_a_loop_that_never_leaves_the_line_ends_once_nothing_is_new():
    watched = Watched()
    done = [watched.see(step * 400 * MS, ON) for step in range(1, 8)]
    assert done == [False] * 5 + [True] * 2


def test_in_a_training_job_the_backward_pass_is_awaited():
    watched = Watched()
    watched.see(1 * MS, OFF, kind="backward")
    watched.see(2 * MS, ON)
    watched.see(3 * MS, OFF)
    assert not watched.see(2 * SECOND, OFF)
    assert not watched.see(3 * SECOND, OFF, kind="backward", link=ON)
    assert watched.see(3100 * MS, ON)
