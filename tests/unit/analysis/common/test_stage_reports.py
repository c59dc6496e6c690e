"""Reports and trees keep the stages apart, also when one line runs them all."""

import pytest

from tests.support.recordings import MS, report, start
from tests.unit.analysis.common import test_stages as stacks
from tests.unit.analysis.common.test_stages import BACKWARD, CLOSURE, MODULE, OWN, STEP, STRATEGY
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.stage_table import stage_table
from tracer.store.database import Database
from tracer.store.reader import Reader

NET = [("", "Net")]


@pytest.fixture(scope="module")
def one_line(tmp_path_factory):
    """A step whose closure runs inside the optimizer's range, and compiles inside a node."""
    builder = start(tmp_path_factory.mktemp("stages") / "recording")

    def stack(text, **fields):
        return builder.stack(*stacks.frames(text), **fields)

    loading = stack(f"{stacks.LIGHTNING} > {stacks.LOADER}")
    forward = stack(f"{CLOSURE} > {STRATEGY} training_step > {MODULE}", modules=NET)
    backward = stack(f"{CLOSURE} > {BACKWARD}")
    again = stack(f"{CLOSURE} > {BACKWARD} > {MODULE}", modules=NET)
    compiling = stack(f"{CLOSURE} > {BACKWARD} > torch/_inductor/compile_fx.py compile_fx_inner")
    updating = stack(f"{stacks.LIGHTNING} > {STEP}")
    builder.span("aten::stack", 0, 2 * MS, loading)
    step = builder.span("Optimizer.step#Adam.step", 10 * MS, 200 * MS, updating, kind="range")
    builder.span("aten::mm", 10 * MS, 10 * MS, forward, inside=step)
    link = {"kind": "backward", "link_stack_id": forward}
    node = builder.span("MmBackward0", 20 * MS, 125 * MS, backward, inside=step, **link)
    lazy = builder.span("lazily", 20 * MS, 100 * MS, compiling, inside=node, kind="compile")
    builder.span("traced", 30 * MS, MS, compiling, inside=lazy, **link)
    builder.span("aten::relu", 120 * MS, 3 * MS, again, inside=node)
    builder.span("gloo:all_reduce", 140 * MS, 5 * MS, inside=node, kind="collective")
    builder.span("aten::add_", 150 * MS, 40 * MS, stack(f"{OWN} > {STEP}"), inside=step)
    for count, each in ((1, forward), (2, again), (3, compiling)):
        builder.samples(count, each)
    return builder.finish()


def test_a_lines_forward_time_is_only_forward(one_line):
    (row,) = report(one_line)["rows"]
    assert [row[f"{stage}_ns"] / MS for stage in ("forward", "backward", "compile")] == [
        10,
        25,
        100,
    ]


def test_a_module_is_not_charged_its_recomputation_as_forward(one_line):
    (row,) = report(one_line, "--by", "module")["rows"]
    assert [row[f"{part}_ns"] / MS for part in ("forward", "backward", "sampled")] == [10, 25, 10]


def test_the_trees_stages_hold_no_time_twice(one_line):
    assert {node["name"]: node["total_ns"] / MS for node in report(one_line, "-v", 0)["tree"]} == {
        "data": 2,
        "forward": 10,
        "backward": 20,
        "optimizer": 65,
        "communication": 5,
        "compile": 100,
    }


@pytest.mark.parametrize(("trains", "metric"), [(True, "other"), (False, "forward")])
def test_spans_tell_the_stage_of_the_users_own_lines(tmp_path, trains, metric):
    builder = start(tmp_path)
    lines = [builder.line(n, text) for n, text in enumerate(("a @ b", "x.item()", "log()"), 1)]
    lines.append(builder.stack(*stacks.frames(f"{OWN} > {STEP}")))
    builder.span("aten::mm", 0, MS, lines[0])
    builder.span("aten::item", MS, MS, lines[1])
    if trains:
        builder.span("MmBackward0", 2 * MS, MS, kind="backward", link_stack_id=lines[0])
    with Database() as database, Reader([builder.finish()], database) as reader:
        stages = dict(reader.rows(f"SELECT stack_id, stage FROM {stage_table(Scratch(reader))}"))
    assert [stages[line] for line in lines] == ["forward", metric, "other", "optimizer"]


def test_a_pipeline_s_progress_bar_is_not_forward(tmp_path):
    builder = start(tmp_path)

    def below(line, file, **fields):
        own = "/job/a.py", line, "main", "run()"
        return builder.stack((f"/venv/site-packages/{file}", 1, "call", None), own, **fields)

    model, scheduler = below(1, "unet.py", modules=NET), below(1, "scheduler.py")
    bar, rearranging = below(1, "tqdm/std.py"), below(2, "einops/parsing.py")
    for stack in (model, scheduler, below(2, "einops/backends.py")):
        builder.span("aten::mul", 0, MS, stack)
    with Database() as database, Reader([builder.finish()], database) as reader:
        stages = dict(reader.rows(f"SELECT stack_id, stage FROM {stage_table(Scratch(reader))}"))
    assert stages[bar] == "other"
    assert {stages[stack] for stack in (model, scheduler, rearranging)} == {"forward"}


def test_compiling_without_a_span_is_said_to_be_in_the_backward_time(one_line, tmp_path):
    builder = start(tmp_path)
    line = builder.line(3, "model(x).backward()")
    lazily = f"{OWN} > {BACKWARD} > torch/_inductor/compile_fx.py compile_fx_inner"
    builder.span("Node", 0, 305 * MS, line, kind="backward", link_stack_id=line)
    builder.samples(40, builder.stack(*stacks.frames(lazily)))
    (note,) = report(builder.finish())["summary"]["notes"]
    assert "300 ms of the backward time was compiling" in note
    assert report(one_line)["summary"]["notes"] == []
