"""Views of work that runs on threads without Python frames, and of a device's calls."""

import json

import pytest

from tests.support.recordings import (
    HOSTILE,
    MS,
    PID,
    SECOND,
    START_NS,
    US,
    batch,
    run_tracer,
    start,
)
from tests.unit.render.test_follow import Tracee
from tracer.analysis.calltree.explain import explain_line
from tracer.analysis.calltree.line_watch import LineWatch
from tracer.analysis.common.places import WantedLine
from tracer.model.text import printable
from tracer.store.database import Database
from tracer.store.reader import Reader

FRONT, BACK, AUTOGRAD = PID + 1, PID + 2, PID + 3
LAUNCH = {"short_name": "gemm", "grid": [4, 2, 1], "block": [128, 1, 1], "stream": 0}


def hand_over(builder, cause, name, at, length, tid, **fields):
    stack = cause["stack_id"] or cause["link_stack_id"]
    link = {"link": cause["id"], "link_stack_id": stack}
    return builder.span(name, at, length, kind="kernel", tid=tid, **link, **fields)


def queues(builder):
    """Line 5 returns at once. Line 6 waits for 3 of its kernel's 4 ms. Line 7 fails later."""
    place = ("/job/train.py", 5, "step", "y = x * x + x")
    first = builder.stack(place, modules=[("", "Net")])
    waits, fails = builder.line(6, "s = y.sum()"), builder.line(7, "bad = x * z")
    for at, name, kernel_ns in ((0, "Mul", 10 * MS), (20 * MS, "Add", 2 * MS)):
        operator = builder.span(name, at, MS, first)
        task = hand_over(builder, operator, "task", at + MS, MS, FRONT)
        hand_over(builder, task, "run", at + 2 * MS, kernel_ns, BACK)
    operator = builder.span("Sum", 30 * MS, 5 * MS, waits)
    task = hand_over(builder, operator, "task", 31 * MS, MS, FRONT)
    hand_over(builder, task, "run", 32 * MS, 4 * MS, BACK)
    operator = builder.span("Mul", 40 * MS, MS, fails)
    task = hand_over(builder, operator, "task", 42 * MS, MS, FRONT, status="raised")
    error = {"kind": "error", "link_stack_id": fails, "attrs": {"message": "no broadcast"}}
    builder.span("ValueError", 42 * MS, 0, inside=task, **error)
    return builder


def device(builder):
    """A product whose backward runs on a thread of its own, as it does on a GPU."""
    line = builder.stack(("/job/train.py", 5, "step", "y = x @ w"), modules=[("", "Net")])
    operator = builder.span("aten::mm", 0, 2 * MS, line)
    builder.span("void gemm<float>(int)", 0, MS, inside=operator, kind="launch", attrs=LAUNCH)
    for at, library in enumerate(("libcublas.so", "libcudnn.so")):
        attrs = {"library": library}
        builder.span("unnamed", MS + at * US, US, inside=operator, kind="launch", attrs=attrs)
    attrs = {"direction": "device_to_host", "bytes": 4096, "blocking": True}
    builder.span("cudaMemcpy", 3 * MS, MS, builder.line(6, "y.cpu()"), kind="memcpy", attrs=attrs)
    link = {"link": operator["id"], "link_stack_id": line}
    node = builder.span("MmBackward0", 5 * MS, 3 * MS, kind="backward", tid=AUTOGRAD, **link)
    inner = builder.span("aten::mm", 5 * MS, 2 * MS, inside=node, link_stack_id=line)
    attrs = {"kind": "launch", "attrs": LAUNCH, "link_stack_id": line}
    builder.span("void gemm<float>(int)", 5 * MS, MS, inside=inner, **attrs)
    return builder


@pytest.fixture(scope="module")
def queued(tmp_path_factory):
    return queues(start(tmp_path_factory.mktemp("queued") / "recording")).finish()


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    return device(start(tmp_path_factory.mktemp("launched") / "recording")).finish()


def view(*arguments):
    return json.loads(run_tracer(*arguments, "--json").stdout)


def outline(node, depth=0):
    yield f"{' ' * depth}{node['name']} {(node['total_ns'] or 0) / MS:g}"
    for child in node["children"]:
        yield from outline(child, depth + 1)


def test_a_line_gets_its_workers_time_but_not_twice_while_it_waits(queued):
    report = view("report", queued)
    rows = {row["line"]: (row["calls"], row["total_ns"], row["self_ns"]) for row in report["rows"]}
    assert rows == {5: (2, 16 * MS, 16 * MS), 6: (1, 6 * MS, 6 * MS), 7: (1, 2 * MS, 2 * MS)}
    assert [row["place"] for row in report["errors"]["rows"]] == ["/job/train.py:7"]
    (module,) = view("report", queued, "--by", "module")["rows"]
    assert (module["calls"], module["forward_ns"]) == (2, 16 * MS)


