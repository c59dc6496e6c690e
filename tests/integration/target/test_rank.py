import contextlib
import os
import signal
import subprocess
import sys

import pytest

from tracer.session.rank_finder import ranking_of
from tracer.target.process import Process
from tracer.target.rank import ranks_below


@pytest.mark.parametrize("python", [sys.executable, "/usr/bin/python3"], ids=["own", "system"])
def test_a_variable_that_is_set_after_exec_is_seen(python):
    """The system's Python holds the live copy of `environ` itself."""
    code = """import os
os.environ.update({f'SERVICE_{n}': 'x' * (n % 100) for n in range(2000)}, RANK='3', WORLD_SIZE='4')
print(flush=True); input()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([python, "-c", code], env={**os.environ, "RANK": "0"}, **pipes) as child:
        child.stdout.readline()
        with Process(child.pid) as process:
            assert ranking_of(process).membership == (3, 4)
        child.communicate(b"\n")


def test_ranks_below_a_launcher_are_without_wrappers_and_workers():
    rank = (
        "import os, time; os.fork() and os.write(1, b'%b %d\\n' % "
        "(os.environb[b'RANK'], os.getpid())); time.sleep(600)"
    )
    script = 'RANK=1 "$0" -c "$1" & RANK=0 sh -c \'"$0" -c "$1"; true\' "$0" "$1" & sleep 600'
    command = ["sh", "-c", script, sys.executable, rank]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as launcher:
        try:
            pids = dict(map(int, launcher.stdout.readline().split()) for _ in range(2))
            with contextlib.closing(Process(launcher.pid)) as process:
                assert ranks_below(process, ranking_of) == [pids[0], pids[1]]
            with Process(pids[1]) as process:
                assert ranks_below(process, ranking_of) == []
        finally:
            os.killpg(launcher.pid, signal.SIGKILL)
