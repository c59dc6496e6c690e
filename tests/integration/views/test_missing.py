"""The time of a missing or damaged segment is a gap in every view."""

import json
import shutil

import pyarrow.parquet as pq
import pytest
from fastapi.testclient import TestClient

import tracer
from tests.support.paths import DATA
from tests.support.recordings import MS, SECOND, START_NS, Builder, run_tracer, start, training
from tracer.api.app import Service, create_app
from tracer.api.server.access import Access
from tracer.model.errors import TracerError
from tracer.store import contents
from tracer.store.folder import Folder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def steady(path):
    """Six seconds, all traced, with 100 calls and 100 samples in each second's segment."""
    builder = start(path, duration=6 * SECOND, python="3.11")
    stack = builder.line(3, "x + y")
    for second in range(0, 6 * SECOND, SECOND):
        for at in range(second, second + SECOND, 10 * MS):
            builder.span("aten::add", at, 10 * MS, stack)
        builder.samples(100, stack, start=second)
        builder.flush()
    return builder.finish()


def as_format_1(path):
    manifest = json.loads((path / "manifest.json").read_text())
    del manifest["id"], manifest["segments"]
    (path / "manifest.json").write_text(json.dumps(manifest | {"format_version": 1}))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return steady(tmp_path_factory.mktemp("whole"))


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original, tmp_path / "rec")


def segment(path, table, index):
    return sorted((path / table).iterdir())[index]


def gaps(path):
    rows = tracer.open(path).sql("FROM spans WHERE kind = 'gap' ORDER BY start_ns").to_pylist()
    return [
        (row["name"], *(round((row[end] - START_NS) / SECOND, 1) for end in ("start_ns", "end_ns")))
        for row in rows
    ]


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    ids = pq.read_metadata(file).row_group(0).column(0)
    content[ids.data_page_offset + ids.total_compressed_size - 1] ^= 1
    file.write_bytes(content)


LOSSES = {
    "deleted": lambda file: file.unlink(),
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:300]),
    "one bit": flip_a_bit,
}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("loss", "index"), [*zip(LOSSES, (0, 2, 5), strict=True), ("deleted", 5)])
def test_lost_spans_are_a_gap_and_counts_are_scaled(path, version, loss, index):
    if version == 1:
        as_format_1(path)
    LOSSES[loss](segment(path, "spans", index))
    assert gaps(path) == [("missing", index, index + 1)]
    with pytest.warns(UserWarning, match="Missing|Damaged|incomplete"):
        report = tracer.open(path).report("op")
    assert report.summary.coverage == pytest.approx(5 / 6, abs=0.01)
    assert report.summary.spans == report.rows[0].calls == 500
    assert report.rows[0].estimated_calls == pytest.approx(600, abs=2)
    assert "it lacks the spans of 1.0 s" in report.summary.notes[0]
    assert report.summary.notes[1] == "rec lacks 100 of its 600 spans."


@pytest.mark.parametrize("version", [1, 2])
def test_lost_samples_lower_the_coverage_but_scale_no_call(path, version):
    if version == 1:
        as_format_1(path)
    segment(path, "samples", 2).unlink()
    assert gaps(path) == [("unsampled", 2, 3)]
    report = tracer.open(path).report("op")
    assert report.summary.coverage == pytest.approx(5 / 6, abs=0.01)
    assert (report.rows[0].calls, report.rows[0].estimated_calls) == (600, None)


def test_a_gap_that_went_with_its_segment_is_not_taken_for_traced_time(tmp_path):
    builder = start(tmp_path, duration=4 * SECOND, traced_ns=2 * SECOND)
    builder.span("aten::add", 0, SECOND)
    builder.span("collect", 2 * SECOND, MS, kind="gc")  # traced between windows too
    builder.flush()
    builder.gap(SECOND, 2 * SECOND)
    builder.span("aten::add", 3 * SECOND, SECOND)
    segment(builder.finish(), "spans", 1).unlink()
    assert gaps(tmp_path) == [("missing", 1, 4)]
    assert tracer.open(tmp_path).summary().coverage == 0.25


def test_under_a_budget_only_the_lost_windows_are_taken_off(tmp_path):
    segment(training(tmp_path, seconds=5), "spans", 2).unlink()
    report = tracer.open(tmp_path).report("op")
    assert report.summary.coverage == pytest.approx(0.04 * 4 / 5)