def test_the_tree_follows_each_operator_across_two_queues(queued):
    (forward,) = view("report", queued, "-v", "2")["tree"]
    assert list(outline(forward)) == [
        "forward 24",
        *("  16", "  Mul 1", "   task 1", "    run 10", "  Add 1", "   task 1", "    run 2"),
        *(" /job/train.py:6 6", "  Sum 5", "   task 1", "    run 4"),
        *(" /job/train.py:7 2", "  Mul 1", "   task 1", "    ValueError 0"),
    ]
    text = run_tracer("report", queued, "-v", "0").stdout
    assert "ValueError: no broadcast" in text and "at /job/train.py:7" in text


def test_explain_goes_on_to_the_workers_and_names_the_operator_that_they_work_for(queued):
    explanation = view("explain", queued, "train.py:5")
    assert list(outline(explanation["tree"]))[:4] == [
        *("/job/train.py:5 16", " Mul 1", "  task 1", "   run 10")
    ]
    assert (explanation["operator"], explanation["backward"]) == ("Mul", None)
    assert "⇢ [kernel] run" in run_tracer("explain", queued, "train.py:5").stdout


def test_a_stretch_has_the_work_of_its_own_calls_whenever_that_runs(queued):
    after_mul_until_add = START_NS + MS // 2, START_NS + 20 * MS
    with Database() as database, Reader([queued], database) as reader:
        tree = explain_line(reader, WantedLine("train.py", 5), None, after_mul_until_add).tree
    assert [node.name for node in tree.walk()] == ["/job/train.py:5", "Add", "task", "run"]


@pytest.mark.parametrize("order", [lambda span: span["end_ns"], lambda span: -span["tid"]])
def test_follow_puts_work_under_its_operator_whichever_ends_first(tmp_path, order):
    followed = Tracee(tmp_path, level=2)
    builder = queues(followed.builder)
    for table in ("frames", "stacks"):
        followed.follower(table, batch(table, builder.take(table)))
    spans = sorted(builder.take("spans"), key=lambda span: (order(span), -span["depth"]))
    followed.follower("spans", batch("spans", spans))
    followed.follower.tick()
    lines = followed.take()
    assert lines[:5] == [
        "/job/train.py:5  y = x * x + x",
        "└─ Net  16.0 ms",
        "   ├─ Mul  1.00 ms",
        "   │  └─ ⇢ [kernel] task  1.00 ms",
        "   │     └─ ⇢ [kernel] run  10.0 ms",
    ]
    assert len(lines) == 17 and "ValueError: no broadcast" in lines[-2]


def test_follow_prints_late_work_under_its_line(tmp_path):
    followed = Tracee(tmp_path)
    operator = followed.builder.span("Mul", 0, MS, followed.builder.line(5, "y = x * x"))
    assert followed.deliver() == ["/job/train.py:5  y = x * x", "└─ Mul  1.00 ms"]
    hand_over(followed.builder, operator, "run", MS, SECOND, BACK)
    lines = followed.deliver(after=1) + followed.deliver(after=1)
    assert lines == ["/job/train.py:5  y = x * x", "└─ [kernel] run  1.00 s"]


def test_work_whose_cause_was_lost_still_has_its_line_and_a_loop_of_links_ends(tmp_path):
    builder = start(tmp_path)
    line = builder.line(5, "y = x * x")
    hand_over(builder, {"id": 999, "stack_id": line}, "orphan", 0, MS, BACK)
    hand_over(builder, {"id": 2, "stack_id": line}, "itself", 2 * MS, MS, BACK)
    path = builder.finish()
    assert [row["total_ns"] for row in view("report", path)["rows"]] == [2 * MS]
    assert list(outline(view("explain", path, "train.py:5")["tree"]))[1:] == [" orphan 1"]


def test_backward_on_its_own_thread_is_charged_to_the_forward_line_once(launched):
    rows = {row["line"]: row for row in view("report", launched)["rows"]}
    assert [rows[5][f"{key}_ns"] / MS for key in ("total", "forward", "backward")] == [5, 2, 3]
    assert set(rows) == {5, 6} and rows[6]["total_ns"] == MS
    (module,) = view("report", launched, "--by", "module")["rows"]
    assert (module["forward_ns"], module["backward_ns"]) == (2 * MS, 3 * MS)


def test_kernels_that_a_backward_node_hands_over_are_backward_time_of_the_forward_line(tmp_path):
    builder = start(tmp_path)
    forward, backward = builder.line(5, "y = x @ w"), builder.line(6, "y.backward()")
    builder.span("matmul", 0, MS, forward)
    node = builder.span("node", 2 * MS, MS, backward, kind="backward", link_stack_id=forward)
    operator = builder.span("matmul", 2 * MS, MS, inside=node, link_stack_id=forward)
    hand_over(builder, operator, "matmul", 3 * MS, 7 * MS, BACK)
    rows = {row["line"]: row for row in view("report", builder.finish())["rows"]}
    assert (rows[5]["forward_ns"], rows[5]["backward_ns"]) == (MS, 8 * MS)
    assert rows[6]["total_ns"] == 8 * MS


