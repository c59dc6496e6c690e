"""Estimated calls, against the counts of the jobs that these recordings describe."""

import json

import pytest

from tests.support.recordings import MS, PID, US, Builder, report, run_tracer, walk
from tracer.render.layout import estimate

STEP = 40 * MS
TRACED = (10, 31, 52, 73)


def loop(path, unlisted=(), set_up=(), starved=(), evaluates=(), traced=TRACED, flushes=()):
    """100 turns with two `mm` each, and `add` in even ones. Traced turns take twice as long."""
    builder = Builder(path)
    model = builder.stack(("/job/a.py", 7, "step", "model(x)"), modules=[("", "Net")])
    loading = builder.line(2, "load()")
    now = gap = 0
    for turn in range(100):
        if turn in flushes:
            builder.flush()
        length = STEP * (2 if turn in traced else 40 if turn in evaluates else 1)
        builder.samples(length // (10 * MS), loading if turn in set_up else model, start=now - MS)
        if turn in starved:
            builder.samples(12, model, "runnable", now + length - MS)
            length += 120 * MS
        if turn in traced:
            builder.gap(gap, now - gap)
            gap = now + length
            for at, name in enumerate(["aten::mm"] * 2 + ["aten::add"] * (1 - turn % 2)):
                builder.span(name, now + at * MS, 500 * US, model)
        if turn not in unlisted and turn not in set_up:
            builder.step(turn, now, length, traced=turn in traced)
        now += length
    builder.gap(gap, now - gap)
    builder.process(duration=now, traced_ns=len(traced) * 2 * STEP)
    return builder


def figures(rows, name):
    (row,) = [row for row in rows if row["name"] == name]
    return row["estimated_calls"], row["estimated_calls_range"]


def operator(builder, name):
    return figures(report(builder.finish(), "--by", "op")["rows"], name)


def test_a_call_of_every_step_is_counted_exactly_and_another_gets_a_range(tmp_path):
    path = loop(tmp_path).finish()
    for rows in (report(path, "--by", "op")["rows"], list(walk(report(path, "-v", 2)["tree"]))):
        assert figures(rows, "aten::mm") == (200, None)
        best, (low, high) = figures(rows, "aten::add")
        assert low < best == 50 < high
    for by in ("line", "module"):
        (row,) = report(path, "--by", by)["rows"]
        assert row["estimated_calls_range"][0] < row["estimated_calls"] == 250
    text = run_tracer("report", path, "--by", "op").stdout
    assert "~200" in text
    assert estimate(best, (low, high)) in text


@pytest.mark.parametrize(
    ("job", "calls"),
    [
        ({"unlisted": range(80, 95)}, 200),
        ({"unlisted": range(80, 95), "starved": range(80, 95)}, 200),
        ({"set_up": range(8)}, 184),
    ],
    ids=["paused marker", "on a loaded host", "set-up is no steps"],
)
def test_time_without_steps_counts_as_far_as_the_loop_ran_in_it(tmp_path, job, calls):
    assert operator(loop(tmp_path, **job), "aten::mm")[0] == calls


def test_compiling_is_neither_steps_nor_an_evaluation(tmp_path):
    builder = loop(tmp_path, unlisted=range(8), evaluates=[60])
    first = builder.span("torch.compile", 0, 8 * STEP, kind="compile")
    builder.span("torch.compile", MS, MS, kind="compile", inside=first)
    builder.span("torch.compile", 63 * STEP, 39 * STEP, kind="compile")  # most of turn 60
    assert operator(builder, "aten::mm") == (2 * 92, None)


def test_an_untraced_evaluation_widens_the_range(tmp_path):
    _, (low, high) = operator(loop(tmp_path, evaluates=[60]), "aten::mm")
    assert low == 200
    assert high >= 2 * (99 + 40)


def test_one_step_does_not_tell_whether_a_call_is_in_all(tmp_path):
    assert operator(loop(tmp_path, traced=[10]), "aten::add") == (100, [1, 100])


def test_a_call_in_no_whole_step_has_no_estimate(tmp_path):
    builder = loop(tmp_path)
    builder.span("aten::randn", 0, MS)
    assert operator(builder, "aten::randn") == (None, None)


def test_a_step_with_a_gap_is_not_whole_whatever_its_row_says(tmp_path):
    builder = loop(tmp_path, unlisted=[5])
    builder.step(5, 5 * STEP, STEP, traced=True)
    assert operator(builder, "aten::mm") == (200, None)


def test_requests_are_counted_on_their_own_threads(tmp_path):
    builder = Builder(tmp_path)
    builder.process(duration=1100 * MS, traced_ns=200 * MS, always_traced_ns=1100 * MS)
    builder.gap(200 * MS, 900 * MS)
    request = {"marker": "request", "marker_place": None}
    for index in range(20):
        at, tid = index * 50 * MS, PID + 1 + index % 2
        builder.step(index, at, 90 * MS, tid=tid, traced=index < 3, **request)
        if index < 4:
            builder.span("aten::mm", at + 45 * MS, MS, tid=tid)
            builder.span("aten::add", at, MS, tid=tid)
            builder.span("aten::add", at, MS)
    rows = report(builder.finish(), "--by", "op")["rows"]
    assert figures(rows, "aten::mm") == (20, None)
    assert figures(rows, "aten::add") == (None, None)


def remove_second_segments(path, tables):
    for table in tables:
        sorted((path / table).iterdir())[1].unlink()
    return path


@pytest.mark.parametrize(
    "tables", ["spans", "steps", "samples", "steps samples", "spans steps samples"]
)
def test_missing_segments_do_not_shrink_an_estimate(tmp_path, tables):
    path = loop(tmp_path, set_up=range(8), flushes=(40, 70)).finish()
    rows = report(remove_second_segments(path, tables.split()), "--by", "op")["rows"]
    best, bounds = figures(rows, "aten::mm")
    assert best == pytest.approx(184, rel=0.03)
    assert bounds is None or bounds[0] <= 184 <= bounds[1]


@pytest.mark.parametrize(("tables", "calls"), [("spans", 90), ("spans steps", 90), ("steps", None)])
def test_requests_are_counted_across_missing_segments(tmp_path, tables, calls):
    """Calls whose requests are missing cannot be told from calls outside any request."""
    builder = Builder(tmp_path)
    builder.process(duration=9000 * MS, traced_ns=900 * MS, always_traced_ns=9000 * MS)
    for index in range(90):
        at, is_traced = index * 100 * MS, index % 10 == 0
        if index in (30, 60):
            builder.flush()
        builder.step(index, at, 99 * MS, traced=is_traced, marker="request", marker_place=None)
        if is_traced:
            builder.span("aten::mm", at, MS)
            builder.gap(at + 100 * MS, 900 * MS)
    rows = report(remove_second_segments(builder.finish(), tables.split()), "--by", "op")["rows"]
    assert figures(rows, "aten::mm")[0] == (calls and pytest.approx(calls, rel=0.03))


@pytest.mark.parametrize(("has_steps", "calls"), [(False, None), (True, 50)])
def test_a_single_call_is_not_scaled_by_the_time_that_attaching_took(tmp_path, has_steps, calls):
    builder = Builder(tmp_path)
    builder.process(duration=50 * STEP, traced_ns=20 * STEP)
    builder.gap(0, 30 * STEP, "attaching")
    builder.span("aten::add", 40 * STEP + MS, MS)
    for turn in range(30, 50):
        builder.span("aten::mm", turn * STEP, MS)
        if has_steps:
            builder.step(turn - 30, turn * STEP, STEP, traced=True)
    rows = report(builder.finish(), "--by", "op")["rows"]
    assert figures(rows, "aten::add") == (None, None)
    assert figures(rows, "aten::mm")[0] == calls


def test_time_windows_give_a_range(tmp_path):
    builder = Builder(tmp_path)
    builder.process(duration=1000 * MS, traced_ns=100 * MS)
    for at in range(0, 1000 * MS, 200 * MS):
        builder.gap(at + 20 * MS, 180 * MS)
        builder.span("aten::mm", at, MS)
    builder.span("aten::add", 2 * MS, MS)
    rows = report(builder.finish(), "--by", "op")["rows"]
    assert figures(rows, "aten::mm") == (50, [38, 66])
    assert figures(rows, "aten::add")[1][0] == 1


def test_a_call_whose_caller_was_not_traced_is_not_shown_as_the_lines_own(tmp_path):
    builder = Builder(tmp_path)
    builder.process()
    line = builder.line(15, "rnn(sequence)")
    builder.span("aten::addmm", 0, MS, line)["first_on_stack"] = False
    builder.span("aten::addmm", 3 * MS, MS, inside=builder.span("aten::gru", 2 * MS, 5 * MS, line))
    path = builder.finish()
    explained = json.loads(run_tracer("explain", path, "train.py:15", "--json").stdout)["tree"]
    (in_tree,) = [n for n in walk(report(path, "-v", 2)["tree"]) if n["kind"] == "line"]
    for node in (explained, in_tree):
        unseen, own = node["children"]
        assert (unseen["kind"], unseen["calls"], own["name"]) == ("unseen", None, "aten::gru")
        assert [[n["name"] for n in each["children"]] for each in (unseen, own)] == [
            ["aten::addmm"]
        ] * 2
    assert report(path)["rows"][0]["calls"] == 1


def test_a_range_is_rounded_outwards():
    assert estimate(950, (936, 1010)) == "930-1.1k"
    assert [estimate(n) for n in (7, 996, 443_000)] == ["~7", "~1k", "~440k"]
