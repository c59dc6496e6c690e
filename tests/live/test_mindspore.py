"""MindSpore's release wheel, in PyNative mode."""

import json
import re
from collections import Counter

import pytest

from tests.support.frameworks import Job, as_json, child, outline, python_with, step_in_pdb
from tests.support.loops import record_loop

pytestmark = pytest.mark.heavy
ENVIRONMENT = "mindspore-2.10.0"
TIMES, STEPS = 25, 3


@pytest.fixture(scope="module")
def job():
    job = Job(ENVIRONMENT, "mindspore_job.py")
    yield job
    job.close()


@pytest.fixture(scope="module")
def recorded(job, tmp_path_factory):
    def work(_):
        return job.compute(TIMES), job.train(STEPS), job.fail()

    return job.record(tmp_path_factory.mktemp("mindspore") / "recording", work, "--budget=off")


@pytest.fixture(scope="module")
def recording(recorded):
    return recorded[0]


@pytest.fixture(scope="module")
def spans(recording):
    return recording.spans()


def test_each_operator_is_counted_on_its_line(job, recording, spans):
    assert job.names_at(spans, "op", "arithmetic") == {"Mul": TIMES, "AddExt": TIMES}
    assert job.names_at(spans, "op", "primitive") == {"Softsign": TIMES}
    assert job.names_at(spans, "op", "fc") == {"MatMul": STEPS, "BiasAdd": STEPS}
    assert job.names_at(spans, "op", "grad") == {"RunGrad": STEPS}
    assert not [span["name"] for span in spans if "unnamed" in span["name"]]
    assert not [note for note in recording.manifest["notes"] if "mindspore" in note.lower()]


def test_a_kernel_is_linked_across_both_queues_to_its_own_operator(job, recording, spans):
    by_id = {span["id"]: span for span in spans}
    threads = dict(recording.query("SELECT tid, name FROM threads"))
    operators = set()
    for kernel in (s for s in spans if s["kind"] == "kernel" and s["name"] in ("Mul", "AddExt")):
        task = by_id[kernel["link"]]
        operator = by_id[task["link"]]
        assert (task["name"], operator["name"]) == (f"{kernel['name']} (frontend)", kernel["name"])
        assert (threads[kernel["tid"]], threads[task["tid"]]) == ("backend_queue", "frontend_queue")
        assert operator["start_ns"] < task["start_ns"] < kernel["start_ns"]
        assert kernel["stack"] == [] and kernel["link_stack"] == operator["stack"]
        operators.add(operator["id"])
    assert len(operators) == 2 * TIMES
    assert job.names_at(spans, "kernel", "primitive", "link_stack") == {"Softsign": TIMES}


def test_backward_nodes_know_their_forward_lines(job, spans):
    linked = {name: job.names_at(spans, "backward", name, "link_stack") for name in ("fc", "head")}
    assert linked["fc"] == {"MatMul": STEPS, "BiasAdd": STEPS}
    assert linked["head"] == {"MatMul": STEPS, "ReLU": STEPS}


def test_an_asynchronous_error_is_charged_to_the_line_that_caused_it(job, recorded, spans):
    recording, (_, _, (raised_at, message)) = recorded
    assert raised_at == job.line("raise")
    (error,) = (span for span in spans if span["kind"] == "error")
    assert error["tid"] != job.pid and error["attrs"]["message"] == message
    (row,) = as_json(recording, "report")["errors"]["rows"]
    assert (row["place"], row["native_function"]) == (job.place("cause"), "CalBroadCastShape")
    assert row["native_place"] == "mindspore/ops/ops_utils/op_utils.cc:93"
    assert job.compute(1) == 16


def test_tables_by_line_operator_and_cell(job, recording):
    lines = {row["place"]: row for row in as_json(recording, "report")["rows"]}
    assert lines[job.place("arithmetic")]["calls"] == 2 * TIMES
    assert lines[job.place("fc")]["backward_ns"] > 0
    assert not lines.get(None, {}).get("calls")
    rows = as_json(recording, "report", "--by", "op")["rows"]
    assert {row["kind"]: row["calls"] for row in rows if row["name"] == "AddExt"} == {
        "op": TIMES,
        "kernel": TIMES,
    }
    rows = as_json(recording, "report", "--by", "module")["rows"]
    assert {(row["module"], row["module_class"]): row["calls"] / STEPS for row in rows} == {
        ("", "Net"): 4,
        ("fc", "Dense"): 2,
        ("head", "SequentialCell"): 2,
        ("head.0", "ReLU"): 1,
        ("head.1", "Dense"): 1,
    }


