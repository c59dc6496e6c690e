"""`tracer export` as Perfetto, pprof and OTLP files."""

import json
import os
import random
import signal
from collections import Counter
from datetime import datetime, timezone

import pytest
from click.testing import CliRunner

from tests.support.export_readers import exported, read_otlp, read_perfetto, read_pprof
from tests.support.recordings import (
    HOSTILE,
    MS,
    PID,
    SECOND,
    START_NS,
    Builder,
    detailed,
    hostile,
    hostile_details,
    run_tracer,
    start,
    training,
)
from tests.support.stepping import STEPS, TRACED, start_of, stepping
from tracer.cli import group
from tracer.export import excerpt, otlp, perfetto, pprof
from tracer.export.output import write_output
from tracer.model.errors import TracerError
from tracer.model.text import printable


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    return detailed(tmp_path_factory.mktemp("steps"))


@pytest.fixture(scope="module")
def budgeted(tmp_path_factory):
    return training(tmp_path_factory.mktemp("budgeted"), seconds=3)


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    """So that small recordings cross every boundary that large ones do."""
    monkeypatch.setattr(excerpt, "_PAGE_SPANS", 20)
    monkeypatch.setattr(perfetto, "_MAX_INTERNED", 40)
    monkeypatch.setattr(pprof, "_MAX_SUMS", 5)
    monkeypatch.setattr(otlp, "_MAX_SPANS", 7)
    for name in list(os.environ):
        if name.startswith("OTEL_"):
            monkeypatch.delenv(name)


def jsonl(*arguments):
    return [json.loads(line) for line in exported("jsonl", *arguments).splitlines()]


def slices(*arguments):
    return [item for item in read_perfetto(exported("perfetto", *arguments)) if item.end]


def test_perfetto_has_every_span_with_its_parent_stack_and_attributes(steps):
    spans = {span["id"]: span for span in jsonl(steps)}

    def title(span):
        return span["name"] + f" [{span['status']}]" * (span["status"] != "ok")

    found = slices(steps)
    assert [
        (s.start, s.end, s.name, s.kind, s.parent and s.parent.name, s.stack[::-1]) for s in found
    ] == [
        (
            *(s["start_ns"], s["end_ns"], title(s), s["kind"]),
            s["parent"] and title(spans[s["parent"]]),
            [(frame["file"], frame["line"], frame["function"]) for frame in s["stack"]],
        )
        for s in sorted(spans.values(), key=lambda span: (span["start_ns"], span["id"]))
    ]
    linear, error = found[0], found[-1]
    assert (linear.track.thread.tid, linear.process.process_name) == (PID, "python")
    assert linear.args["shapes"] == "[[4,8],[3,8],null]"
    assert linear.args["python"] == {"line": "/job/model.py:12", "source": "return self.fc(x)"}
    assert (error.args["line"], error.args["python"]["line"]) == (204, "/job/train.py:36")


def test_flows_lead_from_each_cause_to_its_effect(steps):
    found = slices(steps)
    causes = {flow: s for s in found for flow in s.event.flow_ids}
    flows = [(causes.pop(flow), s) for s in found for flow in s.event.terminating_flow_ids]
    assert [(a.name, b.name, b.start - a.start) for a, b in flows] == 3 * [
        ("aten::linear", "AddmmBackward0", 4 * MS)
    ]
    assert not causes
    events = json.loads(exported("chrome", steps))["traceEvents"]
    starts = {event["id"]: event["ts"] for event in events if event["ph"] == "s"}
    assert [e["ts"] - starts[e["id"]] for e in events if e["ph"] == "f"] == 3 * [4000]
    cut = slices(steps, "--from", "3ms", "--to", "11ms")
    assert not any(s.event.flow_ids or s.event.terminating_flow_ids for s in cut)


