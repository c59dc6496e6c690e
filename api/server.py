"""Runs the app on a socket that is already listening."""

import socket
from pathlib import Path

import uvicorn

from tracer.api.app import create_app
from tracer.api.launch import is_loopback


def create_server(recordings: list[Path], listener: socket.socket, token: str) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(recordings, token, loopback=is_loopback(listener.getsockname()[0])),
        # A malformed request is the client's problem, and must not scribble on the terminal.
        log_level="error",
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=1,
    )
    return uvicorn.Server(config)


def serve(recordings: list[Path], listener: socket.socket, token: str) -> None:
    create_server(recordings, listener, token).run([listener])
