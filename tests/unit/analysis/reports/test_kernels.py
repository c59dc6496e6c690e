"""`report --by kernel` and `--by rank`, on built recordings."""

import pytest

from tests.support.recordings import HOSTILE, MS, PID, Builder, report, run_tracer, start
from tracer.model.text import printable

GEMM = {"short_name": "gemm", "stream": 0}
BACK = {"direction": "device_to_host", "bytes": 4}


@pytest.fixture(scope="module")
def step(tmp_path_factory):
    builder = start(tmp_path_factory.mktemp("step") / "recording")
    first, second, item, wait = (builder.line(line, f"line {line}") for line in (1, 2, 3, 4))

    def launch(name, at, inside, attrs=GEMM, **fields):
        builder.span(name, at, 10, kind="launch", inside=inside, attrs=attrs, **fields)

    for at, stack in ((0, first), (100, first), (200, second)):
        launch("void gemm<float>(int)", at, builder.span("aten::mm", at, 50, stack))
    around = builder.span("aten::relu", 300, 50, second)
    launch("unnamed", 300, around, {"library": "libcudnn.so"})
    launch("void gemm<float>(int)", 320, around, GEMM | {"graph": "captured"})
    node = builder.span("MmBackward0", 400, 50, kind="backward", tid=9, link_stack_id=first)
    launch("void gemm<float>(int)", 400, node, link_stack_id=first)

    around = builder.span("aten::item", MS, 9 * MS, item)
    builder.span("cudaMemcpyAsync", MS, 5 * MS, kind="memcpy", inside=around, attrs=BACK)
    builder.span("cudaStreamSynchronize", 6 * MS, 2 * MS, kind="sync", inside=around)
    builder.span("cudaDeviceSynchronize", 20 * MS, MS, wait, kind="sync", status="inferred")
    around = builder.span("aten::copy_", 30 * MS, MS, second)
    builder.span("cudaMemcpyAsync", 30 * MS, 7, kind="memcpy", inside=around, attrs=BACK)
    captured = BACK | {"graph": "captured"}
    builder.span("cudaMemcpyAsync", 31 * MS - 9, 7, kind="memcpy", inside=around, attrs=captured)
    return builder.finish()


def pairs(launches):
    return [(each["place"][-1], each["backward"], each["calls"]) for each in launches]


def test_a_kernel_lists_its_lines_with_backward_at_the_forward_one(step):
    gemm, captured, unnamed = report(step, "--by", "kernel")["rows"]
    assert (gemm["name"], gemm["calls"], gemm["total_ns"]) == ("void gemm<float>(int)", 4, 40)
    assert sorted(pairs(gemm["lines"])) == [("1", False, 2), ("1", True, 1), ("2", False, 1)]
    assert (captured["captured"], captured["calls"]) == (True, 1)
    assert unnamed["short_name"] == "unnamed, from libcudnn.so"


def test_either_direction_can_be_asked_for(step):
    by_line = report(step, "--at", "train.py:1")
    assert [(row["short_name"], row["calls"]) for row in by_line["rows"]] == [("gemm", 3)]
    by_kernel = report(step, "--kernel", "unnamed*")
    assert [(line["place"], line["calls"]) for line in by_kernel["lines"]] == [
        ("/job/train.py:2", 1)
    ]
    assert report(step, "--at", "other.py:1")["rows"] == []


def test_a_hidden_sync_has_its_operator_and_the_wait_in_its_copy(step):
    found = report(step, "--by", "kernel")
    syncs = [
        (s["place"][-1], s["operator"], s["waited_ns"], s["cut_short"]) for s in found["syncs"]
    ]
    assert syncs == [("3", "aten::item", 7 * MS, 0), ("4", None, MS, 1)]
    assert [(row["copies"], row["bytes"]) for row in found["copies"]] == [(2, 8)]
    text = run_tracer("report", step, "--by", "kernel", columns=80).stdout
    assert "≥ 1.00 ms" in text and "not its time on the GPU" in " ".join(text.split())
    assert max(map(len, text.splitlines())) <= 80


def test_a_rank_is_its_first_process_and_not_its_workers(tmp_path):
    builder = Builder(tmp_path)
    for pid, rank, line in ((PID, 1, 7), (PID + 1, 0, 8), (PID + 2, 1, 9), (PID + 3, None, 9)):
        builder.process(pid, rank=rank)
        builder.span("aten::mm", 0, line * MS, builder.line(line, "x"), pid=pid, rank=rank)
        builder.samples(3, builder.line(line, "x"), pid=pid)
    rows = report(builder.finish(), "--by", "rank")["rows"]
    assert [(r["rank"], r["operator_ns"], r["place"], r["other_processes"]) for r in rows] == [
        (0, 8 * MS, "/job/train.py:8", 0),
        (1, 7 * MS, "/job/train.py:7", 1),
    ]


@pytest.mark.parametrize(("by", "times"), [("kernel", 9), ("rank", 2)])
def test_hostile_names_are_shown_but_not_obeyed(tmp_path, by, times):
    builder = start(tmp_path, rank=0)
    stack = builder.line(1, HOSTILE, file=HOSTILE)
    around = builder.span(HOSTILE, 0, 50, stack)
    builder.span(HOSTILE, 0, 10, kind="launch", inside=around, attrs={"short_name": HOSTILE})
    builder.span(HOSTILE, 10, 10, kind="sync", inside=around, attrs="{not JSON")
    builder.span(HOSTILE, 20, 10, kind="memcpy", inside=around, attrs={"direction": HOSTILE})
    builder.samples(3, stack)
    text = run_tracer("report", builder.finish(), "--by", by).stdout
    assert "\x1b" not in text and text.count(printable(HOSTILE)[:20]) >= times
