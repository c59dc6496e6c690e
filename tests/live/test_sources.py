import subprocess
import sys

from tests.live.harness import TRACER
from tests.served import client_for

PROGRAM = "import threading\n\n# not a line that runs\nthreading.Event().wait(1.5)"


def test_a_recording_has_the_source_after_the_file_is_gone(tmp_path):
    program, recording = tmp_path / "job.py", tmp_path / "recording"
    program.write_text(PROGRAM)
    command = [*TRACER, "run", "-o", recording, "--listen", "off", "--", sys.executable, program]
    subprocess.run(command, check=True, capture_output=True)
    program.unlink()
    client = client_for(recording)
    source = client.get("/api/v1/source", params={"file": str(program)}).json()
    assert source["text"] == PROGRAM
    assert max(source["lines"], key=lambda line: line["sampled_ns"])["line"] == 4
    kept = [file["file"] for file in client.get("/api/v1/sources").json() if file["kept"]]
    assert any(file.endswith("/threading.py") for file in kept)
