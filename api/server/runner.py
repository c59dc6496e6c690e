"""Runs the app on a socket that is already listening."""

import asyncio
import socket
import sys
from pathlib import Path

import uvicorn

from tracer.api.app import Service, create_app
from tracer.api.server.access import Access, is_loopback
from tracer.api.server.connections import Acceptor

# While a query runs Python, the event loop waits this long for the GIL after every system call.
_SWITCH_INTERVAL_S = 0.0005


class Server(uvicorn.Server):
    """Uvicorn, with connections admitted by our own acceptor."""

    def __init__(self, service: Service, listener: socket.socket, access: Access) -> None:
        address = listener.getsockname()[0]
        access.require_fit_for(address)
        config = uvicorn.Config(
            create_app(service, access, loopback=is_loopback(address)),
            # A malformed request is the client's problem, and must not scribble on the terminal.
            log_level="error",
            access_log=False,
            lifespan="off",
            loop="asyncio",
            http="h11",
            ws="none",
            h11_max_incomplete_event_size=access.limits.head_bytes,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=1,
        )
        super().__init__(config)
        self._acceptor = Acceptor(listener, self, access)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        await super().startup([])
        self._admitting = asyncio.create_task(self._acceptor.admit())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._admitting.cancel()
        await super().shutdown([])


def create_server(
    service: Service | list[Path], listener: socket.socket, access: Access | str
) -> Server:
    """For short, a list of recordings stands for their service, and a token for its access."""
    return Server(
        service if isinstance(service, Service) else Service.of(service),
        listener,
        access if isinstance(access, Access) else Access(access),
    )
