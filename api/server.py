"""Runs the app on sockets that are already listening."""

import asyncio
import socket
from collections.abc import Sequence
from pathlib import Path

import uvicorn

from tracer.api.access import Access, is_loopback
from tracer.api.app import Service, create_app
from tracer.api.connections import Door


class Server(uvicorn.Server):
    def __init__(
        self, service: Service, listeners: Sequence[socket.socket], access: Access
    ) -> None:
        addresses = [each.getsockname()[0] for each in listeners if each.family != socket.AF_UNIX]
        for address in addresses:
            access.require_fit_for(address)
        config = uvicorn.Config(
            create_app(service, access, loopback=all(map(is_loopback, addresses))),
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
        self._doors = [Door(listener, self, access) for listener in listeners]

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._admitting = [asyncio.create_task(door.admit()) for door in self._doors]

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for task in self._admitting:
            task.cancel()
        await super().shutdown([])


def create_server(
    service: Service | list[Path],
    listeners: socket.socket | Sequence[socket.socket],
    access: Access | str,
) -> Server:
    """For short, a list of recordings stands for their service, and a token for its access."""
    return Server(
        service if isinstance(service, Service) else Service.of(service),
        [listeners] if isinstance(listeners, socket.socket) else listeners,
        access if isinstance(access, Access) else Access(access),
    )
