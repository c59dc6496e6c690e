"""A wait for a full queue is the device's time, and no cost of the line that happens to launch."""

import json

import pytest

from tests.support.recordings import MS, run_tracer, start


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Each round, `relu` works for 10 ms and waits for 80, and then `mm` works for 20."""
    builder = start(tmp_path_factory.mktemp("queue"))
    relu, mm = builder.line(3, "x.relu()"), builder.line(4, "x @ w")
    for at in range(0, 1100 * MS, 110 * MS):
        outer = builder.span("aten::relu", at, 90 * MS, relu)
        waits = {"kind": "launch", "attrs": {"waits_for": "queue"}}
        builder.span("clamp", at + 10 * MS, 80 * MS, inside=outer, **waits)
        builder.span("aten::mm", at + 90 * MS, 20 * MS, mm)
        builder.samples(1, relu, start=at)
        builder.samples(8, relu, "queue", start=at + 10 * MS)
        builder.samples(2, mm, start=at + 90 * MS)
    return builder.finish()


def report(recording, by):
    return json.loads(run_tracer("report", recording, "--by", by, "--json").stdout)


def test_lines_operators_and_kernels_leave_it_out(recording):
    lines = report(recording, "line")
    assert [(row["line"], row["sampled_ns"], row["total_ns"]) for row in lines["rows"]] == [
        (4, 200 * MS, 200 * MS),
        (3, 100 * MS, 100 * MS),
    ]
    assert lines["summary"]["queue_wait_ns"] == 800 * MS
    totals = {row["name"]: row["total_ns"] for row in report(recording, "op")["rows"]}
    assert totals == {"aten::mm": 200 * MS, "aten::relu": 100 * MS, "clamp": 0}
    (kernel,) = report(recording, "kernel")["rows"]
    assert (kernel["calls"], kernel["total_ns"], kernel["lines"][0]["total_ns"]) == (10, 0, 0)


def test_the_thread_shows_it_and_diagnose_blames_the_device(recording):
    (thread,) = report(recording, "thread")["rows"]
    assert thread["states_ns"]["queue"] == 800 * MS
    findings = json.loads(run_tracer("diagnose", recording, "--json").stdout)
    assert [(each["kind"], each["line"]) for each in findings] == [("device-bound", None)]
