"""The page's queries, against sums taken from the rows that were written."""

import random
import re

import pytest

from tests.support.recordings import HOSTILE, MS, PID, SECOND, START_NS, US, batch, detailed, start
from tests.support.served import client_for
from tests.unit.api.test_routes import cells, get, picture
from tracer.analysis.reports.by_name import REPORTS
from tracer.analysis.timeline import span_index
from tracer.api import engine
from tracer.store import memory_limits


@pytest.fixture(scope="module")
def scattered(tmp_path_factory):
    """Spans of every length on three threads, in twelve segments of which some are merged."""
    chance = random.Random(7)
    builder = start(tmp_path_factory.mktemp("scattered"), duration=12 * SECOND)
    stacks = [builder.line(line, "work()") for line in (1, 2, 3)]
    written = []
    for second in range(12):
        for tid in range(PID, PID + 3):
            at = second * SECOND
            while (length := int(10 ** chance.uniform(2, 7.5))) + at < (second + 1) * SECOND:
                name, kind = chance.choice([("aten::mm", "op"), ("Other", "op"), ("gc", "gc")])
                outer = builder.span(name, at, length, chance.choice(stacks), kind=kind, tid=tid)
                written += [outer, builder.span("inner", at + 10, length // 2, inside=outer)]
                at += length + chance.randrange(MS)
        builder.flush()
    return builder.finish(), written, stacks


@pytest.fixture(scope="module")
def client(scattered):
    return client_for(scattered[0])


@pytest.mark.parametrize("pools_mb", [span_index._POOLS_MB, (0, 0, 0, 0)])
def test_every_view_has_its_spans_once_and_long_ones_exact(scattered, monkeypatch, pools_mb):
    monkeypatch.setattr(span_index, "_POOLS_MB", pools_mb)
    path, written, _ = scattered
    client, chance = client_for(path), random.Random(1)
    for _ in range(20):
        length = int(10 ** chance.uniform(5, 10.1))
        begin = chance.randrange(13 * SECOND - length)
        answer = picture(client, begin, begin + length, buckets=chance.choice([30, 1400]))
        shown, base, slack = cells(answer), START_NS + begin, 2 * answer["resolution_ns"]

        def within(margin, base=base, length=length):
            last = base + length + margin
            return [s for s in written if s["start_ns"] <= last and s["end_ns"] >= base - margin]

        assert len(within(0)) <= sum(cell["count"] for cell in shown) <= len(within(slack))
        assert len({cell["id"] for cell in shown}) == len(shown)
        assert {
            (span["id"], span["start_ns"] - base, span["end_ns"] - base)
            for span in within(0)
            if span["end_ns"] - span["start_ns"] >= answer["resolution_ns"]
        } <= {(cell["id"], cell["start"], cell["end"]) for cell in shown if cell["count"] == 1}


def test_an_impatient_overview_comes_to_the_same_end(scattered, client):
    whole = get(client, "overview")
    client = client_for(scattered[0])
    shares = [0]
    while shares[-1] < 1:
        overview = get(client, "overview", patience_ms=0)
        assert overview["read_share"] > shares[-1]
        shares.append(overview["read_share"])
    assert len(shares) > 2 and overview == whole
    assert sum(whole["density"]) == len(scattered[1])


@pytest.mark.parametrize(
    ("parameters", "is_meant"),
    [
        ({"match": "OTH"}, lambda span: span["name"] == "Other"),
        ({"match": '"aten"'}, lambda span: False),
        ({"match": '"aten::mm"'}, lambda span: span["name"] == "aten::mm"),
        ({"hide": "op,range"}, lambda span: span["kind"] == "gc"),
        ({"shortest_ns": MS}, lambda span: span["end_ns"] - span["start_ns"] >= MS),
    ],
)
def test_filters_and_searches_count_exactly(scattered, client, parameters, is_meant):
    expected = sum(map(is_meant, scattered[1]))
    shown = cells(picture(client, 0, 12 * SECOND, **parameters))
    assert sum(cell["count"] for cell in shown) == expected
    assert get(client, "search", **parameters)["count"] == expected


@pytest.mark.parametrize("backwards", [False, True])
def test_stepping_visits_the_matches_of_a_line_in_order_and_goes_round(
    scattered, client, backwards
):
    _, written, stacks = scattered
    meant = [
        span
        for span in written
        if span["stack_id"] == stacks[1]
        and not span["depth"]
        and span["self_ns"] * 2 >= 28 * MS
        and span["kind"] == "op"  # garbage collection is no call of a line
    ]
    meant.sort(key=lambda span: (span["start_ns"], span["id"]), reverse=backwards)
    position, visited = {"from_ns": 2**61 if backwards else 0}, []
    wanted = {"match": "train.py:2", "shortest_ns": 28 * MS, "backwards": backwards}
    for _ in range(len(meant) + 1):
        match = get(client, "search", **wanted, **position)["match"]
        position = {"from_ns": match["start_ns"], "from_id": match["id"]}
        visited.append(match["id"])
    assert len(meant) > 5 and visited == [span["id"] for span in [*meant, meant[0]]]


def test_a_range_has_the_totals_of_the_spans_wholly_within_it(scattered, client):
    _, written, _ = scattered
    first, last = START_NS + 1500 * MS, START_NS + 4200 * MS
    inside = [span for span in written if first <= span["start_ns"] and span["end_ns"] <= last]
    limits = {"start_ns": first, "end_ns": last}
    for row in get(client, "report", by="op", **limits)["rows"]:
        named = [s["end_ns"] - s["start_ns"] for s in inside if s["name"] == row["name"]]
        assert (row["calls"], row["total_ns"]) == (len(named), sum(named))
    assert get(client, "flame", **limits)["total_ns"] == sum(span["self_ns"] for span in inside)
    assert client.get(f"/api/v1/report?start_ns={first}").status_code == 422


def test_every_report_is_served(tmp_path):
    client = client_for(detailed(tmp_path))
    assert [get(client, "report", by=by)["by"] for by in get(client, "reports")] == list(REPORTS)
    assert client.get("/api/v1/report?by=nothing").status_code == 422


def paths_of(answer):
    paths = []
    for parent, label, *_ in answer.get("steps") or answer["nodes"]:
        paths.append((*(paths[parent] if parent >= 0 else ()), answer["labels"][label]["name"]))
    return paths


def test_modules_lie_between_the_lines_that_call_them(tmp_path):
    builder = start(tmp_path)
    entry = ("/venv/site-packages/module.py", 9, "Module._wrapped_call_impl", None)
    frames = [entry, ("/m.py", 2, "forward", "self.fc(x)"), entry, ("/t.py", 1, "step", "net(x)")]
    stack = builder.stack(*frames, modules=[("", "Net"), ("blocks.fc", "Linear")])
    builder.span("aten::mm", MS, 5 * MS, stack)
    builder.samples(3, stack, function="sgemm")
    client = client_for(builder.finish())
    path = ("/t.py:1", "Net", "/m.py:2", "blocks.fc")
    answer = picture(client, 0, SECOND, frames="own")
    assert paths_of(answer)[answer["tracks"][0]["span_steps"][0]] == path
    for basis, leaf, time_ns in (("spans", "aten::mm", 5 * MS), ("running", "sgemm", 30 * MS)):
        flame = get(client, "flame", basis=basis)
        assert paths_of(flame)[-1] == (*path, leaf)
        assert {node[2] for node in flame["nodes"]} == {time_ns}
    counts = {"module:fc": 1, "module:blocks": 1, "module:Net": 1, "module:block": 0, "t.py:2": 0}
    assert {text: get(client, "search", match=text)["count"] for text in counts} == counts


def test_calls_on_a_stream_get_its_lane_unless_only_captured(tmp_path):
    builder = start(tmp_path)
    every = [{"stream": 0}, {"stream": 2**63}, {"stream": 5, "graph": "captured"}, {"stream": "x"}]
    for index, attrs in enumerate([*every, "{not json"]):
        builder.span("gemm", index * MS, 9 * US, kind="launch", attrs=attrs)
    client = client_for(builder.finish())
    answer = picture(client, 0, 10 * MS)
    assert len(cells(answer)) == get(client, "search", match="gemm")["count"] == 5
    lanes = {lane["stream"]: [row[6] for row in lane["spans"]] for lane in answer["streams"]}
    assert lanes == {"0": [1], str(2**63): [2]}
    assert [stream["stream"] for stream in get(client, "overview")["streams"]] == list(lanes)


def test_source_comes_from_the_recording_and_never_from_a_path(tmp_path):
    secret = tmp_path / "secret.py"
    secret.write_text("on this machine")
    builder = start(tmp_path / "rec")
    builder.writer.append("sources", batch("sources", [{"file": HOSTILE, "text": "a\nb"}]))
    recursive = builder.stack(*[(HOSTILE, 2, "f", "b")] * 2, (str(secret), 1, "g", "as traced"))
    outer = builder.span("aten::linear", 0, 3 * MS, recursive)
    builder.span("aten::mm", MS, MS, inside=outer)
    builder.span("MmBackward0", 5 * MS, 7 * MS, kind="backward", tid=1, link_stack_id=recursive)
    builder.samples(2, recursive)
    client = client_for(builder.finish())
    # As in the table, a node on a thread without Python frames is a call of its forward line.
    figures = {"sampled_ns": 20 * MS, "span_ns": 10 * MS, "caused_ns": 7 * MS, "calls": 2}
    figures |= {"self_ns": 10 * MS, "import_ns": 0}
    assert get(client, "source", file=HOSTILE) == {
        "file": HOSTILE,
        "text": "a\nb",
        "lines": [{"line": 2, "source": "b", **figures}],
    }
    named = get(client, "source", file=str(secret))
    assert (named["text"], named["lines"][0]["source"]) == (None, "as traced")
    assert [file["kept"] for file in get(client, "sources")] == [True, False]
    assert client.get("/api/v1/source", params={"file": __file__}).status_code == 404


def test_a_damaged_segment_is_left_out_of_the_picture_with_a_warning(tmp_path):
    builder = start(tmp_path)
    for index in range(2):
        for at in range(500):
            builder.span("x", index * 100 * MS + at * at, 1)
        builder.flush()
    segment = min((builder.finish() / "spans").iterdir())
    content = bytearray(segment.read_bytes())
    content[40:60] = bytes(20)
    segment.write_bytes(content)
    client = client_for(tmp_path)
    assert sum(cell["count"] for cell in cells(picture(client, 0, SECOND))) == 500
    assert segment.name in get(client, "overview")["summary"]["warnings"][0]


def test_no_route_fails_without_recordings_or_on_an_empty_one(tmp_path):
    for paths in ((), (start(tmp_path).finish(),)):
        client = client_for(*paths)
        for route in get(client, "openapi.json")["paths"]:
            address = re.sub(r"\{\w+\}", "0", route) + "?start_ns=0&end_ns=9&file=x&match=a:1"
            address += "&index=0&tid=1&time_ns=0"
            assert client.get(address).status_code in (200, 404), route


def test_a_query_that_runs_out_of_memory_gets_more_and_then_a_refusal(tmp_path, monkeypatch):
    def hungry(reader, _limit):
        reader.rows(f"SELECT len(list(hash(i))) FROM range({rows}) AS numbers(i)")  # cannot spill
        return REPORTS["op"](reader, 1)

    monkeypatch.setitem(REPORTS, "hungry", hungry)
    monkeypatch.setattr(memory_limits, "query_mb", 16)
    monkeypatch.setattr(engine, "_MAX_MB", 64)
    client = client_for(detailed(tmp_path))
    rows = 1_000_000
    assert get(client, "report", by="hungry")["rows"]
    rows = 30_000_000
    response = client.get("/api/v1/report?by=hungry")
    assert response.status_code == 409 and "shorter range" in response.json()["detail"]
    assert cells(picture(client, 0, SECOND))


def test_the_excerpts_of_several_recordings_are_joined_unless_they_disagree(tmp_path):
    def excerpt(name, first, text):
        builder = start(tmp_path / name)
        row = {"file": "/job.py", "first_line": first, "file_lines": 6, "text": text}
        builder.writer.append("sources", batch("sources", [row]))
        return builder.finish()

    one, two, other = excerpt("1", 2, "b\nc"), excerpt("2", 3, "c\nd"), excerpt("3", 3, "x")
    joined = get(client_for(one, two), "source", file="/job.py")
    assert (joined["text"], joined["left_out"]) == ("\nb\nc\nd\n\n", [[1, 1], [5, 6]])
    assert get(client_for(one, other), "source", file="/job.py")["text"] is None
