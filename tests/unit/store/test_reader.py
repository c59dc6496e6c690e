"""Reading recordings, whole or damaged."""

import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.recordings import MS, START_NS, start
from tracer.model.errors import TracerError
from tracer.store import contents
from tracer.store.database import Database
from tracer.store.reader import Reader


@pytest.fixture(scope="module")
def database():
    with Database() as database:
        yield database


def three_segments(path, name="aten::add"):
    builder = start(path)
    for index in range(3):
        builder.span(name, index * MS, 5)
        builder.flush()
    return builder


def ids_and_warnings(path, database):
    with Reader([path], database) as reader:
        rows = reader.rows("SELECT * EXCLUDE recording FROM spans WHERE kind <> 'gap' ORDER BY 1")
        return [row[0] for row in rows], reader.warnings


def edit_manifest(path, **changes):
    file = path / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize("name", ["it's", 'a"b', "r*", "r[0-9]", "r?", "pid=7", "a\\b", "\udcff\n"])
def test_odd_folder_names(tmp_path, database, name):
    three_segments(tmp_path / "r1")
    three_segments(tmp_path / name)
    assert ids_and_warnings(tmp_path / name, database) == ([1, 2, 3], [])


def test_one_database_keeps_successive_recordings_apart(tmp_path, database):
    for name in ("first", "other"):
        path = three_segments(tmp_path / name, name).finish()
        with Reader([path], database) as reader:
            assert reader.rows("SELECT DISTINCT name FROM spans") == [(name,)]


def test_a_reader_outlives_compaction(tmp_path, database):
    builder = three_segments(tmp_path)
    with Reader([tmp_path], database) as reader:
        for _ in range(5):
            builder.span("later", 0, 1)
            builder.flush()
        assert len(os.listdir(tmp_path / "spans")) == 1
        assert reader.rows("SELECT count(*) FROM spans") == [(3,)]
        assert sum(batch.num_rows for _, batch in reader.batches("spans")) == 3


def test_segments_that_vanish_after_the_listing_are_listed_again(tmp_path, database, monkeypatch):
    builder = three_segments(tmp_path)
    list_segments = contents.list_segments

    def list_then_compact(folder):
        listed = list_segments(folder)
        for _ in range(5 if len(listed) == 3 else 0):
            builder.span("later", 0, 1)
            builder.flush()
        return listed

    monkeypatch.setattr(contents, "list_segments", list_then_compact)
    assert ids_and_warnings(tmp_path, database) == (list(range(1, 9)), [])


def replace_with(make):
    return lambda path: (path.unlink(), make(path))


DAMAGE = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:300]),
    "empty": lambda path: path.write_bytes(b""),
    "overwritten": lambda path: path.write_bytes(b"PAR1" + bytes(200) + path.read_bytes()[204:]),
    "foreign": lambda path: pq.write_table(pa.table({"id": ["x"]}), path),
    "pipe": replace_with(os.mkfifo),
    "dangling": replace_with(lambda path: path.symlink_to("nowhere")),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_segment_is_left_out_with_a_warning(tmp_path, database, damage):
    three_segments(tmp_path).finish()
    segment = sorted((tmp_path / "spans").iterdir())[1]
    DAMAGE[damage](segment)
    ids, (warning,) = ids_and_warnings(tmp_path, database)
    assert ids == [1, 3]
    assert segment.name in warning


@pytest.mark.parametrize("text", ["", "[]", "{}", "[" * 100_000, '{"host": 1}'], ids=range(5))
def test_segments_open_without_the_manifest(tmp_path, database, text):
    three_segments(tmp_path).finish()
    (tmp_path / "manifest.json").write_text(text)
    with Reader([tmp_path], database) as reader:
        assert reader.count("spans") == 3
        assert (reader.started_ns, reader.until_ns) == (START_NS, START_NS + 2 * MS + 5)
        assert "manifest.json is unreadable" in reader.warnings[0]


def test_unknown_manifest_fields_are_ignored(tmp_path, database):
    edit_manifest(three_segments(tmp_path).finish(), added_later=True)
    assert ids_and_warnings(tmp_path, database) == ([1, 2, 3], [])


def test_a_newer_format_is_named(tmp_path, database):
    edit_manifest(three_segments(tmp_path).finish(), format_version=99, processes="changed")
    with pytest.raises(TracerError, match="format version 99"):
        Reader([tmp_path], database)


def test_what_is_not_a_recording_is_refused(tmp_path, database):
    with pytest.raises(TracerError, match="is not a recording"):
        Reader([tmp_path], database)
    with pytest.raises(TracerError, match="does not exist"):
        Reader([tmp_path / "absent"], database)


def test_narrowing_and_refreshing_give_new_views(tmp_path, database):
    builder = start(tmp_path, rank=0)
    builder.process(pid=7, rank=1)
    for at in range(0, 4 * MS, MS):
        builder.span("aten::add", at, 5, rank=0)
        builder.span("aten::add", at, 5, pid=7, rank=1)
    builder.flush()
    with Reader([tmp_path], database) as whole:
        ranked = whole.for_ranks([1])
        late = ranked.between(START_NS + 2 * MS, None)
        assert [each.count("spans") for each in (late, ranked, whole)] == [2, 4, 8]
        assert [len(each.recordings[0].manifest.processes) for each in (late, whole)] == [1, 2]
    builder.span("aten::add", 5 * MS, 5, pid=7, rank=1)
    builder.span("aten::add", 5 * MS, 5, rank=0)
    builder.flush()
    assert late.refreshed().count("spans") == 3
    assert late.count("spans") == 2


def test_files_close_with_the_last_reader(tmp_path, database):
    three_segments(tmp_path).finish()
    before = len(os.listdir("/proc/self/fd"))
    with Reader([tmp_path], database) as reader, reader.between(0, 2**62) as view:
        assert view.count("spans") == 3
        assert len(os.listdir("/proc/self/fd")) > before
    assert len(os.listdir("/proc/self/fd")) <= before
