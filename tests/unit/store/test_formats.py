"""A real recording of each format version must go on opening whole. Never regenerate one."""

import json
from collections import Counter

import tracer
from tests.support.harness import Recording
from tests.support.paths import DATA
from tracer.analysis.timeline.source_times import source_text
from tracer.store.database import Database
from tracer.store.manifest import FORMAT_VERSION
from tracer.store.reader import Reader

RECORDINGS = DATA / "recordings"


def test_the_current_format_has_a_recording():
    assert (
        Recording(RECORDINGS / f"format-{FORMAT_VERSION}").manifest["format_version"]
        == FORMAT_VERSION
    )


def test_format_1():
    """Some steps of examples/train.py."""
    recording = Recording(RECORDINGS / "format-1")
    spans = recording.spans()
    assert Counter(span["kind"] for span in spans) == {
        "backward": 148,
        "op": 1738,
        "range": 30,
        "gap": 1,
    }
    convolution = next(span for span in spans if span["id"] == 462)
    assert convolution["name"] == "aten::conv2d"
    assert convolution["end_ns"] - convolution["start_ns"] == 1431972
    assert convolution["attrs"] == {
        "shapes": [[64, 16, 12, 12], [32, 16, 3, 3], [32]],
        "dtypes": ["float32", "float32", "float32"],
        "devices": ["cpu", "cpu", "cpu"],
        "module": "conv2",
        "module_class": "Conv2d",
    }
    assert {"file": "/home/me/train.py", "line": 49, "function": "Net.forward"} in convolution[
        "stack"
    ]
    for by in ("line", "op", "module", "thread"):
        assert json.loads(recording.command("report", "--by", by, "--json"))["rows"]


def test_format_1_with_sources_and_a_rank():
    """A script that calls tests/programs/demo.cpp, in several segments."""
    recording = Recording(RECORDINGS / "format-1-sources")
    calls = Counter(
        (s["name"], s["rank"], s["stack"][0]["line"]) for s in recording.spans("native")
    )
    assert calls == {("demo::branch", 1, 8): 20, ("demo::leaf", 1, 8): 40}
    with Database() as database, Reader([recording.path], database) as reader:
        source = source_text(reader, "/home/me/job.py")
        (rank,) = reader.recordings[0].manifest.activity.ranks
    assert source.text.splitlines()[7] == "    demo.branch(1)"
    assert (rank.spans, rank.place) == (64, "/home/me/job.py:9")


def test_format_2():
    """Twelve turns of a loop that keeps each 256 by 4 output, under `--memory`."""
    with tracer.open(RECORDINGS / "format-2") as recording:
        kinds = Counter(recording.sql("SELECT kind FROM spans")["kind"].to_pylist())
        steps = recording.steps().to_pylist()
        live = {row.line: row.live_bytes for row in recording.report("memory").rows}
        notes = recording.report("line").summary.notes
    assert kinds == {"op": 204, "backward": 60, "range": 24, "gap": 1}
    assert [(step["index"], step["traced"]) for step in steps] == [(n, True) for n in range(11)]
    # The last gradients of the weight and the bias are live too.
    assert live == {10: 12 * 256 * 4 * 4 + (32 + 4) * 4, 11: 0}
    assert not [note for note in notes if "lacks" in note]
