"""Traces from real GPUs, against their published figures and their own redundant fields."""

import functools

import pytest

import tracer
from tests.support.traces import events_of, real_trace
from tracer.importer.recording import import_traces

pytestmark = [pytest.mark.real_traces, pytest.mark.heavy]

# Kernels, busy and total milliseconds, and the finding.
FIGURES = {
    "h100-bert": (60, 0.3094, 3.9078, "device-idle"),
    "h100-qwen": (1465, 45.6473, 49.6528, "device-bound"),
    "nccl-rank-0": (1154, 547.656, 1222.847, "device-idle"),
    "nccl-rank-1": (1104, 580.050, 1231.186, "device-idle"),
    "v100-device-bound": (4350, 472.4625, 480.0292, "device-bound"),
    "graph-replays": (6080, 438.424, 1231.461, "device-idle"),
}


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    @functools.cache
    def recording(*names):
        traces = list(map(real_trace, names))
        return tracer.open(import_traces(traces, tmp_path_factory.mktemp("real") / "rec"))

    return recording


@pytest.mark.parametrize("name", FIGURES)
def test_kernels_times_and_verdicts(opened, name):
    kernels, busy_ms, total_ms, kind = FIGURES[name]
    (row,) = opened(name).report("device").rows
    assert row.kernels == sum(each.calls for each in opened(name).report("kernel").rows) == kernels
    assert row.busy_ns / 1e6 == pytest.approx(busy_ms, rel=0.001)
    assert (row.busy_ns + row.idle_ns) / 1e6 == pytest.approx(total_ms, rel=0.001)
    assert sum(row.idle_causes_ns.values()) == row.idle_ns
    (found,) = (each for each in opened(name).findings() if each.kind.startswith("device"))
    assert found.kind == kind
    if name == "h100-bert":
        assert (found.evidence["cause"], found.line) == ("python", 28)
    if name == "h100-qwen":
        activity = opened(name).sql("FROM device_activity WHERE kind = 'kernel' AND tid IS NULL")
        assert activity.num_rows == 436


def test_ranks_are_read_together(opened):
    rows = opened("nccl-rank-0", "nccl-rank-1").report("device").rows
    assert [(row.rank, row.device, row.kernels) for row in rows] == [(0, 0, 1154), (1, 1, 1104)]


def test_operators_and_links_agree_with_the_traces_own_ids(opened):
    """The importer goes by times and sequence numbers, and reads neither these ids nor flows."""
    name = "v100-device-bound"
    events = events_of(real_trace(name))
    operators = {e["args"]["External id"]: e["name"] for e in events if e.get("cat") == "cpu_op"}
    launched_in = {
        e["args"]["correlation"]: operators[e["args"]["External id"]]
        for e in events
        if e.get("cat") == "kernel"
    }
    recording = opened(name)
    spans = {
        row["id"]: row
        for row in recording.sql("SELECT id, parent, name, link, start_ns FROM spans").to_pylist()
    }
    assert launched_in == {
        row["correlation"]: spans[spans[row["launch_id"]]["parent"]]["name"]
        for row in recording.device_activity().to_pylist()
        if row["kind"] == "kernel"
    }
    forward = sorted(e["ts"] for e in events if (e.get("cat"), e["ph"]) == ("fwdbwd", "s"))
    linked = sorted(spans[row["link"]]["start_ns"] / 1000 for row in spans.values() if row["link"])
    assert linked == pytest.approx(forward, abs=0.5, rel=0)
