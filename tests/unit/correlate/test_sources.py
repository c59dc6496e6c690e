"""The source files that a recording keeps."""

import shutil
from types import SimpleNamespace

from tests.support.recordings import Builder, batch, start
from tracer.correlate.sources import MAX_CHARACTERS, Sources
from tracer.store.database import Database
from tracer.store.reader import Reader
from tracer.target.cpython.frames import Frame


def kept(path):
    with Database() as database, Reader([path], database) as reader:
        assert not reader.warnings
        return [file for (file,) in reader.rows("SELECT file FROM sources")]


def test_files_are_kept_once_and_libraries_cannot_crowd_out_the_users():
    sizes = {"huge": MAX_CHARACTERS + 1, "library": MAX_CHARACTERS, "own": 10}
    view_double = SimpleNamespace(source_text=lambda named: "x" * sizes[named])
    sources = Sources(source_files=True)
    for number in range(20):
        sources.keep(view_double, Frame("library", 1, "f"), f"library{number}", is_user=False)
    sources.keep(view_double, Frame("huge", 1, "f"), "huge", is_user=True)
    for number in range(3000):
        sources.keep(view_double, Frame("own", 1, "f"), f"own{number // 2}", is_user=True)
    expected = [f"library{n}" for n in range(8)] + [f"own{n}" for n in range(999)]
    assert [row["file"] for row in sources.new_rows] == expected


def test_sources_take_only_a_part_of_the_disk_limit(tmp_path):
    builder = Builder(tmp_path, max_bytes=800_000)
    for file, size in (("small", 100), ("large", 100_000)):
        builder.writer.append("sources", batch("sources", [{"file": file, "text": "x" * size}]))
    assert kept(builder.finish()) == ["small"]


def test_a_recording_from_before_sources_opens_without_a_warning(tmp_path):
    shutil.rmtree(start(tmp_path).finish() / "sources")
    assert kept(tmp_path) == []
