"""Starts processes as `subprocess` does, but pays for slow imports once.

Importing takes most of a short `tracer` command's time, and seconds in a PyTorch program. So
`start` and `run` fork these two kinds of command from a server that has done the imports:

- `[*TRACER, ...]`
- `[sys.executable, "program.py", ...]`, if the program's opening imports include torch

The copy is a child of the test, with its own streams, folder, environment and command line. It
differs from a fresh process in its memory use, and in one `<string>` frame below `<module>`. Where
that matters, pass `fresh=True`. TRACER_TEST_FRESH=1 does so for a whole run.
"""

import ast
import contextlib
import ctypes
import itertools
import json
import os
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

TRACER = [sys.executable, "-m", "tracer"]

_TRACER_MODULES = (
    "tracer.cli.commands.attach",
    "tracer.cli.commands.report",
    "tracer.cli.live.*",
    "tracer.probes.*",
    "tracer.recordings",
    "tracer.render.*",
    "tracer.session.*",
    "numpy.ma",
    "pyroute2",
)
# Optimizers and DDP import Dynamo, which takes as long again. The few tests in QEMU use neither.
_TORCH_MODULES = ("torch",) if "TRACER_TEST_EMULATED" in os.environ else ("torch", "torch._dynamo")
# Libraries read these as they load, so each set of values has a server of its own.
_READ_AT_IMPORT = re.compile(r"(OMP|MKL|OPENBLAS|LD|MALLOC|ARROW|CUDA|ATEN)_|PYTHON|(PY)?TORCH")
_FORKABLE_OPTIONS = {"stdin", "stdout", "stderr", "text", "env", "cwd", "start_new_session"}
_SERVER = Path(__file__).with_name("fork_server.py")
_PR_SET_CHILD_SUBREAPER = 36
_ATTACH_NICENESS = -10

_servers = None  # outside `forking`, as in the benchmarks, every process is fresh
_lock = threading.Lock()


def start(command, fresh=False, **options):
    """Like `subprocess.Popen`."""
    command = [os.fsdecode(word) if isinstance(word, bytes) else str(word) for word in command]
    may_fork = _servers is not None and not fresh and options.keys() <= _FORKABLE_OPTIONS
    if may_fork and (modules := _modules_to_share(command, options.get("cwd") or ".")):
        return _Forked(command, modules, **options)
    return subprocess.Popen(command, **options)


def run(command, input=None, check=False, **options):
    """Like `subprocess.run`, with the output captured as text."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with start(command, **{**pipes, "text": True, **options}) as process:
        try:
            output, errors = process.communicate(input)
        finally:
            process.kill()
    assert not (check and process.returncode), errors
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


@contextlib.contextmanager
def forking():
    """Within this, `start` and `run` use fork servers. Each is started when first needed."""
    global _servers
    _servers = None if os.environ.get("TRACER_TEST_FRESH") else {}
    try:
        yield
    finally:
        for server in (_servers or {}).values():
            server.close()
        _servers = None


def _modules_to_share(command, folder):
    if command[: len(TRACER)] == TRACER:
        # The daemon gives up capabilities, which it must do before any library starts a thread.
        return () if "daemon" in command and "--config" in command else _TRACER_MODULES
    if command[0] == sys.executable and command[1:] and command[1].endswith(".py"):
        return _TORCH_MODULES if "torch" in _opening_imports(Path(folder, command[1])) else ()
    return ()


def _opening_imports(script):
    """The packages that it imports before it does anything else."""
    module = ast.parse(script.read_bytes())
    statements = module.body[1:] if ast.get_docstring(module) else module.body
    imports = itertools.takewhile(lambda s: isinstance(s, ast.Import | ast.ImportFrom), statements)
    return {ast.unparse(statement).split()[1].partition(".")[0] for statement in imports}


class _Server:
    def __init__(self, modules, environment):
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        program = f"exec(__import__('runpy').run_path({str(_SERVER)!r})['serve']())"
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", program, str(theirs.fileno()), *modules],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=environment,
            )

    def fork(self, streams, **request):
        """The pid of a copy, which has become our child."""
        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        try:
            socket.send_fds(self._channel, [json.dumps(request).encode()], streams)
            pid = self._channel.recv(32)
        finally:
            prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
        assert pid, "the fork server has died"
        return int(pid)

    def close(self):
        self._channel.close()
        self._process.kill()
        self._process.wait()


class _Forked(subprocess.Popen):
    def __init__(self, command, modules, **options):
        self._modules = modules
        self._folder = os.path.abspath(options.get("cwd") or ".")
        given = os.environ if options.get("env") is None else options["env"]
        self._environment = {name: os.fspath(value) for name, value in given.items()}
        self._new_session = options.get("start_new_session", False)
        super().__init__(command, **options)

    def _execute_child(self, command, *arguments):
        pipes = arguments[9:15]
        child_ends = (pipes[0], pipes[3], pipes[5])
        streams = [number if fd == -1 else fd for number, fd in enumerate(child_ends)]
        environment = self._environment
        settings = frozenset(item for item in environment.items() if _READ_AT_IMPORT.match(item[0]))
        with _lock:
            if (key := (self._modules, settings)) not in _servers:
                _servers[key] = _Server(self._modules, environment)
            self.pid = _servers[key].fork(
                streams,
                command=command,
                environment=environment,
                folder=self._folder,
                new_session=self._new_session,
            )
        self._child_created = True
        self._close_pipe_fds(*pipes)
        if command[len(TRACER) :][:1] == ["attach"] and not os.geteuid():
            # Under a budget it gives way to all else, and tests keep every core busy.
            os.setpriority(os.PRIO_PROCESS, self.pid, _ATTACH_NICENESS)
