"""A copy that is read beside its original adds only the rows that the original lacks."""

import json
import os
import re
import shutil

import pytest
from fastapi.testclient import TestClient

import tracer
from tests.support.paths import DATA
from tests.support.recordings import SECOND, START_NS, run_tracer, start
from tests.support.storage import add_flush
from tracer.api.app import Service, create_app
from tracer.api.metrics.exporter import Metrics
from tracer.api.server.access import Access
from tracer.store.manifest_file import dump_manifest, load_manifest
from tracer.store.snapshot import link_recent

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def flushed(builder, flushes):
    for _ in range(flushes):
        add_flush(builder)
    return builder


def ids(*paths):
    query = "SELECT id FROM spans WHERE kind <> 'gap' AND line NOT NULL ORDER BY id"
    return tracer.open(*paths).sql(query)["id"].to_pylist()


def snapshot(source, path, since_ns):
    manifest = load_manifest(source)
    path.mkdir(exist_ok=True)
    link_recent(source, path, manifest, since_ns, lambda folder: folder.mkdir(exist_ok=True))
    (path / "manifest.json").write_bytes(dump_manifest(manifest))
    return path


def written_at_their_times(builder):
    for table in ("spans", "samples"):
        for info, file in zip(
            builder.manifest.segments[table], sorted((builder.path / table).iterdir()), strict=True
        ):
            os.utime(file, ns=(info.end_ns, info.end_ns))


@pytest.mark.parametrize("name", ["format-1", "format-1-sources"])
def test_a_plain_copy_changes_no_figure(tmp_path, name):
    original = DATA / "recordings" / name
    copy = shutil.copytree(original, tmp_path / "copy")
    for by in ("line", "op", "thread"):
        alone, both = (
            json.loads(run_tracer("report", "--json", "--by", by, *paths).stdout)
            for paths in ([original], [original, copy])
        )
        assert "copies of one recording" in both["summary"]["notes"].pop()
        assert both["summary"].pop("recordings") == [str(original), str(copy)]
        del alone["summary"]["recordings"]
        assert both == alone
    assert run_tracer("export", original, copy).stdout == run_tracer("export", original).stdout


def test_an_earlier_copy_with_other_segments(tmp_path):
    builder = flushed(start(tmp_path / "job"), 3)
    early = shutil.copytree(builder.path, tmp_path / "early")
    flushed(builder, 7).finish()
    assert ids(early, builder.path) == ids(builder.path, early) == list(range(1, 31))
    summary = tracer.open(early, builder.path).summary()
    assert (len(summary.processes), summary.duration_ns) == (1, 0.3 * SECOND)


def test_recordings_that_began_together_are_not_copies(tmp_path):
    first, second = (flushed(start(tmp_path / name), 1).finish() for name in "ab")
    assert ids(first, second) == [1, 1, 2, 2, 3, 3]


def test_copies_make_up_for_each_others_losses(tmp_path):
    first = flushed(start(tmp_path / "a"), 3).finish()
    second = shutil.copytree(first, tmp_path / "b")
    min((first / "spans").iterdir()).unlink()
    max((second / "spans").iterdir()).unlink()
    assert ids(first, second) == list(range(1, 10))


def test_snapshots_are_whole_and_the_time_between_two_is_a_gap(tmp_path):
    builder = flushed(start(tmp_path / "job"), 2)
    first = snapshot(builder.path, tmp_path / "first", 0)
    written_at_their_times(flushed(builder, 4))
    second = snapshot(builder.path, tmp_path / "second", START_NS + SECOND // 8)
    assert ids(second) == list(range(13, 19))
    assert ids(first, second, builder.path) == list(range(1, 19))
    with pytest.warns(UserWarning, match="incomplete"):
        apart = tracer.open(second, first)
    assert apart.summary().spans == 12
    assert apart.summary().coverage == pytest.approx(2 / 3, abs=0.05)


def test_a_snapshot_that_is_filled_again_keeps_what_aged_out(tmp_path):
    builder = flushed(start(tmp_path / "job"), 2)
    kept = snapshot(builder.path, tmp_path / "kept", 0)
    builder.writer.max_bytes = builder.writer.disk_bytes + 8192
    flushed(builder, 1)
    assert ids(builder.path)[0] > 1
    assert ids(snapshot(builder.path, kept, 0)) == list(range(1, 10))


def test_the_page_counts_once_and_finds_a_span_in_any_copy(tmp_path):
    builder = flushed(start(tmp_path / "job"), 1)
    early = shutil.copytree(builder.path, tmp_path / "early")
    other = flushed(start(tmp_path / "other"), 1).finish()
    service = Service.of([early, flushed(builder, 1).finish(), other])
    app = create_app(service, Access.from_environment({"TRACER_TOKEN": "t" * 32}))
    client = TestClient(app, "http://127.0.0.1", headers={"Authorization": "Bearer " + "t" * 32})
    overview = client.get("/api/v1/overview").json()
    assert overview["summary"]["spans"] == sum(overview["density"]) == 9
    assert [track["recording"] for track in overview["tracks"]] == [0, 2]
    assert client.get("/api/v1/recordings/0/spans/6").json()["name"] == "aten::add"


def test_the_metrics_count_once(tmp_path):
    builder = flushed(start(tmp_path / "job"), 1)
    paths = [shutil.copytree(builder.path, tmp_path / "early"), builder.path]
    metrics = Metrics(paths)

    def calls():
        pattern = r'^tracer_span_duration_seconds_count\{kind="op".*\} (\S+)$'
        return sum(map(float, re.findall(pattern, metrics.render().decode(), re.MULTILINE)))

    assert calls() == 3
    flushed(builder, 1).finish()
    assert calls() == 6
    paths.append(shutil.copytree(builder.path, tmp_path / "late"))
    assert calls() == 6