def test_the_tree_at_each_level(job, recording):
    trees = [as_json(recording, "report", "-v", level) for level in range(4)]
    assert list(outline(trees[0]["tree"])) == ["forward", "  MS_EXCEPTION ×1", "backward"]
    assert list(outline([child(trees[1], "backward", "", "head")])) == [
        *("head", "  head.1", "  head.0")
    ]
    chain = (job.place("arithmetic"), "Mul", "Mul (frontend)", "Mul")
    assert child(trees[2], "forward", *chain)["calls"] == TIMES
    assert "PyboostMulOp" in child(trees[3], "forward", *chain[:2])["routes"][0]["symbol"]


def test_explain_goes_from_a_live_line_to_its_kernels(job, request):
    inquiry = job.ask(request, "explain", job.place("arithmetic"), "--json", ready="waiting ")
    job.compute(3)
    explanation = json.loads(inquiry.finish())
    operator = child(explanation["tree"], "AddExt")
    assert child(operator, "AddExt (frontend)", "AddExt")["calls"] == operator["calls"]
    assert any("Pyboost" in each["symbol"] for each in explanation["breakpoints"])


def test_links_stay_true_under_a_budget(job, tmp_path):
    spans = job.record_under_a_budget(tmp_path / "recording", "AddExt").spans()
    kernels = (s for s in spans if s["kind"] == "kernel" and s.get("link_stack"))
    lines = Counter((s["name"], job.own_line(s["link_stack"])) for s in kernels)
    assert lines["AddExt", job.line("arithmetic")] > 0
    for name, line in lines:
        assert line == job.line("primitive" if name == "Softsign" else "arithmetic")


def test_each_gradient_of_a_loop_marks_a_step(job, tmp_path):
    steps, spans = record_loop(tmp_path, job, "train_until")
    assert {(s["marker"], s["marker_place"]) for s in steps} == {("RunGrad", job.place("grad"))}
    assert job.names_at(spans, "op", "fc") == {"MatMul": 1, "BiasAdd": 1}


def test_reach_counts_by_line(job, request):
    glob = "mindspore::pynative::PyboostMulOp"
    answer = job.reach(request, glob, "libmindspore_pynative.so", lambda: job.compute(7))
    (function,) = answer["called"]
    assert [(each["place"], each["calls"]) for each in function["lines"]] == [
        (job.place("arithmetic"), 7)
    ]


@pytest.mark.parametrize(("name", "line"), [("AddExt", "arithmetic"), ("Softsign", "primitive")])
def test_break_stops_in_an_operator(job, request, name, line):
    shown, result = job.first_stop(request, ["--op", name], "compute", 1)
    assert f"stopped in {name}, from {job.place(line)}\n" in shown and result == 16


def test_break_stops_on_the_worker_at_an_error_of_a_line(job, request):
    shown, (raised_at, _) = job.first_stop(request, ["--error", "--at", job.place("cause")], "fail")
    assert f"stopped at MS_EXCEPTION, from {job.place('cause')}\n" in shown
    assert re.search(r"frontend_queue.*need to broadcast.*in CalBroadCastShape", shown, re.DOTALL)
    assert raised_at == job.line("raise")


def test_follow_shows_a_step_in_pdb_while_the_debugger_waits(start_tracer, tmp_path):
    script = tmp_path / "steps.py"
    script.write_text("import mindspore as ms\nx = ms.Tensor([1.0])\ny = x * x\nz = y + x\n")
    shown = step_in_pdb(start_tracer, python_with(ENVIRONMENT), script, 3, r"\[kernel\] Mul  ")
    assert re.search(r"steps.py:3  y = x \* x.*\n└─ Mul ", shown) and "AddExt" not in shown
