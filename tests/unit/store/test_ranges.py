"""With `--from` and `--to`, coverage, overhead and estimates are those of the range."""

import json

import pytest

import tracer
from tests.support.recordings import MS, SECOND, report, run_tracer, start


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """A call every 10 ms. The first 2 s are all traced, and a tenth of each second after that."""
    builder = start(tmp_path_factory.mktemp("rec"), duration=6 * SECOND, lost_events=7)
    early, late = builder.line(3, "warm_up()"), builder.line(8, "step()")
    for second in range(0, 6 * SECOND, SECOND):
        stack, window = (early, SECOND) if second < 2 * SECOND else (late, 100 * MS)
        for at in range(second, second + window, 10 * MS):
            builder.span("aten::add", at, 5 * MS, stack)
        if window < SECOND:
            builder.gap(second + window, SECOND - window)
        builder.samples(100, stack, start=second)
    builder.gap(500 * MS, 0, "lost", lost=7)
    for at in range(0, SECOND, 100 * MS):
        builder.span("gc", at + 5 * MS, 50 * MS, early, kind="gc")
    builder.manifest.processes[0].traced_ns = 2400 * MS
    return builder.finish()


@pytest.mark.parametrize(
    ("options", "seconds", "coverage", "calls", "estimate", "lost"),
    [
        (["--to", "2"], 2, 1, 200, None, 7),
        (["--from", "2"], 4, 0.1, 40, 400, 0),
        (["--from", "-2.5s", "--to", "-500ms"], 2, 0.1, 20, 200, 0),  # both ends lie in gaps
        (["--from", "1", "--to", "1h"], 5, 0.28, 140, 500, 0),
    ],
)
def test_the_summary_and_the_estimates(path, options, seconds, coverage, calls, estimate, lost):
    found = report(path, "--by", "op", *options)
    summary, row = found["summary"], next(row for row in found["rows"] if row["kind"] == "op")
    assert (summary["duration_ns"], summary["lost_events"]) == (seconds * SECOND, lost)
    assert summary["coverage"] == pytest.approx(coverage)
    assert summary["samples"] == pytest.approx(100 * seconds, abs=1)
    assert (row["calls"], row["estimated_calls"]) == (calls, estimate)
    assert summary["notes"][0].startswith("Only ")


def test_a_range_inside_a_gap_has_samples_and_no_calls(path):
    found = report(path, "--from", "3.2", "--to", "3.8")
    assert found["summary"]["coverage"] == 0
    assert [(row["line"], row["calls"]) for row in found["rows"]] == [(8, 0)]


def test_explain_and_diagnose(path):
    late = json.loads(run_tracer("explain", path, "train.py:8", "--from", "4", "--json").stdout)
    (add,) = late["tree"]["children"]
    assert (add["calls"], add["estimated_calls"]) == (20, 200)
    assert "1. gc" in run_tracer("diagnose", path, "--to", "2").stdout
    assert "No findings" in run_tracer("diagnose", path, "--from", "2").stdout


def test_probes_cost_where_the_calls_are(tmp_path):
    builder = start(tmp_path, duration=2 * SECOND, overhead_ns=120 * MS, probe_ns=100 * MS)
    for at in range(0, SECOND, 10 * MS):
        builder.span("aten::add", at, MS)
    recording = tracer.open(builder.finish())
    assert recording.between(0, 1).summary().overhead_ratio == pytest.approx(0.11)
    assert recording.between(1).summary().overhead_ratio == pytest.approx(0.01)


def test_the_gap_that_is_going_on_in_a_live_recording_counts(tmp_path):
    builder = start(tmp_path, duration=4 * SECOND, traced_ns=SECOND)
    builder.span("aten::add", 0, SECOND)
    builder.flush()
    assert tracer.open(tmp_path).between(-1).summary().coverage == 0
    assert tracer.open(tmp_path).between(0, 2).summary().coverage == 0.5
