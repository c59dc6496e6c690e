"""Runs the commands of docs/guide/what-a-line-runs.md and compares their output with the page."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.harness import TRACER

REPOSITORY = Path(__file__).parents[2]
_TIME = re.compile(r"[\d.]+ [nµm]?s\b")
_DRAWING = re.compile(r"[\s│├└─]+")


def essence(line, folder):
    """Without what differs between runs: times, the folder, and the order of siblings."""
    line = line.replace(f"{folder}/", "").replace("/home/me/", "")
    return _DRAWING.sub(" ", _TIME.sub("", line)).strip()


@pytest.mark.heavy
def test_the_guide_shows_what_its_commands_print(tmp_path):
    for example in (REPOSITORY / "examples").glob("*.py"):
        shutil.copy(example, tmp_path)
    blocks = re.findall(
        r"```console\n(.*?)```", (REPOSITORY / "docs/guide/what-a-line-runs.md").read_text(), re.S
    )
    steps = [step for block in blocks for step in re.split(r"^\$ ", block, flags=re.M)[1:]]
    assert len(steps) >= 7
    for step in steps:
        command, *shown = step.splitlines()
        words = shlex.split(command.removeprefix("sudo ").removeprefix("tracer "))
        words = [sys.executable if word == "python" else word for word in words]
        result = subprocess.run(
            [*TRACER, *words], cwd=tmp_path, input="", capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        printed = [essence(line, tmp_path) for line in result.stdout.splitlines()]
        for line in shown:
            start = essence(line.partition("…")[0], tmp_path)
            assert any(real.startswith(start) for real in printed), (line, result.stdout)
