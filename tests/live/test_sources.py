import sys

from tests.support import processes
from tests.support.harness import TRACER
from tests.support.served import client_for

PROGRAM = "import threading\n\n# not a line that runs\nthreading.Event().wait(0.5)"


def record(tmp_path, *options):
    program, recording = tmp_path / "job.py", tmp_path / "recording"
    program.write_text(PROGRAM)
    command = [*TRACER, "run", "-o", recording, "--listen", "off", *options]
    processes.run([*command, "--", sys.executable, program], check=True)
    program.unlink()
    return program, recording


def test_without_source_files_only_the_lines_that_ran_are_kept(tmp_path):
    program, recording = record(tmp_path, "--no-source-files")
    assert not list((recording / "sources").iterdir())
    source = client_for(recording).get("/api/v1/source", params={"file": str(program)})
    assert "Event().wait(0.5)" in source.text and "not a line that runs" not in source.text


def test_with_source_files_a_recording_has_the_whole_text_after_the_file_is_gone(tmp_path):
    program, recording = record(tmp_path, "--source-files")
    client = client_for(recording)
    source = client.get("/api/v1/source", params={"file": str(program)}).json()
    assert source["text"] == PROGRAM and "left_out" not in source
    assert max(source["lines"], key=lambda line: line["sampled_ns"])["line"] == 4
    kept = [file["file"] for file in client.get("/api/v1/sources").json() if file["kept"]]
    assert any(file.endswith("/threading.py") for file in kept)