@pytest.mark.parametrize("version", [1, 2])
def test_diagnose_says_what_it_did_not_have(path, version):
    if version == 1:
        as_format_1(path)
    assert "No findings" in run_tracer("diagnose", path).stdout
    shutil.rmtree(path / "spans")
    text = run_tracer("diagnose", path).stdout
    assert "No findings" not in text
    assert "Coverage 0" in text
    assert "lacks the spans of 6.0 s" in run_tracer("diagnose", path, "--json").stderr


def test_lost_stacks_are_said(path):
    segment(path, "stacks", 0).unlink()
    assert "lacks some of its stacks" in tracer.open(path).diagnosis().unchecked[0]


def test_the_page_and_the_exports_show_the_gap(path):
    segment(path, "spans", 2).unlink()
    app = create_app(Service.of([path]), Access.from_environment({"TRACER_TOKEN": "t" * 32}))
    client = TestClient(app, "http://127.0.0.1", headers={"Authorization": "Bearer " + "t" * 32})
    view = {"start_ns": START_NS, "end_ns": START_NS + 6 * SECOND}
    (gap,) = client.get("/api/v1/timeline", params=view).json()["gaps"]
    assert (gap["reason"], gap["start"], gap["end"]) == ("missing", 2 * SECOND, 3 * SECOND)
    assert client.get("/api/v1/findings").json()["lacks_data"]
    assert "not traced: missing" in run_tracer("export", path, "--format", "chrome").stdout
    assert "lacks the spans" in run_tracer("explain", path, "train.py:3").stdout


@pytest.mark.parametrize("table", ["spans", "samples"])
def test_diff_takes_no_loss_for_a_speedup(original, path, table):
    for _ in range(2):
        segment(path, table, 1).unlink()
    diff = json.loads(run_tracer("diff", original, path, "--json").stdout)
    assert diff["lines"] == diff["operators"] == []
    assert "is incomplete" in run_tracer("diff", original, path).stdout
    with pytest.raises(TracerError, match="totals cannot be compared"):
        run_tracer("diff", original, path, "--whole")


def test_a_range_has_only_its_own_holes(path):
    segment(path, "spans", 2).unlink()
    recording = tracer.open(path)
    assert recording.between(3).summary().coverage == 1
    assert not recording.between(3).diagnosis().lacks_data
    assert recording.between(1, 3).summary().coverage == 0.5


def test_a_real_format_1_recording_shows_its_loss(tmp_path):
    path = shutil.copytree(DATA / "recordings/format-1-sources", tmp_path / "rec")
    whole = tracer.open(path).summary()
    assert not whole.warnings
    segment(path, "spans", 1).unlink()
    part = tracer.open(path).summary()
    assert "lacks the spans" in part.warnings[0]
    assert part.coverage < whole.coverage


def test_a_crash_at_any_write_leaves_nothing_missing(tmp_path, monkeypatch):
    """A copy after every file operation, while segments are merged and dropped."""
    states = []

    def checking(operation):
        def run(*arguments):
            operation(*arguments)
            if (tmp_path / "manifest.json").exists():
                found = contents.open_contents([contents.open_recording(tmp_path)], 0)
                states.append((found.missing, found.recording.holes))

        return run

    monkeypatch.setattr(Folder, "publish", checking(Folder.publish))
    monkeypatch.setattr(Folder, "remove", checking(Folder.remove))
    builder = Builder(tmp_path, max_bytes=80_000)
    for flush in range(25):
        builder.span("aten::add", flush * MS, 1, builder.line(flush, "x + y"))
        builder.flush()
    assert builder.manifest.dropped_before_ns
    assert len(states) > 100
    assert all(state == ([], ()) for state in states)


def test_what_is_dropped_while_a_reader_opens_is_not_missing(tmp_path):
    builder = Builder(tmp_path, max_bytes=30_000)
    for flush in range(12):
        if flush == 2:
            stale = contents.open_recording(tmp_path)
        builder.span("aten::add", flush * MS, 1)
        builder.flush()
    found = contents.open_contents([stale], 0)
    assert found.recording.manifest.dropped_before_ns
    assert not found.missing
