"""What is said on the daemon's socket: a line of JSON each way, some with descriptors.

A request is `{"op": NAME, ...}`; requests.py lists them. The answer is `{"result": ...}`, or
`{"fault": ..., "cause": ..., "next_step": ...}`.
"""

import json
import logging
import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from typing_extensions import Self

from tracer.api.routes.targets_model import Declined
from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.target.process import Process

_log = logging.getLogger(__name__)

DEFAULT_SOCKET = Path("/run/tracer/tracer.sock")
MAX_DESCRIPTORS = 64
_MAX_ANSWER_BYTES = 64 << 20


class NoDaemon(TracerError):
    """Nothing answers at the socket, or it has stopped answering."""


def socket_path(configured: Path = DEFAULT_SOCKET) -> Path:
    return Path(os.environ.get("TRACER_SOCKET") or configured)


def send(connection: socket.socket, message: object, fds: Sequence[int] = ()) -> None:
    line = json.dumps(message, default=vars).encode() + b"\n"
    if rest := line[socket.send_fds(connection, [line], fds) :]:
        connection.sendall(rest)


def receive(connection: socket.socket, max_bytes: int, fds: list[int]) -> Any:
    """Adds to `fds`, which are the caller's to close even if it raises: EOFError at the end,
    ValueError for what is no message."""
    line = bytearray()
    while not line.endswith(b"\n"):
        part, more, _, _ = socket.recv_fds(connection, 1 << 16, MAX_DESCRIPTORS)
        fds += more
        line += part
        if not part:
            raise EOFError
        if len(line) > max_bytes or len(fds) > MAX_DESCRIPTORS:
            raise ValueError("it is too large")
    try:
        return json.loads(line)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def close_each(fds: Sequence[int]) -> None:
    for fd in fds:
        os.close(fd)


class Client:
    """A connection to the daemon, for one thread at a time."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    @classmethod
    def connect(cls, path: Path | None = None) -> Self:
        path = path or socket_path()
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(os.fspath(path))
        except OSError as error:
            connection.close()
            raise NoDaemon(
                f"No daemon answers at {path}: {error.strerror or error}.",
                "Start one with `sudo tracer daemon`, or name its socket in TRACER_SOCKET.",
            ) from None
        return cls(connection)

    def ask(self, operation: str, **arguments: Any) -> Any:
        return self.exchange({"op": operation, **arguments})

    def exchange(
        self, request: dict[str, Any], fds: Sequence[int] = (), received: list[int] | None = None
    ) -> Any:
        """The descriptors that come with the answer are added to `received`."""
        try:
            with ignoring(_log, BrokenPipeError):  # it may have said why before it hung up
                send(self._connection, request, fds)
            into = [] if received is None else received
            answer = receive(self._connection, _MAX_ANSWER_BYTES, into)
        except (EOFError, OSError, ValueError):
            raise NoDaemon("The daemon has gone.", "Its log may say why.") from None
        if "fault" in answer:
            raise Declined(answer["fault"], answer["cause"], answer["next_step"])
        return answer["result"]

    def attach(self, pids: Sequence[int], **fields: Any) -> Any:
        """By pidfd, which names the same process whatever namespace we are in, and for good."""
        pidfds: list[int] = []
        try:
            for pid in pids:
                pidfds.append(_open_pidfd(pid))
            return self.exchange({"op": "attach", **fields}, pidfds)
        finally:
            close_each(pidfds)

    def close(self) -> None:
        self._connection.close()


def _open_pidfd(pid: int) -> int:
    try:
        return os.pidfd_open(pid)
    except (OSError, OverflowError):
        with Process(pid) as process:  # which says what is wrong with the pid
            return os.dup(process.pidfd)
