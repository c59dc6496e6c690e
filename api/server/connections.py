"""Accepts clients, up to a limit, and ends the slow ones. uvicorn alone would wait for ever."""

import asyncio
import json
import logging
import socket
from collections import Counter
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import h11
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from tracer.api.server.access import Access, Limits
from tracer.model.log import ignoring

_CHECKS_PER_LIMIT = 10
_LINGER_SECONDS = 1
_MAX_LINGERING = 64

_log = logging.getLogger(__name__)


class Acceptor:
    """Accepts connections on a listener, and refuses those beyond the limits."""

    def __init__(self, listener: socket.socket, server: uvicorn.Server, access: Access) -> None:
        self._listener = listener
        self._server = server
        self._limits = access.limits
        self._tls = access.tls
        self._clients: Counter[str] = Counter()
        self._lingering = 0

    async def admit(self) -> None:
        """Until cancelled."""
        loop = asyncio.get_running_loop()
        self._listener.setblocking(False)
        tasks: set[asyncio.Task[None]] = set()
        try:
            while True:
                try:
                    connection, address = await loop.sock_accept(self._listener)
                except OSError:  # out of descriptors, or the client has left
                    _log.debug("cannot accept a connection", exc_info=True)
                    await asyncio.sleep(0.1)
                    continue
                client = address[0]
                if (
                    self._clients.total() < self._limits.connections
                    and self._clients[client] < self._limits.connections_per_client
                ):
                    self._clients[client] += 1
                    tasks.add(task := asyncio.create_task(self._serve(connection, client)))
                    task.add_done_callback(tasks.discard)
                else:
                    self._refuse(connection)
                await asyncio.sleep(0)  # accepting does not yield while clients queue
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _serve(self, connection: socket.socket, client: str) -> None:
        ended = asyncio.Event()
        protocol = _Connection(self._server, self._limits, ended.set)
        try:
            with ignoring(_log, OSError):  # a failed handshake
                await asyncio.get_running_loop().connect_accepted_socket(
                    lambda: protocol,
                    connection,
                    ssl=self._tls,
                    ssl_handshake_timeout=self._limits.request_seconds if self._tls else None,
                )
                await ended.wait()
        finally:
            self._clients -= Counter([client])

    def _refuse(self, connection: socket.socket) -> None:
        if self._tls:  # saying why would take a handshake
            connection.close()
            return
        with ignoring(_log, OSError):
            connection.send(_refusal(429, "Too many connections are open. Close some, and retry."))
            connection.shutdown(socket.SHUT_WR)

        def close() -> None:
            self._lingering -= 1
            connection.close()

        # Closed before the request arrives, it would be reset, and the answer might be lost.
        self._lingering += 1
        if self._lingering > _MAX_LINGERING:
            close()
        else:
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, close)


class _Connection(H11Protocol):
    def __init__(self, server: uvicorn.Server, limits: Limits, ended: Callable[[], None]) -> None:
        super().__init__(server.config, server.server_state, {})
        self._limits = limits
        self._ended = ended
        self._unsent = 0
        self._our_turn_at = self._progress_at = self.loop.time()

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._our_turn_at = self.loop.time()
        self._check_pace()

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_check.cancel()
        self._ended()
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        self._our_turn_at = self.loop.time()
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        limit = self._limits.head_bytes
        if len(self.conn.trailing_data[0]) > limit:
            self._end(431, f"A URL and its headers may have {limit:,} bytes.")
        else:
            self._end(400, "That is not a valid HTTP request.")

    def _check_pace(self) -> None:
        now, limits = self.loop.time(), self._limits
        interval = min(limits.request_seconds, limits.stall_seconds) / _CHECKS_PER_LIMIT
        self._next_check: asyncio.TimerHandle = self.loop.call_later(interval, self._check_pace)
        unsent = self.transport.get_write_buffer_size()
        if not unsent or unsent != self._unsent:
            self._unsent, self._progress_at = unsent, now
        if unsent or self.conn.their_state not in (h11.IDLE, h11.SEND_BODY):
            self._our_turn_at = now
        if now - self._progress_at > limits.stall_seconds:
            self.transport.abort()
        elif now - self._our_turn_at > limits.request_seconds:
            self._end(408, f"A request must arrive within {limits.request_seconds:g} seconds.")

    def _end(self, status: int, detail: str) -> None:
        if self.transport.is_closing():
            return
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            self.transport.write(_refusal(status, detail))
        if self.cycle:
            self.cycle.disconnected = True  # or it would answer too
        self.transport.close()


def _refusal(status: int, detail: str) -> bytes:
    body = json.dumps({"detail": detail})
    retry = "Retry-After: 1\r\n" * (status == HTTPStatus.TOO_MANY_REQUESTS)
    return (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nConnection: close\r\n{retry}"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    ).encode()
