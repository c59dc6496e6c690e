"""A real daemon with a socket and folders of its own, and made-up users to talk to it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

from tests.support import processes
from tests.support.harness import PROGRAMS, TIMEOUT_S, TRACER, Recording, children_of, wait_until
from tracer.daemon.protocol import Client

TOKEN = "a-token-for-tests"


def made_up_user():
    """A uid that nothing else on this host runs as."""
    return 1_000_000 + int.from_bytes(os.urandom(3))


def as_user(uid, gid=None):
    return [sys.executable, str(PROGRAMS / "as_user.py"), f"{uid}:{gid or uid}"]


def marker():
    """For a command line, so that a rule matches nothing but what the test started."""
    return f"marker-{os.urandom(8).hex()}"


def rule(name, **keys):
    lines = (f"{key} = {json.dumps(value)}" for key, value in {"name": name, **keys}.items())
    return "\n".join(["[[rule]]", *lines, ""])


class Daemon:
    def __init__(self, settings="", http=""):
        self.folder = Path(tempfile.mkdtemp(prefix="tracer-daemon-"))
        self.folder.chmod(0o755)
        self.state, self.socket = self.folder / "state", self.folder / "socket"
        self.config = self.folder / "config.toml"
        self.environment = {**os.environ, "TRACER_SOCKET": str(self.socket)}
        self._head = f'state = "{self.state}"\n[http]\nlisten = "127.0.0.1:0"\n{http}\n'
        self.config.write_text(self._head + settings)
        self.process = None

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def start(self):
        with open(self.folder / "log", "w") as log:
            self.process = subprocess.Popen(
                [*TRACER, "daemon", "--config", self.config],
                stdin=subprocess.DEVNULL,
                stderr=log,
                env={**self.environment, "TRACER_TOKEN": TOKEN},
            )
        self.url = self.wait_for_log(r"listening .* at (http://[\d.:]+)")[1]
        self.http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {TOKEN}"},
            timeout=TIMEOUT_S,
            trust_env=False,
        )
        return self

    def wait_for_log(self, pattern, after=0):
        def found():
            has_ended = self.process.poll() is not None
            match = re.search(pattern, self.log[after:])
            assert match or not has_ended, self.log
            return match

        return wait_until(found, f"the log has {pattern!r}")

    def reload(self, settings):
        """Returns what it says to that."""
        before = len(self.log)
        self.config.write_text(self._head + settings)
        self.process.send_signal(signal.SIGHUP)
        return self.wait_for_log("(reloaded|error:).*", before)[0]

    def ask(self, operation, **arguments):
        """As root."""
        client = Client.connect(self.socket)
        try:
            return client.ask(operation, **arguments)
        finally:
            client.close()

    def command(self, *arguments, prefix=()):
        return processes.run([*prefix, *TRACER, "daemon", *arguments], env=self.environment)

    def entries(self, pid, state):
        return [e for e in self.ask("list") if pid in e["pids"] and e["state"] == state]

    def wait_for(self, pid, state="live"):
        """The latest entry of that process in that state."""
        return wait_until(lambda: self.entries(pid, state), f"{pid} is {state}", 0.05)[-1]

    def recording(self, entry):
        (path,) = self.state.glob(f"*/{entry['id']:06d}-*")
        return Recording(path)

    def child(self, module):
        for pid in children_of(self.process.pid):
            if module.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
                return pid
        return None

    def stop(self):
        self.process.terminate()
        assert self.process.wait(TIMEOUT_S) == 0, self.log
        assert "Traceback" not in self.log, self.log

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        shutil.rmtree(self.folder)
