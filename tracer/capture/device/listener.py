"""The socket on which each process of a job sends us its ring."""

import hmac
import logging
import os
import secrets
import select
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from tracer.arch.device_library import DEVICE_LIBRARY
from tracer.capture.device.ring import BadRing, Ring
from tracer.model.log import ignoring

INJECTION_VARIABLE = "CUDA_INJECTION64_PATH"
_MAX_WAITING = 256

_log = logging.getLogger(__name__)


class Connection(NamedTuple):
    """A process that has loaded the library."""

    pid: int
    ring: Ring
    socket: socket.socket  # the library stops once this is closed, as it is when we die

    @property
    def has_hung_up(self) -> bool:
        poll = select.poll()
        poll.register(self.socket, select.POLLRDHUP)
        return bool(poll.poll(0))


class Listener:
    """Takes rings from the processes that have our word in their environment.

    A ring that was sent outlives its process, so it need not be taken at once.
    """

    def __init__(self) -> None:
        # Any user can see the name of an abstract socket, and connect to it.
        self._name, self._word = f"tracer-device-{secrets.token_hex(8)}", secrets.token_hex(16)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        self._socket.bind(f"\0{self._name}")
        self._socket.listen(_MAX_WAITING)
        self._silent: list[socket.socket] = []

    @property
    def environment(self) -> dict[str, str]:
        """What makes CUDA's driver load the library, and the library find us."""
        return {
            INJECTION_VARIABLE: str(DEVICE_LIBRARY),
            "TRACER_DEVICE_SOCKET": f"{self._name}:{self._word}",
        }

    def accept(self) -> Iterator[Connection]:
        with ignoring(_log, OSError):
            while len(self._silent) < 2 * _MAX_WAITING and self._has_callers():
                self._silent.append(self._socket.accept()[0])
        waiting, self._silent = self._silent, []
        for peer in waiting:
            try:
                yield self._receive(peer)
            except BlockingIOError:
                self._silent.append(peer)
            except (OSError, BadRing):
                _log.debug("a device ring was refused", exc_info=True)
                peer.close()
        while len(self._silent) > _MAX_WAITING:
            self._silent.pop(0).close()

    def _has_callers(self) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(0))

    def _receive(self, peer: socket.socket) -> Connection:
        peer.setblocking(False)
        word, fds, *_ = socket.recv_fds(peer, 2 * len(self._word), 1)
        try:
            if len(fds) != 1 or not hmac.compare_digest(word, self._word.encode()):
                raise BadRing("it is not from our job")
            credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            return Connection(struct.unpack("3i", credentials)[0], Ring(fds[0]), peer)
        finally:
            for fd in fds:
                os.close(fd)

    def close(self) -> None:
        for each in (self._socket, *self._silent):
            each.close()
