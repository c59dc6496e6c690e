"""Steps in reports, `--steps` and the Python API."""

import json

import pytest

import tracer
from tests.support.paths import DATA
from tests.support.recordings import MS, PID, SECOND, START_NS, Builder, report, run_tracer
from tracer.model.errors import TracerError

TORCH = "/env/site-packages/torch"
STEP = 100 * MS


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    """Two ranks, the second 30 ms behind. Step 3 is traced, and step 7 slow on its own."""
    builder = Builder(tmp_path_factory.mktemp("steps") / "rec")
    loop = ("/job/train.py", 5, "train", "step()")
    backward = builder.stack((f"{TORCH}/autograd/graph.py", 1, "_engine_run_backward", ""), loop)
    forward = builder.stack(("/job/net.py", 2, "forward", "x @ w"), loop, modules=[("", "Net")])
    for rank in (0, 1):
        pid, start = PID + rank, 30 * MS * rank
        builder.process(pid, 4 * SECOND, rank=rank)
        for index in range(20):
            length = {3: 9 * STEP, 7: (3 + rank) * STEP}.get(index, STEP)
            builder.step(index, start, length, pid, rank=rank, traced=index == 3)
            builder.samples(3, forward, start=start - MS, pid=pid, rank=rank)
            builder.samples(7, backward, start=start + 29 * MS, pid=pid, rank=rank)
            for at in (MS, length - 2 * MS):
                builder.span("aten::mm", start + at, MS, forward, pid=pid, rank=rank)
            start += length
    return builder.finish()


def test_the_summary_leaves_slowed_steps_out(training):
    steps = report(training)["summary"]["steps"]
    assert (steps["steps"], steps["traced"], steps["p50_ns"]) == (20, 1, STEP)
    assert steps["slowest"][0] == {"index": 7, "rank": 1, "duration_ns": 4 * STEP}
    assert steps["per_second"] == pytest.approx(38 / 4.3)
    stages = {stage: ns for stage, ns in steps["stages_ns"].items() if ns}
    assert stages == {"forward": 30 * MS, "backward": 70 * MS}


def test_a_report_opens_with_the_steps(training):
    first = run_tracer("report", training).stdout.splitlines()[0]
    assert first.startswith("Steps: 8.84 a second, p50 100 ms, p99 400 ms; slowest #7 on rank 1")


def test_every_step_is_a_row_whose_stages_add_up(training):
    rows = report(training, "--by", "step", "--limit", 0)["rows"]
    assert [(r["index"], r["rank"]) for r in rows] == [(i, r) for i in range(20) for r in (0, 1)]
    assert [row["index"] for row in rows if row["traced"]] == [3, 3]
    assert all(sum(r["stages_ns"].values()) == r["end_ns"] - r["start_ns"] for r in rows)


def test_a_sample_without_a_stack_is_in_no_stage(tmp_path):
    builder = Builder(tmp_path)
    builder.process()
    forward = builder.stack(("/job/net.py", 2, "forward", "x @ w"), modules=[("", "Net")])
    unreadable = builder.stack(doubt="unreadable")
    for index in range(10):
        builder.step(index, index * STEP, STEP)
        builder.samples(6, forward, start=index * STEP - MS)
        builder.samples(4, unreadable, "runnable", index * STEP + 59 * MS)
    found = report(builder.finish(), "--by", "step")
    for stages in (found["summary"]["steps"]["stages_ns"], found["rows"][0]["stages_ns"]):
        assert (stages["forward"], stages["other"]) == (STEP, 0)


def test_a_pause_of_the_clocks_does_not_leave_only_the_waits_for_other_ranks(tmp_path):
    builder = Builder(tmp_path)
    builder.process()
    builder.manifest.counters["clock_pauses"] = 1
    forward = builder.stack(("/job/net.py", 2, "forward", "x @ w"), modules=[("", "Net")])
    unreadable = builder.stack(doubt="unreadable")
    for index in range(20):
        builder.step(index, index * STEP, STEP)
        builder.samples(6, unreadable if 5 <= index < 15 else forward, start=index * STEP - MS)
        builder.span("gloo:all_reduce", index * STEP + 60 * MS, 40 * MS, kind="collective")
        builder.samples(4, unreadable, "blocked", index * STEP + 59 * MS)
    found = report(builder.finish(), "--by", "step")
    stages = found["summary"]["steps"]["stages_ns"]
    assert (stages["forward"], stages["communication"]) == (60 * MS, 40 * MS)
    assert [row["samples"] for row in found["rows"]] == [10] * 5 + [0] * 10 + [10] * 5


def test_a_short_table_has_the_longest_steps_that_we_did_not_slow(training):
    found = report(training, "--by", "step", "--limit", 2)
    assert ([row["index"] for row in found["rows"]], found["rows_left_out"]) == ([7, 7], 38)


@pytest.mark.parametrize(("steps", "count"), [("5", 1), ("5-8", 4), (" 5 – 8", 4), ("18-99", 2)])
def test_steps_narrow_each_rank_by_its_own_times(training, steps, count):
    (row,) = report(training, "--by", "op", "--steps", steps)["rows"]
    assert row["calls"] == 2 * 2 * count
    assert len(report(training, "--by", "step", "--steps", steps)["rows"]) == 2 * count


def test_an_export_takes_the_time_of_the_steps(training):
    lines = run_tracer("export", training, "--format", "jsonl", "--steps", 1).stdout.splitlines()
    starts = [json.loads(line)["start_ns"] - START_NS for line in lines]
    assert starts and all(STEP <= start < 2 * STEP + 30 * MS for start in starts)


def test_a_step_that_is_not_there_is_refused_with_those_that_are(training):
    with pytest.raises(TracerError, match=r"no step 25\. The steps are 0 to 19"):
        run_tracer("report", training, "--steps", 25)


def test_the_python_api(training):
    with tracer.open(training) as recording:
        (row,) = recording.for_ranks(1).for_steps(7).steps().to_pylist()
    assert (row["duration_ns"], row["file"], row["line"]) == (4 * STEP, "/job/train.py", 9)
    assert row["stages_ns"]["backward"] == 280 * MS


def test_with_every_call_traced_the_times_say_that_they_include_it(tmp_path):
    builder = Builder(tmp_path / "rec")
    builder.process()
    for index in range(5):
        builder.step(index, index * STEP, STEP, traced=True)
    path = builder.finish()
    assert "include the cost of tracing" in " ".join(run_tracer("report", path).stdout.split())
    assert report(path, "--by", "step")["rows"][0]["stages_ns"] is None


def test_a_step_whose_spans_are_missing_is_not_traced(tmp_path):
    builder = Builder(tmp_path / "rec")
    builder.process()
    for index in range(3):
        builder.step(index, index * STEP, STEP, traced=True)
        builder.span("aten::mm", index * STEP + MS, 90 * MS)
        builder.flush()
    path = builder.finish()
    sorted((path / "spans").iterdir())[-1].unlink()
    assert [row["traced"] for row in report(path, "--by", "step")["rows"]] == [True, True, False]


def test_format_1_says_that_it_has_no_steps():
    assert "format 1" in run_tracer("report", DATA / "recordings/format-1", "--by", "step").stdout
