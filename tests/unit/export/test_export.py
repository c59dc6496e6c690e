"""`tracer export` as JSON lines and in Chrome's format."""

import json
import shutil

import pytest

from tests.support.recordings import (
    HOSTILE,
    MS,
    PID,
    START_NS,
    Builder,
    detailed,
    hostile,
    run_tracer,
    start,
    training,
)
from tracer.model.errors import TracerError
from tracer.model.text import printable


def jsonl(*paths):
    return [json.loads(line) for line in run_tracer("export", *paths).stdout.splitlines()]


def chrome(*paths):
    return json.loads(run_tracer("export", *paths, "--format", "chrome").stdout)


def test_jsonl_has_exactly_the_fields_of_a_span(tmp_path):
    builder = start(tmp_path)
    stack = builder.stack(("/job/a.py", 3, "inner", ""), ("/job/b.py", None, "outer", ""))
    outer = builder.span("aten::linear", 1, 100, stack)
    builder.span("aten::mm", 2, 51, inside=outer, status="raised", attrs={"shapes": [[1, 2]]})
    assert jsonl(builder.finish())[1] == {
        "id": 2,
        "parent": 1,
        "link": None,
        "host": "node-a",
        "pid": PID,
        "tid": PID,
        "rank": None,
        "kind": "op",
        "name": "aten::mm",
        "start_ns": START_NS + 2,
        "end_ns": START_NS + 53,
        "status": "raised",
        "stack": [
            {"file": "/job/a.py", "line": 3, "function": "inner"},
            {"file": "/job/b.py", "line": None, "function": "outer"},
        ],
        "attrs": {"shapes": [[1, 2]]},
    }


def test_doubt_about_a_stack_is_stated(tmp_path):
    builder = start(tmp_path)
    builder.span("none", 0, 1)
    builder.span("deep", 1, 1, builder.stack(("/job/a.py", 3, "f", ""), doubt="cut"))
    spans = jsonl(builder.finish())
    assert [(len(s["stack"]), s.get("stack_doubt")) for s in spans] == [(0, None), (1, "cut")]
    shutil.rmtree(tmp_path / "frames")
    assert jsonl(tmp_path)[1]["stack_doubt"] == "unreadable"


def test_attrs_are_always_a_strict_json_object(tmp_path):
    builder = start(tmp_path)
    for attrs in ('{"a":\n1}', '{"a": NaN}', '}, "id": 5', "[1]"):
        builder.span("x", 0, 1, attrs=attrs)
    assert [span["attrs"] for span in jsonl(builder.finish())] == [
        {"a": 1},
        {"a": None},
        {"unreadable": '}, "id": 5'},
        {"unreadable": "[1]"},
    ]


def test_several_recordings_share_no_id(tmp_path):
    for host in ("a", "b"):
        builder = Builder(tmp_path / host, host)
        builder.process()
        builder.span("inner", 1, 1, inside=builder.span("outer", 0, 5))
        builder.finish()
    spans = {span["id"]: span for span in jsonl(tmp_path / "a", tmp_path / "b")}
    assert len(spans) == 4
    assert [spans[s["parent"]]["host"] for s in spans.values() if s["parent"]] == ["a", "b"]
    events = chrome(tmp_path / "a", tmp_path / "b")["traceEvents"]
    assert len({event["pid"] for event in events}) == 2


def test_chrome_keeps_nanoseconds_and_gives_gaps_their_own_track(tmp_path):
    builder = start(tmp_path)
    builder.span("aten::add", 900 * MS + 1, 37, builder.line(4, " x + y"))
    builder.gap(0, 5 * MS, "lost", lost=9)
    trace = chrome(builder.finish())
    gap, span = (event for event in trace["traceEvents"] if event["ph"] == "X")
    names = {
        (e["name"], e["tid"]): e["args"]["name"] for e in trace["traceEvents"] if e["ph"] == "M"
    }
    assert trace["otherData"]["origin_unix_ns"] == str(START_NS)
    assert (span["ts"], span["dur"], span["args"]["line"]) == (
        900_000.001,
        0.037,
        "/job/train.py:4",
    )
    assert names["process_name", PID] == names["thread_name", span["tid"]] == "python"
    assert names["thread_name", gap["tid"]] == "not traced: lost"
    assert gap["args"]["attrs"]["lost"] == 9


def test_hostile_names_are_exact(tmp_path):
    (span,) = jsonl(hostile(tmp_path))
    assert span["name"] == span["host"] == span["stack"][0]["file"] == HOSTILE
    assert chrome(tmp_path)["traceEvents"][-1]["name"] == HOSTILE


@pytest.mark.parametrize("format_", ["jsonl", "chrome"])
def test_controls_are_escaped_but_emoji_are_not(tmp_path, format_):
    text = run_tracer("export", hostile(tmp_path), "--format", format_).stdout
    assert all(line == printable(line) for line in text.split("\n"))
    assert "🔥" in text and "\\ud83d" not in text  # Perfetto refuses the escaped form


def test_an_empty_recording(tmp_path):
    Builder(tmp_path).finish()
    assert jsonl(tmp_path) == chrome(tmp_path)["traceEvents"] == []


def test_a_damaged_segment_costs_only_its_own_spans(tmp_path):
    segment = min((training(tmp_path / "rec", seconds=2) / "spans").iterdir())
    whole = jsonl(tmp_path / "rec")
    segment.write_bytes(b"PAR1" + bytes(200) + segment.read_bytes()[204:])
    result = run_tracer("export", tmp_path / "rec", "-o", tmp_path / "out")
    lines = (tmp_path / "out").read_text().splitlines()
    *spans, gap = map(json.loads, lines)
    assert spans == whole[len(whole) // 2 :]
    assert (gap["kind"], gap["name"]) == ("gap", "missing")
    assert (gap["start_ns"], gap["end_ns"]) == (whole[0]["start_ns"], spans[0]["start_ns"])
    assert segment.name in result.stderr


def test_an_unwritable_file_is_explained(tmp_path):
    with pytest.raises(TracerError, match="Cannot write"):
        run_tracer("export", hostile(tmp_path), "-o", tmp_path / "absent" / "out")


def test_a_backward_span_has_the_stack_of_its_forward_line(tmp_path):
    spans = map(json.loads, run_tracer("export", detailed(tmp_path)).stdout.splitlines())
    by_name = {span["name"]: span for span in spans}
    assert by_name["AddmmBackward0"]["link"] == by_name["aten::linear"]["id"]
    assert by_name["AddmmBackward0"]["link_stack"] == by_name["aten::linear"]["stack"]
    assert "link_stack" not in by_name["SumBackward0"]
