"""OneFlow's release wheel: eager, and nn.Graph."""

import json
import re
from collections import Counter

import pytest

from tests.support.frameworks import Job, as_json, child, outline, python_with, step_in_pdb
from tests.support.loops import record_loop

pytestmark = pytest.mark.heavy
ENVIRONMENT = "oneflow-0.9.0"
TIMES, STEPS, RUNS = 25, 3, 4


@pytest.fixture(scope="module")
def job():
    job = Job(ENVIRONMENT, "oneflow_job.py")
    yield job
    job.close()


@pytest.fixture(scope="module")
def eager(job, tmp_path_factory):
    def work(_):
        return job.compute(TIMES), job.train(STEPS), job.fail()

    return job.record(tmp_path_factory.mktemp("eager") / "recording", work, "--budget=off")


@pytest.fixture(scope="module")
def spans(eager):
    return eager[0].spans()


@pytest.fixture(scope="module")
def graph(job, tmp_path_factory):
    path = tmp_path_factory.mktemp("graph") / "recording"
    return job.record(path, lambda _: job.run_graph("watched", RUNS), "--budget=off")[0]


def test_each_operator_is_counted_on_its_line(job, eager, spans):
    assert job.names_at(spans, "op", "arithmetic") == {"broadcast_mul": TIMES, "add_n": TIMES}
    assert job.names_at(spans, "op", "fc") == {"matmul": STEPS, "broadcast_add": STEPS}
    assert not [span["name"] for span in spans if "unnamed" in span["name"]]
    assert not [note for note in eager[0].manifest["notes"] if "oneflow" in note.lower()]


def test_each_kernel_is_linked_to_its_own_operator(job, spans):
    by_id = {span["id"]: span for span in spans}
    kernels = [span for span in spans if span["kind"] == "kernel"]
    for kernel in kernels:
        operator = by_id[kernel["link"]]
        assert (operator["kind"], operator["name"]) == ("op", kernel["name"])
        assert kernel["tid"] != job.pid and kernel["link_stack"] == operator["stack"]
    assert len({kernel["link"] for kernel in kernels}) == len(kernels)
    on_line = job.names_at(spans, "kernel", "arithmetic", "link_stack")
    assert on_line == {"broadcast_mul": TIMES, "add_n": TIMES}


def test_backward_nodes_know_their_forward_lines(job, spans):
    nodes = job.names_at(spans, "backward", "head", "link_stack")
    assert (nodes["matmul_backward"], nodes["relu_backward"]) == (STEPS, STEPS)


def test_a_caught_error_has_its_message_and_both_places(job, eager):
    recording, (_, _, text) = eager
    (row,) = as_json(recording, "report")["errors"]["rows"]
    assert (row["place"], row["count"], row["message"]) == (job.place("fail"), 1, "(8 vs 3)")
    file, line, function = re.findall(r'File "(.*)", line (\d+), in (.*)', text)[-1]
    assert (row["native_place"], row["native_function"]) == (f"{file}:{line}", function)
    assert job.compute(1) == 48


def test_tables_by_line_operator_and_module(job, eager):
    lines = {row["place"]: row for row in as_json(eager[0], "report")["rows"]}
    assert lines[job.place("arithmetic")]["calls"] == 2 * TIMES
    rows = as_json(eager[0], "report", "--by", "op")["rows"]
    relu = {row["kind"]: row["calls"] for row in rows if row["name"] == "relu"}
    assert relu == {"op": STEPS, "kernel": STEPS}
    rows = as_json(eager[0], "report", "--by", "module")["rows"]
    assert {(row["module"], row["module_class"]): row["calls"] / STEPS for row in rows} == {
        ("", "Net"): 4,
        ("fc", "Linear"): 2,
        ("head", "Sequential"): 2,
        ("head.0", "ReLU"): 1,
        ("head.1", "Linear"): 1,
    }


def test_kernels_of_a_graph_built_before_the_attach_agree_with_its_own_account(job, tmp_path):
    recording, operators = job.record(
        tmp_path / "recording", lambda _: job.run_graph("early", RUNS), "--budget=off"
    )
    kernels = [span for span in recording.spans("kernel") if "operator" in span["attrs"]]
    seen = Counter((kernel["attrs"]["operator"], kernel["name"]) for kernel in kernels)
    assert seen == {(name, kind): RUNS for name, kind, _ in operators} and len(seen) == 4
    locations = {name: location for name, _, location in operators}
    for kernel in kernels:
        frames = [
            f"'{f['function']}' at '{f['file']}': line {f['line']};" for f in kernel["link_stack"]
        ]
        assert len(frames) == 2
        assert re.search(
            ".*".join(map(re.escape, frames[::-1])), locations[kernel["attrs"]["operator"]]
        )
    modules = {kernel["attrs"]["module"] for kernel in kernels}
    assert modules == {"model.fc", "model.head.0", "model.head.1"}
    lines = {row["place"]: row["calls"] for row in as_json(recording, "report")["rows"]}
    assert lines[job.place("fc")] == lines[job.place("head")] == 2 * RUNS
    tree = as_json(recording, "explain", job.place("head"))["tree"]
    assert re.findall(r"(\w+) ×(\d+)", "\n".join(outline([tree]))) == [
        *(("relu", str(RUNS)), ("matmul", str(RUNS)))
    ]


