"""Source files go into the recording while tracing, so that the server never opens one."""

from tests.programs.stacks_harness import started
from tracer.target.source import SourceFiles


def test_the_text_has_the_lines_that_python_counts(tmp_path):
    (tmp_path / "a.py").write_bytes("# coding: cp1251\r\n  имя = 1\rb\x0c\n".encode("cp1251"))
    with started("sh", "-c", "echo ready; read line", cwd=tmp_path) as job:
        files = SourceFiles(job.process)
        assert files.text(b"a.py") == "# coding: cp1251\n  имя = 1\nb\x0c"
        assert files.text(b"missing.py") is files.text(b"<string>") is None
