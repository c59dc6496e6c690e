"""Source files go into the recording while tracing, so that the server never opens one."""

import shutil
from types import SimpleNamespace

from tests.programs.stacks_harness import started
from tests.support.recordings import Builder, batch, start
from tracer.correlate.sources import MAX_CHARACTERS, Sources
from tracer.store.database import Database
from tracer.store.reader import Reader
from tracer.target.cpython.frames import Frame
from tracer.target.source import SourceFiles


def kept(path):
    with Database() as database, Reader([path], database) as reader:
        assert not reader.warnings
        return [file for (file,) in reader.rows("SELECT file FROM sources")]


def test_the_text_has_the_lines_that_python_counts(tmp_path):
    (tmp_path / "a.py").write_bytes("# coding: cp1251\r\n  имя = 1\rb\x0c\n".encode("cp1251"))
    with started("sh", "-c", "echo ready; read line", cwd=tmp_path) as job:
        files = SourceFiles(job.process)
        assert files.text(b"a.py") == "# coding: cp1251\n  имя = 1\nb\x0c"
        assert files.text(b"missing.py") is files.text(b"<string>") is None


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
