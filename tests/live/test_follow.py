"""`--follow` beside a real debugger on a real terminal."""

import os
import pty
import select
import sys

import pytest

from tests.support import processes
from tests.support.harness import PROGRAMS, TRACER, line_named, wait_until

PROGRAM = "explain_steps.py"


class Terminal:
    def __init__(self, command):
        self._master, slave = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        environment = {**os.environ, "COLUMNS": "200", "TERM": "dumb"}
        self.process = processes.start(command, **streams, env=environment, start_new_session=True)
        os.close(slave)
        self._shown = b""

    def type(self, line, *until):
        """What appears from now until all of these have."""
        self._shown = b""
        os.write(self._master, f"{line}\n".encode())
        return self.read(*until)

    def read(self, *until):
        def has_appeared():
            while select.select([self._master], [], [], 0)[0]:
                self._shown += os.read(self._master, 65536)
            return all(text.encode() in self._shown for text in until)

        wait_until(has_appeared, f"the terminal shows {until}")
        return self._shown.decode(errors="replace")

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)  # at which pdb, if it is still there, quits


@pytest.fixture
def debugger(tmp_path):
    options = ["--follow", "-o", tmp_path / "recording", "--listen", "off"]
    pdb = [sys.executable, "-m", "pdb", PROGRAMS / PROGRAM]
    terminal = Terminal([*TRACER, "run", *options, "--", *pdb])
    yield terminal
    terminal.close()


def test_each_step_in_pdb_shows_what_it_did(debugger):
    debugger.read("(Pdb)")
    debugger.type(f"until {line_named(PROGRAM, 'sin')}", "(Pdb)", "aten::ones")
    shown = debugger.type("next", "(Pdb)", "aten::sin")
    assert f"{PROGRAM}:{line_named(PROGRAM, 'sin')}  y = torch.sin(x)" in shown
    assert "aten::matmul" not in shown
    shown = debugger.type("next", "(Pdb)", "aten::matmul", "aten::mm")
    assert f"{PROGRAM}:{line_named(PROGRAM, 'matmul')}  z = x @ y" in shown
    for absent in ("aten::sin", "bdb.py", "<string>:1\r"):
        assert absent not in shown
