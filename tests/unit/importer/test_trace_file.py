import gzip
import json

import pytest

from tests.support.traces import BASE_NS, event, step, text
from tracer.importer import trace_file
from tracer.importer.events import read_trace
from tracer.importer.trace_file import NotATrace, TraceFile

EVENTS = [*step(0, 3), event("cpu_op", 'looks like a cut: },{"ph": 1}]', 5, 1), *step(1000, 4)]
NAMES = [each["name"] for each in EVENTS]


def read(path, content):
    path.write_bytes(content)
    with TraceFile(path) as file:
        return [each.name for run in file.runs() for each in run], file


@pytest.mark.parametrize("run_bytes", [97, 400, 1 << 20])
@pytest.mark.parametrize(
    "content",
    [
        text(EVENTS),
        text(EVENTS, indent=2).replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf" + text(EVENTS) + b"\n",
        gzip.compress(text(EVENTS)),
        json.dumps(json.loads(text(EVENTS)), sort_keys=True).encode(),
        text(EVENTS, deviceProperties=[{"id": 0}, {"id": 1}]),
        text(EVENTS).replace(b'"schemaVersion": 1', b'"own": not json'),
        text(EVENTS, own=7).replace(b'"own": 7', b'"own": not json'),
    ],
    ids=lambda content: str(len(content)),
)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, monkeypatch, content, run_bytes):
    monkeypatch.setattr(trace_file, "RUN_BYTES", run_bytes)
    names, file = read(tmp_path / "t", content)
    assert (names, file.is_cut_short, file.unreadable) == (NAMES, False, 0)
    assert file.about["baseTimeNanoseconds"] == BASE_NS


def test_a_file_cut_anywhere_gives_its_whole_events_and_says_so(tmp_path):
    whole = text(EVENTS[:3])
    ends = [whole.index(part) + len(part) for part in (json.dumps(e).encode() for e in EVENTS[:3])]
    for size in range(whole.index(b"[") + 1, len(whole)):
        names, file = read(tmp_path / "t", whole[:size])
        assert names == NAMES[: sum(end <= size for end in ends)], whole[:size]
        assert file.is_cut_short, whole[:size]


def test_a_cut_gzip_file_gives_what_it_has(tmp_path):
    packed = gzip.compress(text(EVENTS * 50))
    names, file = read(tmp_path / "t", packed[: len(packed) * 3 // 4])
    assert file.is_cut_short
    assert len(names) > len(NAMES)
    assert names == (NAMES * 50)[: len(names)]


@pytest.mark.parametrize(
    ("damage", "name"),
    [
        (b'"a\tb"', "a b"),
        (b'"C:\\Users\\x"', "C:\\Users\\x"),
        (b'"caf\xe9"', "caf\\xe9"),
        (b'"x", "rate": inf', "x"),
        (b'"x", "Process Group Description": ', "x"),
        (b'"say "hi""', None),
        (b"[1]", None),
    ],
)
@pytest.mark.parametrize("position", [0, 2, 4])
def test_invalid_json_costs_at_most_its_own_event(tmp_path, damage, name, position):
    events = [event("cpu_op", "DAMAGED" if at == position else "ok", at, 1) for at in range(5)]
    names, file = read(tmp_path / "t", text(events).replace(b'"DAMAGED"', damage))
    assert [each for each in names if each != "ok"] == ([name] if name else [])
    assert (names.count("ok"), file.unreadable, file.is_cut_short) == (4, not name, False)
    assert file.about["baseTimeNanoseconds"] == BASE_NS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"PK\x03\x04....", "a zip archive"),
        (b"\x80\x04\x95", "a pickle"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\x1f\x8b\x08nonsense, and more of it", "gzip data is damaged"),
        (b"hello", "not a JSON object"),
        (b'{"schema": "1.0", "nodes": []}', 'no "traceEvents"'),
        (b'{"schemaVersion": 1, "devi', "ends before its first event"),
        (text([]), "has no operator or kernel"),
        (text([event("blink", "Layout", 1, 1)]), "has no operator or kernel"),
    ],
)
def test_anything_else_is_named(tmp_path, content, cause):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(NotATrace, match=cause):
        read_trace(tmp_path / "t")


def test_an_endless_event_is_refused_early(tmp_path, monkeypatch):
    monkeypatch.setattr(trace_file, "RUN_BYTES", 1000)
    monkeypatch.setattr(trace_file, "MAX_EVENT_BYTES", 5000)
    with pytest.raises(NotATrace, match="an event is longer"):
        read(tmp_path / "t", b'{"traceEvents": [{"name": "' + b"x" * 10_000)
