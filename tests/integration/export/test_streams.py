"""`tracer export` on real pipes and terminals."""

import json
import os
import pty
import subprocess
import sys

import pytest

from tests.support.export_readers import read_perfetto
from tests.support.recordings import detailed, run_tracer, training
from tests.unit.export.test_formats import jsonl


def test_a_reader_that_leaves_early_causes_no_noise(tmp_path):
    command = [sys.executable, "-m", "tracer", "export", training(tmp_path, seconds=30)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as export:
        assert json.loads(export.stdout.readline())["id"] == 1
        export.stdout.close()
        assert export.stderr.read() == b""


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    return detailed(tmp_path_factory.mktemp("steps"))


def test_only_a_terminal_gets_a_progress_bar(steps):
    command = [sys.executable, "-m", "tracer", "export", steps, "--format", "perfetto"]
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    content = subprocess.check_output(command, stderr=terminal, env=environment)
    os.close(terminal)
    shown = b""
    with pytest.raises(OSError), open(screen, "rb", buffering=0) as file:
        while True:
            shown += file.read(4096)
    assert b"100%" in shown
    assert len(read_perfetto(content)) == len(jsonl(steps)) + 1
    assert run_tracer("export", steps).stderr == ""
