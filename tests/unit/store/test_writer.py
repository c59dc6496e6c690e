"""Writing, merging and dropping segments."""

import errno
import json
import os
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.recordings import MS, START_NS, Builder, batch, start
from tracer.model.errors import TracerError
from tracer.store import table_writer
from tracer.store.database import Database
from tracer.store.encoding import without_unused_text
from tracer.store.folder import Folder
from tracer.store.manifest import Manifest
from tracer.store.manifest_file import load_manifest
from tracer.store.reader import Reader
from tracer.store.writer import RecordingWriter


def new_writer(path, owner=None):
    return RecordingWriter(path, Manifest("host", START_NS, 0, "test"), owner, 1 << 30)


def query(path, sql):
    with Database() as database, Reader([path], database) as reader:
        return reader.rows(sql)


def span_ids(path):
    return [row[0] for row in query(path, "SELECT id FROM spans WHERE kind <> 'gap' ORDER BY id")]


def add_flushes(builder, flushes, spans=1):
    for flush in range(flushes):
        for index in range(spans):
            builder.span("aten::add", flush * MS + index, 1)
        builder.flush()


def test_default_folders_are_dated_and_distinct(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = new_writer(None), new_writer(None)
    assert re.fullmatch(r"tracer-\d{8}-\d{6}", first.path.name)
    assert first.path != second.path
    assert load_manifest(second.path).host == "host"


def test_an_empty_folder_is_used_but_nothing_is_overwritten(tmp_path):
    new_writer(tmp_path).close()
    with pytest.raises(TracerError, match="never overwrites"):
        new_writer(tmp_path)


def test_a_link_or_a_file_is_refused(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "link").symlink_to("elsewhere")
    (tmp_path / "file").touch()
    for name in ("link", "file", "file/below"):
        with pytest.raises(TracerError, match="Cannot record into"):
            new_writer(tmp_path / name)
    assert not os.listdir(tmp_path / "elsewhere")


def test_everything_made_is_private_and_the_owners(tmp_path):
    owner = (1234, 5678) if os.geteuid() == 0 else (os.getuid(), os.getgid())
    writer = new_writer(tmp_path / "new" / "rec", owner)
    writer.append("frames", batch("frames", [{"frame_id": 1}]))
    writer.close()
    made = {path: path.stat() for path in tmp_path.rglob("*")}
    assert any(path.suffix == ".parquet" for path in made)
    for path, status in made.items():
        assert (status.st_uid, status.st_gid) == owner
        assert status.st_mode & 0o777 == (0o700 if path.is_dir() else 0o600)


def test_links_planted_later_are_not_followed(tmp_path, monkeypatch):
    victim = tmp_path / "victim"
    victim.mkdir()
    (victim / "file").write_text("precious")
    builder = start(tmp_path / "rec")
    (builder.path / "spans").rename(builder.path / "moved")
    (builder.path / "spans").symlink_to(victim)
    (builder.path / "manifest.json").unlink()
    (builder.path / "manifest.json").symlink_to(victim / "file")
    add_flushes(builder, 1)
    # Nor one at the name of the file that is being written, if that could be guessed.
    monkeypatch.setattr(os, "urandom", bytes)
    (builder.path / f".tracer-{'00' * 8}.partial").symlink_to(victim / "file")
    with pytest.raises(TracerError):
        add_flushes(builder, 1)
    assert [path.read_text() for path in victim.iterdir()] == ["precious"]


def test_what_is_named_appears_before_what_names_it(tmp_path, monkeypatch):
    builder = start(tmp_path)
    builder.span("aten::add", 0, 1, builder.line(1, "x + y"))
    publish, seen = Folder.publish, []

    def watch(folder, name, content):
        publish(folder, name, content)
        seen.append([any((tmp_path / table).iterdir()) for table in ("frames", "stacks", "spans")])

    monkeypatch.setattr(Folder, "publish", watch)
    builder.flush()
    assert seen[0] == [True, False, False]
    assert seen[1] == [True, True, False]
    assert seen[-1] == [True, True, True]


def test_small_segments_are_merged(tmp_path):
    add_flushes(start(tmp_path), 70)
    assert len(os.listdir(tmp_path / "spans")) == 7
    assert span_ids(tmp_path) == list(range(1, 71))


def test_merging_stops_at_a_bounded_size(tmp_path, monkeypatch):
    monkeypatch.setattr(table_writer, "_MERGED_ROWS", 50)
    add_flushes(start(tmp_path), 40, spans=10)
    sizes = [pq.read_metadata(path).num_rows for path in sorted((tmp_path / "spans").iterdir())]
    assert sizes[:7] == [50] * 7
    assert span_ids(tmp_path) == list(range(1, 401))


@pytest.mark.parametrize("removed", [0, 3])
def test_a_crash_while_merging_repeats_no_row(tmp_path, monkeypatch, removed):
    remove, turns = Folder.remove, iter(range(100))

    def crash(folder, name):
        if next(turns) == removed:
            raise SystemExit
        remove(folder, name)

    monkeypatch.setattr(Folder, "remove", crash)
    with pytest.raises(SystemExit):
        add_flushes(start(tmp_path), 8)
    assert len(os.listdir(tmp_path / "spans")) == 9 - removed
    assert span_ids(tmp_path) == list(range(1, 9))


def test_the_oldest_go_first_and_that_is_said(tmp_path):
    builder = Builder(tmp_path, max_bytes=60_000)
    stack = builder.line(1, "x + y")
    for flush in range(40):
        builder.span("aten::add", flush * 10 * MS, MS, stack)
        builder.samples(1, stack, start=flush * 10 * MS)
        builder.flush()
        assert sum(p.stat().st_size for p in tmp_path.rglob("*") if p.is_file()) <= 60_000
    manifest = load_manifest(tmp_path)
    ids = span_ids(tmp_path)
    assert 1 < ids[0] < 40
    assert ids == list(range(ids[0], 41))
    assert manifest.dropped_before_ns >= START_NS + (ids[0] - 2) * 10 * MS + MS
    assert "--max-disk" in str(manifest.notes[0])
    assert query(tmp_path, "SELECT count(*) FROM stacks") == [(1,)]


def test_names_that_alone_exceed_the_limit_end_the_recording(tmp_path):
    builder = Builder(tmp_path, max_bytes=20_000)
    builder.span("aten::add", 0, 1, builder.line(1, np.random.default_rng(0).bytes(40_000).hex()))
    with pytest.raises(TracerError, match="Raise --max-disk"):
        builder.flush()
    builder.writer.close()
    assert span_ids(tmp_path) == [1]
    assert load_manifest(tmp_path).ended_ns


def test_a_full_disk_leaves_closed_segments_readable(tmp_path, monkeypatch):
    builder = start(tmp_path)
    add_flushes(builder, 2)
    builder.span("aten::mul", 0, 1, builder.line(1, "x * y"))

    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(TracerError, match="Free some space"):
        patch.setattr(os, "rename", full)
        builder.flush()
    builder.writer.close()
    assert span_ids(tmp_path) == [1, 2]  # not the third, whose frames were lost
    assert not list(tmp_path.rglob(".*"))
    assert "No space left" in str(load_manifest(tmp_path).notes[0])


def test_numpy_numbers_in_the_manifest_are_written(tmp_path):
    writer = new_writer(tmp_path)
    writer.manifest.counters["stacks_cut"] = np.uint64(3)
    writer.close()
    assert json.loads((tmp_path / "manifest.json").read_text())["counters"] == {"stacks_cut": 3}


@given(
    words=st.lists(st.none() | st.text(max_size=5), min_size=40, max_size=60),
    picks=st.lists(st.none() | st.integers(0, 39), min_size=1),
    skip=st.integers(0, 9),
)
def test_trimming_a_dictionary_keeps_the_values(words, picks, skip):
    dictionary = pa.array(["pad"] * skip + words, pa.string())[skip:]
    column = pa.DictionaryArray.from_arrays(pa.array([0] * skip + picks, pa.int32()), dictionary)
    trimmed = without_unused_text(pa.record_batch({"name": column[skip:]})).column(0)
    trimmed.validate(full=True)
    assert trimmed.to_pylist() == column[skip:].to_pylist()
    assert len(trimmed.dictionary) <= len(set(picks))
