"""The daemon's end of its socket. Each connection has a thread, so no client can hold up tracing;
the requests themselves are met by the main loop."""

import contextlib
import logging
import os
import queue
import socket
import stat
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tracer.api.routes.targets_model import Declined
from tracer.daemon import protocol
from tracer.daemon.rights import Peer, peer_ids, peer_of
from tracer.model.errors import TracerError
from tracer.model.log import ignoring

_log = logging.getLogger(__name__)

_MAX_REQUEST_BYTES = 1 << 16
_MAX_PER_USER, _MAX_CONNECTIONS = 32, 256
_FIRST_REQUEST_S, _IDLE_S = 10, 60
_COSTLY, _PAUSE_S = ("attach", "keep", "settle"), 0.5  # between two of these from one user


@dataclass(eq=False)
class Connection:
    """One client of the socket."""

    peer: Peer | None  # None for our own HTTP server
    attends: bool = False  # a target, and so may be silent for long, as after Ctrl-Z


@dataclass
class Request:
    """A message that waits for the main loop, and the place for its answer."""

    connection: Connection
    message: Any  # None once the connection has closed
    fds: list[int] = field(default_factory=list)
    answer: "Future[Any]" = field(default_factory=Future)
    answer_fds: list[int] = field(default_factory=list)


class Control:
    """Accepts connections, and queues their requests for the main loop."""

    def __init__(self, path: Path, wake: Callable[[], None]) -> None:
        self._path = path
        self._listener = _listen(path)
        self._wake = wake
        self._requests: queue.SimpleQueue[Request] = queue.SimpleQueue()
        self._open: Counter[int] = Counter()  # connections, by user
        self._turns_s: dict[int, float] = {}  # by user: when the next costly request may be
        self._counting = threading.Lock()
        threading.Thread(target=self._accept, name="accept", daemon=True).start()

    def take(self) -> list[Request]:
        return [self._requests.get() for _ in range(self._requests.qsize())]

    def serve_http_server(self, link: socket.socket) -> None:
        threading.Thread(target=self._converse, args=(link, None), daemon=True).start()

    def close(self) -> None:
        self._path.unlink(missing_ok=True)

    def _accept(self) -> None:
        while True:
            try:
                link, _ = self._listener.accept()
            except OSError:  # out of descriptors, for now
                _log.debug("cannot accept a connection", exc_info=True)
                time.sleep(1)
                continue
            uid = peer_ids(link)[1]
            with self._counting:
                is_full = self._open.total() >= _MAX_CONNECTIONS and uid != 0
                if has_room := self._open[uid] < _MAX_PER_USER and not is_full:
                    self._open[uid] += 1
            if has_room:
                threading.Thread(target=self._greet, args=(link, uid), daemon=True).start()
            else:
                _turn_away(link, Declined("impossible", "There are too many connections."))

    def _greet(self, link: socket.socket, uid: int) -> None:
        try:
            link.settimeout(_FIRST_REQUEST_S)
            self._converse(link, peer_of(link))
        except Declined as error:
            _turn_away(link, error)
        finally:
            with self._counting:
                self._open -= Counter([uid])

    def _converse(self, link: socket.socket, peer: Peer | None) -> None:
        connection = Connection(peer)
        with link, ignoring(_log, OSError), contextlib.suppress(EOFError):
            while True:
                self._answer_one(link, Request(connection, None))
        self._requests.put(Request(connection, None))
        self._wake()

    def _answer_one(self, link: socket.socket, request: Request) -> None:
        try:
            try:
                request.message = protocol.receive(link, _MAX_REQUEST_BYTES, request.fds) or {}
            except ValueError as error:
                _turn_away(link, Declined("invalid", f"That is no request: {error}."))
                raise EOFError from None
            self._await_turn(request)
            self._requests.put(request)
            self._wake()
            try:
                answer = {"result": request.answer.result()}
            except TracerError as error:
                answer = _refusal(error)
            connection = request.connection
            link.settimeout(_IDLE_S if connection.peer and not connection.attends else None)
            protocol.send(link, answer, request.answer_fds)
        finally:
            protocol.close_each([*request.fds, *request.answer_fds])

    def _await_turn(self, request: Request) -> None:
        peer, message = request.connection.peer, request.message
        if peer and peer.uid and isinstance(message, dict) and message.get("op") in _COSTLY:
            with self._counting:
                now_s = time.monotonic()
                self._turns_s = {uid: s for uid, s in self._turns_s.items() if s > now_s}
                turn_s = self._turns_s.get(peer.uid, now_s)
                self._turns_s[peer.uid] = turn_s + _PAUSE_S
            time.sleep(turn_s - now_s)


def _refusal(error: TracerError) -> dict[str, Any]:
    fault = error.fault if isinstance(error, Declined) else "impossible"
    return {"fault": fault, "cause": error.cause, "next_step": error.next_step}


def _turn_away(link: socket.socket, error: Declined) -> None:
    with link, ignoring(_log, OSError):
        link.setblocking(False)
        protocol.send(link, _refusal(error))


def _listen(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        path.parent.mkdir(0o755, parents=True, exist_ok=True)
        if path.exists() and stat.S_ISSOCK(path.lstat().st_mode):
            with ignoring(_log, protocol.NoDaemon):
                protocol.Client.connect(path).close()
                raise TracerError(
                    f"Another daemon listens at {path}.", "Stop it, or set another `socket`."
                )
            path.unlink()  # a killed daemon's
        before = os.umask(0o111)  # anyone may connect; what they may do depends on who they are
        try:
            listener.bind(os.fspath(path))
        finally:
            os.umask(before)
        listener.listen()
    except OSError as error:
        raise TracerError(
            f"Cannot listen at {path}: {error.strerror or error}.",
            "Set `socket` in the config to a short path in a folder that root owns.",
        ) from None
    return listener
