"""Device time in the exports."""

import json

import pytest

from tests.support.export_readers import exported, read_otlp, read_perfetto, read_pprof
from tests.support.traces import BASE_NS, imported, kernel, step, text

GEMM = "void ns::gemm<float, Tile>(float*)"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    events = [*step(), kernel("stray", 200, 10, correlation=99)]
    return imported(tmp_path_factory.mktemp("device"), text(events)).paths[0]


def test_perfetto_has_a_track_for_each_stream_and_flows_from_launches(path):
    events = read_perfetto(exported("perfetto", path))
    ran = {each.name: each for each in events if each.kind == "device"}
    assert {
        name: (e.track.name, e.start - BASE_NS, e.end - e.start) for name, e in ran.items()
    } == {
        GEMM: ("GPU 0 stream 7", 135_000, 200_000),
        "stray": ("GPU 0 stream 7, overlapping", 200_000, 10_000),
        "gemm_backward": ("GPU 0 stream 7", 540_000, 300_000),
    }
    (launch,) = (each for each in events if (each.kind, each.name) == ("launch", GEMM))
    assert len(launch.event.flow_ids) == 1
    assert launch.event.flow_ids == ran[GEMM].event.terminating_flow_ids
    assert not ran["stray"].event.terminating_flow_ids


def test_chrome_keeps_to_a_range(path):
    events = json.loads(exported("chrome", path, "--from", "400us"))["traceEvents"]
    (ran,) = (each for each in events if each.get("cat") == "device")
    assert (ran["name"], ran["dur"], ran["args"]["line"]) == ("gemm_backward", 300, "train.py:12")
    assert [each["ts"] for each in events if each["ph"] in "sf"] == [520, 540]


def test_jsonl_and_otlp_link_kernels_to_their_launches(path):
    rows = [json.loads(line) for line in exported("jsonl", path).splitlines()]
    by_id = {row["id"]: row for row in rows}
    ran = [row for row in rows if row["kind"] == "device"]
    assert len(by_id) == len(rows)
    assert [row["link"] and by_id[row["link"]]["name"] for row in ran] == [
        GEMM,
        None,
        "gemm_backward",
    ]
    assert ran[0]["attrs"]["stream"] == 7
    spans = read_otlp(exported("otlp", path, "-o", "-"))
    launch, run = (each for each in spans if each.span.name == GEMM)
    assert run.attributes["tracer.clock"] == "device time"
    assert [link.span_id for link in run.span.links] == [launch.span.span_id]
    assert all(each.span.parent_span_id for each in spans if each.span.name == "aten::mm")


def test_pprof_has_device_time_under_the_line_that_launched_it(path):
    samples = read_pprof(exported("pprof", path)).samples
    ran = {each.path[0][0]: each for each in samples if each.device_time}
    assert {name: each.device_time for name, each in ran.items()} == {
        GEMM: 200_000,
        "stray": 10_000,
        "gemm_backward": 300_000,
    }
    assert ran["gemm_backward"].path[-1] == ("step", 12)
    assert not any(each.traced_time for each in ran.values())