def test_explain_goes_down_to_launches_and_says_whose_time_it_is(launched):
    text = run_tracer("explain", launched, "train.py:5").stdout
    forward, backward = text.split("backward\n")
    for part in (forward, backward):
        assert "[launch] gemm\n" in part and "void gemm<float>(int)" in part
        assert "grid 4×2×1, block 128×1×1, default stream" in part
    assert "unnamed, from libcublas.so" in forward and "unnamed, from libcudnn.so" in forward
    assert "host time, not GPU time" in text
    copy = run_tracer("explain", launched, "train.py:6").stdout
    assert "[memcpy] cudaMemcpy, device to host" in copy and "4,096 bytes, blocking" in copy


def test_follow_labels_host_time_and_finds_the_line_of_a_backward_thread(tmp_path):
    followed = Tracee(tmp_path)
    device(followed.builder)
    text = "\n".join(followed.deliver())
    assert text.count("[launch] gemm  1.00 ms on the host") == 2
    assert "no Python frame" not in text


def test_a_frameworks_own_stages_and_passes_show_at_the_lowest_levels(tmp_path):
    builder = start(tmp_path)
    line = builder.line(5, "build()")
    call = builder.span("transform.RunPass", 0, 2 * MS, line, kind="packed")
    builder.span("FoldConstant", 0, MS, inside=call, kind="pass")
    nowhere = builder.stack(modules=[("model", None)])
    attrs = {"kind": "kernel", "attrs": {"stage": "graph run"}, "link_stack_id": nowhere}
    builder.span("matmul", 3 * MS, MS, tid=BACK, **attrs)
    path = builder.finish()
    trees = view("report", path, "-v", "2")["tree"]
    assert [list(outline(tree)) for tree in trees] == [
        ["compile 2", " /job/train.py:5 2", "  transform.RunPass 2", "   FoldConstant 1"],
        ["graph run 1", " model 1", "  matmul 1"],
    ]
    rows = view("report", path)["rows"]
    assert [(row["line"], row["stack_doubt"]) for row in rows] == [(5, None), (None, None)]


def test_hostile_and_mistyped_attributes_of_device_calls_are_harmless(tmp_path):
    builder = start(tmp_path)
    line = builder.line(5, "run()")
    keys = ["short_name", "direction", "api", "waits_for", "grid", "bytes", "stream", "graph"]
    variants = [dict.fromkeys(keys, HOSTILE), {key: [{}] for key in [*keys, "stage"]}, "{no"]
    for at, attrs in enumerate(variants):
        for kind in ("launch", "memcpy"):
            builder.span(HOSTILE, at * MS, US, line, kind=kind, attrs=attrs)
    path = builder.finish()
    for arguments in (["report", path], ["report", path, "-v3"], ["explain", path, "train.py:5"]):
        assert all(line == printable(line) for line in run_tracer(*arguments).stdout.split("\n"))


def test_errors_that_a_library_raises_while_it_is_imported_come_last(tmp_path):
    builder = start(tmp_path)
    importing = builder.stack(
        ("<frozen importlib._bootstrap>", 241, "_load", None),
        ("/job/train.py", 1, "main", "import"),
    )
    for stack, message in [(importing, "its own")] * 3 + [(builder.line(5, "run()"), "yours")]:
        builder.span("Error", 0, 0, stack, kind="error", attrs={"message": message})
    rows = view("report", builder.finish())["errors"]["rows"]
    assert [(row["message"], row["count"]) for row in rows] == [("yours", 1), ("its own", 3)]


def test_a_live_explain_waits_for_a_queue_that_lags(tmp_path):
    builder, watch = start(tmp_path), LineWatch(WantedLine("train.py", 5))
    before, line, after = (builder.line(number, "…") for number in (4, 5, 6))
    earlier, operator, last = (
        builder.span("Mul", at * MS, US, stack) for at, stack in enumerate((before, line, after))
    )
    hand_over(builder, earlier, "run", MS, US, BACK)
    watch.begin(0)

    def is_done():
        for table in ("frames", "stacks", "spans"):
            watch(table, batch(table, builder.take(table)))
        return watch.is_done(last["end_ns"] + SECOND)

    assert not is_done()
    hand_over(builder, operator, "run", 900 * MS, MS, BACK)
    assert is_done()


def test_a_collective_costs_its_line_only_the_wait_for_it(tmp_path):
    builder = start(tmp_path)
    line = builder.line(5, "loss.backward()")
    node = builder.span("AccumulateGrad", 0, 2 * MS, line, kind="backward")
    enqueue = builder.span("gloo:all_reduce enqueue", MS, US, inside=node, kind="collective")
    link = {"link": enqueue["id"], "link_stack_id": line}
    builder.span("gloo:all_reduce", 2 * MS, 50 * MS, kind="collective", tid=BACK, **link)
    builder.span("DDP gradients wait", 12 * MS, 40 * MS, line, kind="collective")
    path = builder.finish()
    report = view("report", path)
    assert (report["rows"][0]["total_ns"], report["backward_ns"]) == (42 * MS, 2 * MS)
    assert sum(stage["total_ns"] for stage in view("report", path, "-v", "0")["tree"]) == 42 * MS
    (named,) = view("report", path, "--select", "name=gloo:all_reduce")["rows"]
    assert named["total_ns"] == 50 * MS
