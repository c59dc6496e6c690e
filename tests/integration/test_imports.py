"""What each kind of process must not import, so that it starts quickly and stays small."""

import subprocess
import sys

from tests.support.recordings import detailed


def test_a_finding_can_be_imported_without_the_query_engine():
    code = "import sys, tracer.analysis.diagnosis; sys.exit('duckdb' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_recording_needs_nothing_of_the_capture_side(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "tracer", "explain"]
    result = subprocess.run(
        [*command, detailed(tmp_path), "train.py:31"], capture_output=True, text=True
    )
    assert "aten::linear" in result.stdout
    assert "tracer.capture" not in result.stderr


def test_the_supervisor_starts_with_little():
    heavy = {"numpy", "tracer.model.notes", "tracer.model.masking"}
    code = f"import sys, tracer.capture.supervisor.main; print(*{heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code]).split() == []
