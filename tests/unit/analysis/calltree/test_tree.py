"""The call tree of `tracer report -v`."""

import json

import pytest
from click.testing import CliRunner
from rich.cells import cell_len

from tests.support.recordings import (
    MS,
    PID,
    SHAPE_ERROR,
    Builder,
    detailed,
    hostile_details,
    model_steps,
    run_tracer,
    start,
)
from tracer.analysis.calltree import paths
from tracer.cli import group
from tracer.model.errors import TracerError
from tracer.model.text import printable


def tree(path, *options):
    return json.loads(run_tracer("report", path, *options, "--json").stdout)["tree"]


def outline(nodes, depth=0):
    lines = []
    for node in nodes:
        calls = f" x{node['calls']}" if node["calls"] else ""
        lines.append("  " * depth + (node["name"] or node["detail"]) + calls)
        lines += outline(node["children"], depth + 1)
    return lines


def find(nodes, name):
    found = (node if node["name"] == name else find(node["children"], name) for node in nodes)
    return next(filter(None, found), None)


def test_level_0_has_stages_and_errors(tmp_path):
    nodes = tree(detailed(tmp_path), "-v", 0)
    assert outline(nodes) == ["forward", "  c10::Error x2", "backward", "optimizer", "compile"]
    assert [node["total_ns"] / MS for node in nodes] == [9.8, 9.6, 3, 50]
    assert find(nodes, "c10::Error")["detail"] == SHAPE_ERROR["message"]


def test_level_1_adds_modules_and_gives_them_their_backward(tmp_path):
    nodes = tree(detailed(tmp_path), "-v", 1)
    assert outline(nodes[1:2]) == ["backward", "  Net", "    fc"]
    assert [find([stage], "fc")["total_ns"] for stage in nodes[:2]] == [6 * MS, 9 * MS]


def test_level_2_adds_operators(tmp_path):
    assert outline(tree(detailed(tmp_path), "-v", 2)[:1]) == [
        "forward",
        "  Net",
        "    fc",
        "      aten::linear x3",
        "        aten::t x3",
        "        aten::addmm x3",
        "  /job/train.py:32",
        "    aten::sum x3",
        "  /job/train.py:35",
        "    cpp_fused_add_0 x1",
        "  /job/train.py:36",
        "    aten::matmul x2",
        "      c10::Error x2",
    ]


def test_level_3_adds_shapes_keys_and_symbols(tmp_path):
    less, more = (run_tracer("report", detailed(tmp_path / v), "-v", v).stdout for v in "23")
    for text in ("(float32[4, 8], float32[3, 8], None)", "AutogradCPU → CPU → wrapper_CPU_addmm"):
        assert text in more and text not in less


def test_python_stacks(tmp_path):
    detailed(tmp_path)

    def stack(name, *options):
        places = find(tree(tmp_path, "-v", 2, *options), name)["stack"]
        return [place.rpartition("/")[2] for place in places]

    assert stack("") == ["model.py:12", "train.py:31"]
    assert stack("", "--max-py-stack-depth", 1) == ["model.py:12"]
    assert stack("", "--no-only-user-py-stack") == ["linear.py:134", "model.py:12"]
    assert stack("aten::linear") == []
    assert stack("aten::linear", "--op-repr-with-py-stack") == ["model.py:12", "train.py:31"]


def test_a_range_of_the_users_does_not_hide_the_stages_in_it(tmp_path):
    builder = start(tmp_path)
    call = builder.span("main", 0, 100, kind="python")
    step = builder.span("step", 0, 90, kind="range", inside=call)
    builder.span("aten::mm", 0, 10, inside=step)
    builder.span("MmBackward0", 20, 10, inside=step, kind="backward")
    builder.span("aten::orphan", 200, 10, parent=999, depth=5)
    assert outline(tree(builder.finish(), "-v", 2)) == [
        *("forward", "  step", "    aten::mm x1", "  aten::orphan x1"),
        *("backward", "  step", "    MmBackward0 x1"),
    ]


def test_estimates_stand_apart_and_leave_errors_alone(tmp_path):
    nodes = tree(detailed(tmp_path, traced_ns=9 * MS), "-v", 2)
    assert (find(nodes, "aten::t")["calls"], find(nodes, "aten::t")["estimated_calls"]) == (3, 30)
    assert find(nodes, "c10::Error")["estimated_calls"] is None


def test_only_collectives_that_are_traced_in_windows_are_scaled_up(tmp_path):
    builder = start(tmp_path, duration=90 * MS, traced_ns=9 * MS)
    stack = builder.stack(("/job/a.py", 7, "step", "reduce()"))
    estimates = {"ncclAllReduce": 10, "gloo:all_reduce wait": None, "DDP gradients wait": None}
    for at, name in enumerate(estimates):
        builder.span(name, at * MS, MS, stack, kind="collective")
    nodes = tree(builder.finish(), "-v", 2)
    assert {name: find(nodes, name)["estimated_calls"] for name in estimates} == estimates


def test_ranks_filter_every_report(tmp_path):
    builder = Builder(tmp_path)
    for rank in range(3):
        builder.process(PID + rank, rank=rank)
        model_steps(builder, steps=1 + rank, pid=PID + rank, rank=rank)
    builder.finish()
    assert [node["name"] for node in tree(tmp_path, "-v", 0, "--ranks", "0,2")] == [
        "rank 0",
        "rank 2",
    ]
    assert len(tree(tmp_path, "-v", 0, "--ranks", "-1")) == 3

    def rows(by):
        return json.loads(
            run_tracer("report", tmp_path, "--by", by, "--ranks", 1, "--json").stdout
        )["rows"]

    assert [row["calls"] for row in rows("module")] == [2, 2]
    assert [row["pid"] for row in rows("thread")] == [PID + 1]
    with pytest.raises(TracerError, match="The ranks are 0, 1, 2"):
        run_tracer("report", tmp_path, "--ranks", 7)


@pytest.mark.parametrize("options", ["-v 4", "--ranks a", "--ranks 0,-1", "-v 1 --by op"])
def test_wrong_usage(tmp_path, options):
    assert CliRunner().invoke(group, ["report", str(tmp_path), *options.split()]).exit_code == 2


def test_what_does_not_fit_is_counted(tmp_path, monkeypatch):
    builder = start(tmp_path)
    for index in range(1, 11):
        builder.span(f"op{index}", index * MS, index)
    for size in range(20):
        builder.span("aten::cat", 20 * MS + size, 1, attrs={"shapes": [[size]]})
    monkeypatch.setattr(paths, "_MAX_PATHS", 6)
    text = run_tracer("report", builder.finish(), "-v", 3, "--limit", 2).stdout
    assert "op10" in text and "op9" not in text
    for said in ("4 more", "5 short spans are left out", "17 calls with other or unknown shapes"):
        assert said in text


@pytest.mark.parametrize("level", range(4))
def test_hostile_text_is_not_obeyed_and_fits(tmp_path, level):
    text = run_tracer("report", hostile_details(tmp_path), "-v", level, columns=80).stdout
    assert "onerror" in text
    assert all(line == printable(line) and cell_len(line) <= 80 for line in text.split("\n"))


def test_an_empty_recording(tmp_path):
    assert "No calls" in run_tracer("report", start(tmp_path).finish(), "-v", 2).stdout
