"""`tracer diff` of loops that accumulate gradients, with steps and without."""

import json

import pytest

from tests.support.recordings import MS, US, Builder, run_tracer

OPTIMIZER = "Optimizer.step#SGD.step"


def accumulating(path, batches, marker=OPTIMIZER, slowness=1):
    """A batch takes 30 ms and the optimizer 20. Every tenth step is traced, and twice as long."""
    builder = Builder(path)
    passes, update = builder.line(3, "loss(x).backward()"), builder.line(4, "sgd.step()")
    now = gap = traced_ns = 0
    for index in range(60):
        is_traced = marker and index % 10 == 5
        pace = slowness * (2 if is_traced else 1)
        length = pace * (20 + 30 * batches) * MS
        builder.samples(pace * 2, update, start=now - MS)
        builder.samples(pace * 3 * batches, passes, start=now + pace * 20 * MS - MS)
        if is_traced or not marker:
            if now > gap:
                builder.gap(gap, now - gap)
            gap, traced_ns = now + length, traced_ns + length
            builder.span(OPTIMIZER, now + US, 19 * MS, update, kind="range")
            for at in range(3 * batches):
                name = ("aten::mm", "aten::relu", "aten::sum")[at % 3]
                builder.span(name, now + (20 + 10 * at) * MS, 9 * MS, passes)
        if marker:
            builder.step(index, now, length, traced=is_traced, marker=marker)
        now += length
    builder.process(duration=now, traced_ns=traced_ns)
    return builder.finish()


def diff(*paths):
    return json.loads(run_tracer("diff", *paths, "--json").stdout)


def test_steps_are_compared_with_steps_and_those_that_we_slowed_are_left_out(tmp_path):
    paths = accumulating(tmp_path / "a", 1), accumulating(tmp_path / "b", 4)
    found = diff(*paths)
    assert [found[side]["step_ns"] for side in ("before", "after")] == [50 * MS, 140 * MS]
    (line,) = found["lines"]
    assert (line["place"], line["verdict"]) == ("/job/train.py:3", "slower")
    assert (line["before_calls"], line["after_calls"]) == (3, 12)
    assert line["after_ns"] == pytest.approx(4 * line["before_ns"])
    first = run_tracer("diff", *paths).stdout.splitlines()[0]
    assert first.startswith("Step time: p50 50.0 ms → 140 ms (2.8×)")


@pytest.mark.parametrize(("batches", "verdicts"), [(4, ["slower"]), (1, [])])
def test_more_calls_in_a_step_are_told_from_a_slower_machine(tmp_path, batches, verdicts):
    found = diff(accumulating(tmp_path / "a", 1), accumulating(tmp_path / "b", batches, slowness=4))
    assert [row["verdict"] for row in found["lines"]] == verdicts


@pytest.mark.parametrize(("starved", "changed"), [(True, []), (False, ["aten::relu"])])
def test_a_few_long_calls_are_no_change_where_threads_waited_for_a_cpu(tmp_path, starved, changed):
    def job(path, long_ms):
        builder = Builder(path)
        line = builder.line(3, "net(x)")
        for index in range(200):
            now = index * 100 * MS
            builder.span("aten::mm", now + US, 5 * MS, line)
            builder.span("aten::relu", now + 10 * MS, (1 if index % 5 else long_ms) * MS, line)
            builder.samples(5, line, start=now - MS)
            builder.samples(5, line, "runnable" if starved else "running", start=now + 49 * MS)
            builder.step(index, now, 100 * MS, traced=True, marker=OPTIMIZER)
        builder.process(duration=20_000 * MS, traced_ns=20_000 * MS)
        return builder.finish()

    found = diff(job(tmp_path / "a", 1), job(tmp_path / "b", 60))
    assert [row["name"] for row in found["operators"]] == changed


def test_another_marker_is_said(tmp_path):
    found = diff(accumulating(tmp_path / "a", 1), accumulating(tmp_path / "b", 1, "aten::mm"))
    assert any(f"before, a step was one {OPTIMIZER}" in note for note in found["notes"])


def test_without_steps_the_optimizer_stays_the_unit(tmp_path):
    found = diff(accumulating(tmp_path / "a", 1, None), accumulating(tmp_path / "b", 4, None))
    assert not found["steps_are_marked"]
    assert found["step"].startswith(OPTIMIZER)
    assert found["after"]["step_ns"] == pytest.approx(140 * MS, rel=0.02)
    assert {row["verdict"] for row in found["lines"]} == {"slower"}
    assert any("4 times as often" in note for note in found["notes"])
