"""`tracer run`"""

import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.harness import DEMO_PROBE, TRACER, children_of, is_running, tree, wait_until

LOAD_AND_CALL = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).branch(1)"
BRANCH = ["demo::branch", "  demo::leaf", "  demo::leaf"]


@pytest.mark.core
def test_the_first_call_is_traced_and_the_status_is_the_commands(start_tracer, libdemo):
    program = f"{LOAD_AND_CALL}; print('hello'); sys.exit(7)"
    tracer = start_tracer("run", *DEMO_PROBE, "--", sys.executable, "-c", program, libdemo)
    spans = tracer.finish(7).spans("native")
    assert tree(spans) == BRANCH
    assert spans[0]["stack"] == [{"file": "<string>", "line": 1, "function": "<module>"}]
    assert tracer.summary.startswith("hello\n")
    assert tracer.log.count("tracing ") == 1
    assert tracer.recording.spans("gap") == []


def test_no_operator_is_missed(start_tracer):
    program = "import torch; torch.ones(2).sin()"
    tracer = start_tracer("run", "--", sys.executable, "-c", program)
    assert tree(tracer.finish().spans("op")) == ["aten::ones", "  aten::fill_", "aten::sin"]


def test_programs_that_a_shell_starts_are_traced_from_their_start(start_tracer, libdemo):
    twice = ["sh", "-c", '"$@"; "$@"', "sh", sys.executable, "-c", LOAD_AND_CALL, libdemo]
    spans = start_tracer("run", *DEMO_PROBE, "--", *twice).finish().spans("native")
    assert tree(spans) == BRANCH * 2
    assert len({span["pid"] for span in spans}) == 2


@pytest.mark.parametrize(
    "parent",
    [
        ["bash", "-c", "set -m; /bin/sleep 0.2; exit $?"],
        ["script", "-qec", "/bin/sleep 0.2", "/dev/null"],
    ],
    ids=["job control", "script"],
)
def test_a_parent_that_watches_for_stops_sees_none(parent, start_tracer):
    tracer = start_tracer("run", "--", *parent)
    tracer.finish(0)
    assert "Stopped" not in tracer.log


def test_programs_that_python_starts_are_traced_from_their_start(start_tracer, libdemo):
    launcher = "import subprocess, sys; subprocess.run(sys.argv[1:], start_new_session=True)"
    command = [sys.executable, "-c", launcher, sys.executable, "-c", LOAD_AND_CALL, libdemo]
    assert tree(start_tracer("run", *DEMO_PROBE, "--", *command).finish().spans("native")) == BRANCH


def test_a_closed_pipe_does_not_lose_the_commands_status(start_tracer, libdemo):
    program = f"{LOAD_AND_CALL}; import time; time.sleep(1); sys.exit(7)"
    tracer = start_tracer(
        "run", "--follow", *DEMO_PROBE, "--", sys.executable, "-c", program, libdemo
    )
    tracer.process.stdout.close()
    assert tracer.process.wait() == 7


def test_a_signal_to_the_tracer_reaches_the_command(start_tracer):
    tracer = start_tracer("run", "--", "sleep", "100")
    tracer.wait_for_line("tracing ")
    tracer.process.terminate()
    tracer.finish(128 + signal.SIGTERM)


def test_the_command_outlasts_duration(start_tracer):
    command = ["sh", "-c", "read line; exit 3"]
    tracer = start_tracer("run", "--duration", "0.1", "--", *command, stdin=subprocess.PIPE)
    tracer.wait_for_line("tracing ")
    wait_until(lambda: tracer.recording.manifest["ended_ns"], "tracing has ended")
    tracer.process.stdin.close()
    tracer.finish(3)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_held_command_goes_on_without_the_tracer(fate, start_tracer, libdemo):
    program = f"print(flush=True); input(); {LOAD_AND_CALL}; print('done', flush=True)"
    command = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", program, libdemo]
    tracer = start_tracer("run", *DEMO_PROBE, "--", *command, stdin=subprocess.PIPE)
    tracer.process.stdout.readline()
    (python,) = (pid for child in children_of(tracer.process.pid) for pid in children_of(child))
    tracer.process.send_signal(signal.SIGSTOP)
    print(file=tracer.process.stdin, flush=True)
    wait_until(lambda: "\tT (" in Path(f"/proc/{python}/status").read_text(), "it is held")
    tracer.process.send_signal(fate)
    assert tracer.process.stdout.readline() == "done\n"
    wait_until(lambda: not is_running(python), "it has finished")


def test_a_command_that_does_not_exist_leaves_no_recording(start_tracer):
    tracer = start_tracer("run", "--", "no-such-program")
    assert not tracer.finish(1).path.exists()
    assert "Cannot run no-such-program" in tracer.log


def test_under_sudo_the_command_and_the_recording_are_the_callers(request):
    """Real sudo, with a rule that exists only in a mount namespace of ours."""
    if not shutil.which("sudo"):
        pytest.skip("needs sudo: apt install sudo")
    user = pwd.getpwnam("daemon")
    folder = Path(tempfile.mkdtemp())
    request.addfinalizer(lambda: shutil.rmtree(folder))
    os.chown(folder, user.pw_uid, user.pw_gid)
    (folder / "sudoers").write_text("Defaults env_reset\ndaemon ALL=(ALL) NOPASSWD: ALL\n")
    (folder / "sudoers").chmod(0o440)
    script = (
        "mount --bind sudoers /etc/sudoers && "
        'exec setpriv --reuid daemon --regid daemon --init-groups sudo -n "$@"'
    )
    program = (
        "import json, os; print(json.dumps([os.getresuid(), os.getgroups(), dict(os.environ)]))"
    )
    run = [*TRACER, "run", "--listen", "off", "--", "/usr/bin/python3", "-c", program]
    environment = {"PATH": "/usr/bin:/bin:/mine", "OMP_NUM_THREADS": "3", "LD_LIBRARY_PATH": "/x"}
    result = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, "sh", *run],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    uids, groups, seen = json.loads(result.stdout.splitlines()[0])
    assert uids == [user.pw_uid] * 3
    assert 0 not in groups
    assert seen.items() >= environment.items()
    assert "SUDO_UID" not in seen
    (recording,) = folder.glob("tracer-*")
    assert {path.stat().st_uid for path in (recording, *recording.rglob("*"))} == {user.pw_uid}