def test_the_levels_are_those_of_graph_debug(graph):
    stages, modules, operators, details = (as_json(graph, "report", "-v", n) for n in range(4))
    assert list(outline(stages["tree"])) == [
        *("forward", "compile", "graph build", "graph passes", "graph plan", "graph run")
    ]
    built = child(modules, "graph build", "", "model")
    assert list(outline([built])) == [
        *("model", "  model.fc", "  model.head", "    model.head.0", "    model.head.1")
    ]
    assert (built["detail"], child(built, "model.fc")["detail"]) == ("Net", "Linear")
    fc = ("", "model", "model.fc")
    assert list(outline(child(operators, "graph build", *fc)["children"])) == [
        *("FeedVariable ×2", "matmul ×1", "broadcast_add ×1")
    ]
    passes = child(operators, "graph passes", "", "LazyJobBuildAndInferCtx::Complete")
    assert child(passes, "FuseAddToOutputPass")["kind"] == "pass"
    kernel = child(details, "graph run", *fc, "matmul")
    assert (kernel["calls"], kernel["facts"]) == (RUNS, ["model.fc-matmul-0"])


def test_the_stack_options_are_those_of_graph_debug(job, graph):
    def places(stage, *options):
        tree = as_json(graph, "report", "-v", 2, *options)
        return child(tree, stage, "", "model", "model.fc", "matmul")["stack"]

    with_stack = "--op-repr-with-py-stack"
    own = [job.place(name) for name in ("fc", "build", "graph")]
    assert places("graph build") == places("graph run") == []
    assert places("graph build", with_stack) == own[:2]
    assert places("graph build", with_stack, "--max-py-stack-depth", 3) == own
    assert places("graph run", with_stack) == own[:1]
    library, user = places("graph run", with_stack, "--no-only-user-py-stack")
    assert "oneflow/nn/modules/linear.py" in library and user == own[0]


def test_explain_goes_from_a_live_line_to_its_kernels(job, request):
    inquiry = job.ask(request, "explain", job.place("arithmetic"), "--json", ready="waiting ")
    job.compute(3)
    tree = json.loads(inquiry.finish())["tree"]
    calls = child(tree, "add_n")["calls"]  # it leaves out a run that it may have joined midway
    names = ("broadcast_mul", "  broadcast_mul", "add_n", "  add_n")
    assert list(outline(tree["children"])) == [f"{name} ×{calls}" for name in names]


def test_links_stay_true_under_a_budget(job, tmp_path):
    spans = job.record_under_a_budget(tmp_path / "recording", "add_n").spans()
    by_id = {span["id"]: span for span in spans}
    kernels = [span for span in spans if span["kind"] == "kernel" and span["link"] in by_id]
    assert kernels and all(by_id[kernel["link"]]["name"] == kernel["name"] for kernel in kernels)
    assert {job.own_line(kernel["link_stack"]) for kernel in kernels} == {job.line("arithmetic")}


def test_each_round_of_a_training_loop_is_a_step(job, tmp_path):
    _, spans = record_loop(tmp_path, job, "train_until")
    assert job.names_at(spans, "op", "fc") == {"matmul": 1, "broadcast_add": 1}


def test_reach_counts_by_line(job, request):
    glob = "oneflow::one::functional::Mul"
    (function,) = job.reach(request, glob, "liboneflow*", lambda: job.compute(7))["called"]
    assert [(each["place"], each["calls"]) for each in function["lines"]] == [
        (job.place("arithmetic"), 7)
    ]


def test_break_stops_in_an_operator_a_graphs_kernel_and_an_error(job, request):
    shown, result = job.first_stop(request, ["--op", "add_n"], "compute", 1)
    assert f"stopped in add_n, from {job.place('arithmetic')}\n" in shown and result == 48
    options = ["--op", "matmul", "--at", job.place("head")]
    shown, _ = job.first_stop(request, options, "run_graph", "early", 1)
    assert f"stopped in matmul, from {job.place('head')}\n" in shown and "UserKernel" in shown
    shown, text = job.first_stop(request, ["--error"], "fail")
    assert f"from {job.place('fail')}\n" in shown and "(8 vs 3)" in shown and "(8 vs 3)" in text


def test_follow_shows_a_step_in_pdb_while_the_debugger_waits(start_tracer, tmp_path):
    script = tmp_path / "steps.py"
    script.write_text("import oneflow as flow\nx = flow.tensor([1.0])\ny = x * x\nz = y + x\n")
    expected = r"\[kernel\] broadcast_mul  "
    shown = step_in_pdb(start_tracer, python_with(ENVIRONMENT), script, 3, expected)
    assert re.search(r"steps.py:3  y = x \* x.*\n└─ broadcast_mul ", shown) and "add_n" not in shown
