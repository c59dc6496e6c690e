"""The kept recordings of each format version must go on opening whole. Never regenerate one."""

import dataclasses
import json
import typing
from collections import Counter

import pyarrow.parquet as pq
import pytest

import tracer
from tests.support.harness import Recording
from tests.support.paths import DATA
from tests.support.recordings import rows
from tracer.analysis.timeline.source_times import source_text
from tracer.store.database import Database
from tracer.store.manifest import FORMAT_VERSION, Manifest
from tracer.store.manifest_file import dump_manifest, load_manifest
from tracer.store.reader import Reader
from tracer.store.schema import TABLES

RECORDINGS = DATA / "recordings"
CURRENT = sorted(RECORDINGS.glob(f"format-{FORMAT_VERSION}*"))


def stored(path, table):
    """A table's rows, read without the tracer."""
    files = sorted(path.glob(f"{table}/*.parquet"))
    return [row for file in files for row in pq.ParquetFile(file).read().to_pylist()]


def document(path):
    return json.loads((path / "manifest.json").read_text())


@pytest.mark.parametrize("table", TABLES)
def test_every_column_has_a_value_in_a_recording_of_the_current_format(table):
    found = (row for path in CURRENT for row in stored(path, table))
    filled = {name for row in found for name, value in row.items() if value is not None}
    assert filled == set(TABLES[table].names)


def declared(hint, prefix=""):
    """Yield the names of the fields within a type, such as `processes.pid`."""
    for inner in typing.get_args(hint):
        yield from declared(inner, prefix)
    if dataclasses.is_dataclass(hint):
        for name, inner in typing.get_type_hints(hint).items():
            yield prefix + name
            yield from declared(inner, f"{prefix}{name}.")


def set_fields(value, prefix=""):
    """Yield the names of the fields within a value that are not zero or empty."""
    if dataclasses.is_dataclass(value):
        for name, inner in vars(value).items():
            if inner:
                yield prefix + name
                yield from set_fields(inner, f"{prefix}{name}.")
    elif isinstance(value, list | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from set_fields(inner, prefix)


def test_every_field_of_the_manifest_is_set_in_a_recording_of_the_current_format():
    assert {document(path)["format_version"] for path in CURRENT} == {FORMAT_VERSION}
    found = {name for path in CURRENT for name in set_fields(load_manifest(path))}
    assert set(declared(Manifest)) - found == {"processes.unsampled_ns"}  # only readers set it


def holds(read, written):
    """Whether it has all that was written. A later format may add fields."""
    if isinstance(written, dict):
        return all(holds(read[name], value) for name, value in written.items())
    if isinstance(written, list):
        return len(read) == len(written) and all(map(holds, read, written))
    return read == written


@pytest.mark.parametrize("path", sorted(RECORDINGS.glob("format-[2-9]*")), ids=lambda p: p.name)
def test_every_row_and_field_is_read_as_it_was_written(path):
    written, read = document(path), json.loads(dump_manifest(load_manifest(path)))
    del written["notes"]  # their sentences may be reworded
    assert [name for name in written if not holds(read[name], written[name])] == []
    ranks_came_late = any(process["early_until_ns"] for process in written["processes"])
    with Database() as database, Reader([path], database) as reader:
        assert not reader.warnings and not reader.stored[0].holes
        for table in (table for table, segments in written["segments"].items() if segments):
            expected = stored(path, table)
            names = [name for name in expected[0] if not (name == "rank" and ranks_came_late)]
            columns = ", ".join(f'"{name}"' for name in names)
            found = Counter(map(repr, reader.rows(f"SELECT {columns} FROM {table}")))
            assert found == Counter(repr(tuple(map(row.get, names))) for row in expected)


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


def test_format_2_from_the_doubles_of_cuda_and_nvml():
    """`run --device` on two ranks. Each copies 4096 bytes, and launches 20 kernels of 100 µs."""
    with tracer.open(RECORDINGS / "format-2-cuda-double") as recording:
        query = """SELECT rank, kind, count(*), sum(end_ns - start_ns), max(bytes)
                   FROM device_activity GROUP BY ALL ORDER BY ALL"""
        work = rows(recording, query)
        (kernel,) = recording.kernels().rows
        throttled, reticent = recording.summary().gpus
    own = [("kernel", 20, 2_000_000, None), ("memcpy", 1, 2000, 4096)]
    assert work == [(rank, *row) for rank in (0, 1) for row in own]
    assert (kernel.name, kernel.calls) == ("void scale<float>(float*)", 40)
    assert [line.place for line in kernel.lines] == ["/tmp/job/launch.py:17"]
    assert (throttled.gpu, throttled.ranks, throttled.throttled_by) == (1, [0], {"power": 1})
    assert (throttled.utilization, throttled.peak_job_bytes) == (pytest.approx(0.87), 50 << 30)
    assert (reticent.gpu, reticent.utilization, reticent.peak_used_bytes) == (2, None, 60 << 30)


def test_format_2_from_an_import():
    """Made-up traces of `traces.step`: steps 3 and 9 of rank 0, and step 3 of rank 1."""
    with tracer.open(RECORDINGS / "format-2-imported") as recording:
        steps = rows(recording, "SELECT rank, index, end_ns - start_ns FROM steps ORDER BY ALL")
        device_ns = {row.name: row.device_ns for row in recording.kernels().rows}
        coverage = {(p.rank, p.pid): p.coverage for p in recording.summary().processes}
        (failure,) = (each.evidence for each in recording.findings() if each.kind == "oom")
    assert steps == [(0, 3, 1_000_000), (0, 9, 1_000_000), (1, 3, 1_000_000)]
    assert device_ns == {"void ns::gemm<float, Tile>(float*)": 600_000, "gemm_backward": 900_000}
    assert coverage == {(0, 700): 0.2, (1, 10_000_700): 1}
    assert (failure["device"], failure["bytes"], failure["cause"]) == ("cuda:0", 8192, "full")


def test_format_2_from_a_daemon():
    """A snapshot, fetched while it grew, of two gloo ranks that learnt their ranks late.

    Each keeps 8 MiB a step at line 21, and sleeps for 1 s in step 30.
    """
    with tracer.open(RECORDINGS / "format-2-snapshot") as recording:
        ranks = rows(recording, "SELECT DISTINCT pid, rank FROM samples ORDER BY ALL")
        slow = rows(recording, "SELECT rank, index FROM steps WHERE end_ns - start_ns > 1e9")
        notes = recording.summary().notes
        found = {(each.kind, each.line) for each in recording.findings()}
    assert ranks == [(24977, 0), (25312, 1)]
    assert sorted(slow) == [(0, 30), (1, 30)]
    assert "Step 30 of rank 1 took 1.032 s" in notes[0]
    assert ("leak", 21) in found


def test_format_2_with_what_is_rare():
    """Written by `Builder`: a process that lost events, and was killed at its cgroup's limit."""
    with tracer.open(RECORDINGS / "format-2-synthetic") as recording:
        summary = recording.summary()
        (killed,) = (each for each in recording.findings() if each.kind == "oom")
    assert (summary.lost_events, summary.counters) == (7, {"stacks_cut": 1})
    assert (killed.line, killed.evidence["limit_bytes"]) == (7, 8 << 30)