def test_spans_that_tie_or_overlap_keep_their_own_times(tmp_path):
    chance = random.Random(3)
    builder = start(tmp_path)
    times = {f"s{n}": (chance.randrange(30) * MS, chance.randrange(6) * MS) for n in range(150)}
    for name, (begin, duration) in times.items():
        builder.span(name, begin, duration)
    found = slices(builder.finish())
    assert {s.name: (s.start - START_NS, s.end - s.start) for s in found} == times


def test_gaps_and_samples_have_tracks_of_their_own(budgeted):
    items = read_perfetto(exported("perfetto", budgeted))
    tracks = Counter((item.kind, item.track.name) for item in items)
    assert tracks["gap", "not traced: budget"] == 5
    assert tracks["sample", f"sampled: watchdog {PID + 2}"] == 300
    (about,) = (item for item in items if item.kind == "tracer")
    assert about.args["coverage"] == pytest.approx(0.04)


def test_each_stream_has_a_lane_labelled_as_host_time(tmp_path):
    builder = start(tmp_path, rank=1)
    outer = builder.span("aten::mm", 0, 100)
    builder.span("sgemm", 10, 5, inside=outer, kind="launch", attrs={"stream": 0})
    builder.span("copy", 20, 5, inside=outer, kind="memcpy", attrs={"stream": 2**63 + 16})
    builder.span("cudaDeviceSynchronize", 30, 5, inside=outer, kind="sync")
    builder.span("backward", 40, 5, tid=PID + 1, kind="launch", attrs={"stream": 0})
    path = builder.finish()
    expected = [
        ("CUDA stream default (host time)", "sgemm"),
        ("CUDA stream 0x8000000000000010 (host time)", "copy"),
        ("CUDA stream default (host time)", "backward"),
    ]
    found = slices(path)
    assert [(s.track.name, s.name) for s in found if s.track.name] == expected
    assert [s.args["clock"] for s in found if s.parent] == 3 * ["host time"]
    assert {s.process.process_name for s in found} == {"python rank 1"}
    events = json.loads(exported("chrome", path))["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    in_lanes = [e for e in events if e["ph"] == "X" and e["tid"] not in (PID, PID + 1)]
    assert [(names[e["tid"]], e["name"]) for e in in_lanes] == expected


def test_hosts_with_the_same_ids_stay_apart(tmp_path):
    for host in "ab":
        builder = Builder(tmp_path / host, host)
        builder.process()
        builder.span("effect", 9, 1, link=builder.span("cause", 0, 5)["id"])
        builder.finish()
    found = slices(tmp_path / "a", tmp_path / "b")
    assert len({s.process.pid for s in found}) == 2
    assert len({flow for s in found for flow in s.event.flow_ids}) == 2
    spans = read_otlp(exported("otlp", tmp_path / "a", tmp_path / "b"))
    assert len({s.span.trace_id for s in spans}) == 4


def test_pprof_keeps_sampled_and_traced_values_apart(budgeted):
    profile = read_pprof(exported("pprof", budgeted))
    spans = [span for span in jsonl(budgeted) if span["kind"] != "gap"]
    outermost_ns = sum(s["end_ns"] - s["start_ns"] for s in spans if not s["parent"])
    assert all(bool(s.samples) != bool(s.traced_calls) for s in profile.samples)
    assert sum(s.sampled_wall for s in profile.samples) == 3 * 3 * SECOND
    assert all(
        s.sampled_cpu == s.sampled_wall * (s.labels.get("state") == "running")
        for s in profile.samples
    )
    assert sum(s.traced_calls for s in profile.samples) == len(spans)
    assert sum(s.traced_time for s in profile.samples) == outermost_ns
    assert [("aten::addmm", 0), ("aten::linear", 0), ("forward", 134), ("step", 31)] in [
        s.path for s in profile.samples
    ]
    assert profile.default == "sampled_wall" and "4.0%" in profile.comments[0]


def test_pprof_charges_workers_to_their_cause_and_times_only_finished_calls(tmp_path):
    builder = start(tmp_path)
    line = builder.line(5, "y = f(x)")
    builder.span("gemm", 0, 7, kind="launch", tid=PID + 1, link_stack_id=line)
    builder.span("aten::mm", 0, 900, line, status="open")
    profile = read_pprof(exported("pprof", builder.finish()))
    assert [([name for name, _ in s.path], s.traced_time) for s in profile.samples] == [
        (["gemm (host time)", "[on another thread]", "step"], 7),
        (["aten::mm", "step"], 0),
    ]
    assert profile.default == "traced_time"


def test_otlp_has_a_trace_per_outermost_span_and_links_across_them(steps, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "resnet")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=a%2Cb, service.name=loses")
    found, spans = read_otlp(exported("otlp", steps)), jsonl(steps)
    by_id = {(s.span.trace_id, s.span.span_id): s.span for s in found}
    names = {span["id"]: span["name"] for span in spans}
    assert sorted(
        (
            *(s.name, s.start_time_unix_nano, s.end_time_unix_nano),
            [by_id[s.trace_id, s.parent_span_id].name] if s.parent_span_id else [],
            [by_id[link.trace_id, link.span_id].name for link in s.links],
        )
        for s in by_id.values()
    ) == sorted(
        (
            *(s["name"], s["start_ns"], s["end_ns"]),
            *([names[s[key]]] if s[key] else [] for key in ("parent", "link")),
        )
        for s in spans
    )
    assert len({trace for trace, _ in by_id}) == sum(not span["parent"] for span in spans)
    linear, error = found[0], found[-1]
    assert (linear.resource["service.name"], linear.resource["team"]) == ("resnet", "a,b")
    assert linear.attributes["code.line.number"] == 12
    assert error.span.status.code == 2 and "mat1" in error.span.status.message


def test_otlp_as_json_lines_has_hex_ids_and_numeric_enums(steps, tmp_path):
    run_tracer("export", steps, "--format", "otlp", "-o", tmp_path / "out.jsonl")
    lines = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    spans = [s for line in lines for s in line["resourceSpans"][0]["scopeSpans"][0]["spans"]]
    assert [
        (
            s["traceId"],
            s.get("parentSpanId", ""),
            s["kind"],
            [k["spanId"] for k in s.get("links", [])],
        )
        for s in spans
    ] == [
        (s.trace_id.hex(), s.parent_span_id.hex(), 1, [link.span_id.hex() for link in s.links])
        for s in (item.span for item in read_otlp(exported("otlp", steps)))
    ]


def test_hostile_text_and_odd_attributes(tmp_path):
    path = hostile(tmp_path / "names")
    (span,) = slices(path)
    assert span.name == span.args[HOSTILE] == span.stack[0][0] == HOSTILE
    assert read_otlp(exported("otlp", path))[0].span.name == HOSTILE
    assert read_pprof(exported("pprof", path)).samples[0].path[0][0] == printable(HOSTILE)
    path = hostile_details(tmp_path / "attrs")
    assert len(slices(path)) == len(read_otlp(exported("otlp", path))) == 5


def test_an_empty_recording(tmp_path):
    Builder(tmp_path).finish()
    assert slices(tmp_path) == read_pprof(exported("pprof", tmp_path)).samples == []
    assert exported("otlp", tmp_path) == b""


ISO = datetime.fromtimestamp(START_NS // SECOND + 1, timezone.utc).isoformat()


@pytest.mark.parametrize(
    ("range_", "first", "last"),
    [
        (["--from", "1.31", "--to", "1320ms"], 1310 * MS, 1320 * MS),
        (["--from", "-0.5s"], 2500 * MS, 3 * SECOND),
        (["--to", ISO], 0, SECOND - START_NS % SECOND),
    ],
)
def test_a_range_keeps_the_whole_spans_that_overlap_it(budgeted, range_, first, last):
    first, last, whole = START_NS + first, START_NS + last, jsonl(budgeted)
    wanted = [s for s in whole if s["start_ns"] < last and s["end_ns"] >= first]
    assert 0 < len(wanted) < len(whole)
    assert jsonl(budgeted, *range_) == wanted
    times = sorted((s["start_ns"], s["end_ns"]) for s in wanted)
    assert sorted((s.start, s.end) for s in slices(budgeted, *range_)) == times
    assert len(read_otlp(exported("otlp", budgeted, *range_))) == len(wanted)


def test_profiles_of_adjoining_ranges_add_up(budgeted):
    def totals(*range_):
        samples = read_pprof(exported("pprof", budgeted, *range_)).samples
        return Counter(
            wall=sum(s.sampled_wall for s in samples), exact=sum(s.traced_time for s in samples)
        )

    assert totals("--to", "1.301") + totals("--from", "1.301") == totals()


@pytest.mark.parametrize(
    "arguments",
    [
        ["--from", "soon"],
        ["--from", "2", "--to", "1"],
        ["--endpoint", "http://127.0.0.1"],
        ["--format", "otlp", "--header", "a=b"],
    ],
)
def test_wrong_usage(budgeted, arguments):
    assert CliRunner().invoke(group, ["export", str(budgeted), *arguments]).exit_code == 2


def test_a_range_outside_the_recording_is_explained(budgeted):
    with pytest.raises(TracerError, match=r"lasts 3\.000 s"):
        jsonl(budgeted, "--from", "1h")


def test_a_file_is_replaced_only_by_a_whole_one(tmp_path):
    file, link = tmp_path / "out", tmp_path / "link"
    file.write_text("good")
    file.chmod(0o600)
    link.symlink_to(file)

    def failing():
        yield bytes(100_000)
        raise OSError(28, "No space left on device")

    with pytest.raises(TracerError, match="No space"):
        write_output(str(link), failing())
    assert file.read_text() == "good" and len(list(tmp_path.iterdir())) == 2
    write_output(str(link), [b"better"])
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("better", 0o600)


def test_a_named_pipe_is_written_to(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        write_output(str(tmp_path / "pipe"), [b"through"])
        assert pipe.read() == b"through"


def test_sigterm_leaves_the_old_file_and_no_other(steps, tmp_path, monkeypatch):
    def terminated(_):
        yield b"half"
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(pprof, "export_pprof", terminated)
    (tmp_path / "out").write_text("good")
    arguments = ["export", str(steps), "--format", "pprof", "-o", str(tmp_path / "out")]
    assert CliRunner().invoke(group, arguments).exit_code == 128 + signal.SIGTERM
    assert [path.read_text() for path in tmp_path.iterdir()] == ["good"]


def test_steps_have_a_track_of_their_own_in_each_process(tmp_path):
    path = stepping(tmp_path, ranks=(0, 1))
    slices = [item for item in read_perfetto(exported("perfetto", path)) if item.kind == "step"]
    own = [item for item in slices if item.process.pid == PID + 1]
    assert len(slices) == 2 * STEPS and {item.track.name for item in slices} == {"steps"}
    assert [(item.start - START_NS, item.end - START_NS) for item in own] == [
        (start_of(index), start_of(index + 1)) for index in range(STEPS)
    ]
    assert [item.name for item in own if item.args["traced"]] == [
        f"step {index} (traced)" for index in TRACED
    ]
    events = json.loads(exported("chrome", path, "--steps", "2-3"))["traceEvents"]
    tracks = {event["tid"] for event in events if event.get("args") == {"name": "steps"}}
    assert sorted(e["name"] for e in events if e["ph"] == "X" and e["tid"] in tracks) == [
        *("step 2", "step 2", "step 3", "step 3")
    ]


def test_steps_that_overlap_do_not_nest(tmp_path):
    builder = start(tmp_path)
    for index, (begin, length) in enumerate([(0, 50), (10, 10), (50, 10)]):
        builder.step(index, begin * MS, length * MS, marker_place=None)
    slices = read_perfetto(exported("perfetto", builder.finish()))
    tracks = [item.track.name for item in slices if item.kind == "step"]
    assert tracks == ["steps", "steps, overlapping", "steps"]
