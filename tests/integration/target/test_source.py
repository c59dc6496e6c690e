import os
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.programs.stacks_harness import started, wait_until
from tracer.target.source import MAX_FILE_BYTES, MAX_LINE_LENGTH, SourceFiles

IDLE = ("sh", "-c", "echo ready; read line")
NOBODY = 65534


@pytest.mark.parametrize(
    ("content", "number", "expected"),
    [
        (b"a\n    y = f(x)  \n", 2, "y = f(x)"),
        (b"\xef\xbb\xbfx = 1\r\ny = 2\r\n", 1, "x = 1"),
        (b"a\rb\r\nc", 3, "c"),
        (b"a\x0c\x0b\xe2\x80\xa8\nb\n", 2, "b"),
        ("# coding: cp1251\nимя = 1\n".encode("cp1251"), 2, "имя = 1"),
        (b"# coding: zlib\nx\n", 2, "x"),
        (b"# coding: unheard-of\nx\n", 2, "x"),
        (b"x = '\xff'\n", 1, "x = '\\xff'"),
        (b"x" * 9000, 1, "x" * (MAX_LINE_LENGTH - 1) + "…"),
        (b"x\n" + b" " * MAX_FILE_BYTES, 1, None),
        (b"x\n", 0, None),
        (b"x\n", 2, None),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_line(tmp_path, content, number, expected):
    (tmp_path / "train.py").write_bytes(content)
    with started(*IDLE) as job:
        assert SourceFiles(job.process).line(bytes(tmp_path / "train.py"), number) == expected


def test_relative_paths_are_the_targets_even_after_it_exits(tmp_path):
    (tmp_path / "train.py").write_text("step()\n")
    with started(*IDLE, cwd=tmp_path) as job:
        files = SourceFiles(job.process)
        job.end()
        assert files.line(b"./train.py", 1) == "step()"
        assert files.absolute(b"./train.py") == bytes(tmp_path / "train.py")
        assert files.absolute(b"<string>") == b"<string>"


def test_a_file_edited_since_the_start_is_not_shown(tmp_path):
    path = tmp_path / "train.py"
    path.write_text("old()\n")
    with started(*IDLE) as job:
        margin_ns = 20_000_000  # file times come from a coarse clock
        wait_until(lambda: time.time_ns() > job.process.started_ns() + margin_ns)
        path.write_text("new()\n")
        assert SourceFiles(job.process).line(bytes(path), 1) is None


def test_only_regular_files_are_read(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "train.py").write_text("step()\n")
    with started(*IDLE, cwd=tmp_path) as job:
        files = SourceFiles(job.process)
        for path in (b"fifo", b".", b"/dev/zero", b"/proc/version", b"missing", b"a\0b", b""):
            assert files.line(path, 1) is None
        assert files.line(b"train.py", 1) == "step()"


@pytest.mark.privileged
def test_files_are_read_with_the_targets_rights():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        for file, mode, group in (("open", 0o644, 0), ("root", 0o640, 0), ("team", 0o640, 4242)):
            (folder / file).write_text(file)
            (folder / file).chmod(mode)
            os.chown(folder / file, 0, group)
        with started(*IDLE, cwd=folder, user=NOBODY, group=NOBODY, extra_groups=[4242]) as job:
            files = SourceFiles(job.process)
            lines = [files.line(file, 1) for file in (b"open", b"root", b"team")]
        assert lines == ["open", None, "team"]
        assert (folder / "root").read_text() == "root"


@pytest.mark.privileged
def test_paths_and_links_stay_inside_the_targets_root(tmp_path):
    root = tmp_path / "root"
    (root / "app").mkdir(parents=True)
    (root / "app/train.py").write_text("inside")
    (root / "link.py").symlink_to("/app/train.py")
    (tmp_path / "outside.py").write_text("outside")
    enter = "import os; os.chroot('.'); os.chdir('/app'); print('ready', flush=True); input()"
    with started(sys.executable, "-c", enter, cwd=root) as job:
        files = SourceFiles(job.process)
        assert files.absolute(b"train.py") == b"/app/train.py"
        assert files.line(b"/link.py", 1) == "inside"
        assert files.line(b"/../outside.py", 1) is None
