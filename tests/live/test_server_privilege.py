"""The server beside an attach, started by root."""

import json
import os
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.recordings import hostile
from tracer.api.server.launch import BackgroundServer, open_listener
from tracer.linux import landlock

CALLER, NOBODY = 54321, 65534


def credentials_of_threads(pid):
    found = set()
    for path in Path(f"/proc/{pid}/task").glob("*/status"):
        fields = dict(line.split(":", 1) for line in path.read_text().splitlines())
        capabilities = [int(fields[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Bnd")]
        uids = tuple(map(int, fields["Uid"].split()))
        found.add((uids, fields["Groups"].strip(), max(capabilities), int(fields["NoNewPrivs"])))
    return found


@pytest.mark.parametrize(
    ("sudo", "uids"), [(True, (CALLER,) * 4), (False, (NOBODY, NOBODY, NOBODY, 0))]
)
def test_the_server_has_no_privilege_and_still_reads_the_recording(
    tmp_path, monkeypatch, sudo, uids
):
    tmp_path.chmod(0o700)
    recording = hostile(tmp_path / "rec")
    monkeypatch.setenv("TRACER_TOKEN", "secret")
    monkeypatch.delenv("SUDO_UID", raising=False)
    if sudo:
        monkeypatch.setenv("SUDO_UID", str(CALLER))
        monkeypatch.setenv("SUDO_GID", str(CALLER))
        for path in (recording, *recording.rglob("*")):
            os.chown(path, CALLER, CALLER)
    server = BackgroundServer(recording, open_listener("127.0.0.1:0"))
    try:
        url = server.url.partition("#")[0] + "api/v1/report"
        headers = {"Authorization": "Bearer secret"}
        answer = httpx.get(url, headers=headers, timeout=120, trust_env=False)
        assert answer.json()["rows"][0]["line"] == 7
        assert credentials_of_threads(server.pid) == {(uids, "", 0, 1)}
        assert str(recording) not in Path("/proc/self/mountinfo").read_text()
    finally:
        server.stop()


CONFINED = """
import json, os, pathlib, socket, subprocess, sys
from tracer.api.server.confine import confine

folder, user = pathlib.Path(sys.argv[1]), json.loads(sys.argv[2])
own = socket.create_server(("127.0.0.1", 0))
confine(user, [folder / "given"])
attempts = {
    "read": lambda: (folder / "given/file").read_text(),
    "write": lambda: (folder / "given/file").write_text(""),
    "read another": lambda: (folder / "other").read_text(),
    "run": lambda: subprocess.run("/usr/bin/true"),
    "signal": lambda: os.kill(os.getppid(), 0),
    "be root": lambda: os.setuid(0),
    "connect": lambda: socket.create_connection(own.getsockname()),
}
for name, attempt in attempts.items():
    try:
        attempt()
        print(name)
    except OSError:
        pass
"""


@pytest.mark.skipif(landlock.version() < 4, reason="needs Landlock as of Linux 6.7")
@pytest.mark.parametrize("user", [None, (CALLER, CALLER)])
def test_a_confined_process_can_only_read_what_it_was_given(tmp_path, user):
    """The folder is root's alone, so the caller needs the last resort, the capability to read."""
    (tmp_path / "given").mkdir(0o700)
    (tmp_path / "given/file").touch(0o600)
    (tmp_path / "other").touch(0o644)
    command = [sys.executable, "-c", CONFINED, tmp_path, json.dumps(user)]
    assert subprocess.check_output(command, text=True).splitlines() == ["read"]
