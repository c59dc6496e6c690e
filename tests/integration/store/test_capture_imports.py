"""What a process loads before it reads a recording."""

import os
import subprocess
import sys


def test_the_capture_process_loads_no_engine(tmp_path):
    program = """
import pathlib, sys
import pyarrow as pa
import tracer.api.server.launch
from tracer.store.manifest import Manifest
from tracer.store.schema import SPANS
from tracer.store.writer import RecordingWriter

writer = RecordingWriter(pathlib.Path(sys.argv[1]), Manifest("", 0, 0, ""), None, 1 << 30)
for _ in range(8):
    writer.append("spans", pa.record_batch([pa.nulls(1, f.type) for f in SPANS], schema=SPANS))
    writer.flush()
heavy = {"duckdb", "fastapi", "pandas", "pyarrow.compute", "pyarrow.dataset"}
print(sorted(heavy.intersection(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "[]\n"
    assert len(os.listdir(tmp_path / "spans")) == 1


def test_importing_the_package_loads_nothing_else():
    """The supervisor and every other helper process import it too."""
    program = (
        "import sys; known = set(sys.modules); import tracer; print(*set(sys.modules) - known)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert set(loaded) - {"__future__"} == {"tracer"}
