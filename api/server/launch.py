"""Starts a server. The capture process imports this, so it loads no web framework."""

import errno
import ipaddress
import logging
import os
import select
import socket
import subprocess
from pathlib import Path
from urllib.parse import quote

from tracer.api.server.access import TOKEN_VARIABLE, Access
from tracer.api.server.spill import SpillFolder
from tracer.linux.own_modules import module_command
from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.model.parsing import is_off

DEFAULT_ADDRESS = ("127.0.0.1", 9747)

_log = logging.getLogger(__name__)


def parse_listen(text: str) -> tuple[str, int]:
    """`HOST:PORT`, with an IPv6 address in brackets. Port 0 means any free one.

    A bare port is on loopback.
    """
    host, colon, port = text.strip().rpartition(":")
    if port.isdecimal() and not host and colon:
        raise ValueError(
            f"{text!r} could mean this host alone or every network. "
            f"Write 127.0.0.1:{port} or 0.0.0.0:{port}."
        )
    host = host if colon else DEFAULT_ADDRESS[0]
    if host.startswith("[") and host.endswith("]"):
        host = host[1:-1]
    elif ":" in host:
        host = ""
    if not host or not (port.isascii() and port.isdigit()) or int(port) > 65535:
        raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:9747 or [::1]:9747")
    return host, int(port)


def listen_or_off(text: str) -> str:
    """Check a setting that is an address to listen on, or a word for "off"."""
    if is_off(text):
        return "off"
    parse_listen(text)
    return text


def open_listener(
    listen: str | None, access: Access | None = None, setting: str = "--listen"
) -> socket.socket:
    """Bind the address. `setting` is how the user chose it, for the error."""
    access = access or Access.from_environment()
    host, port = DEFAULT_ADDRESS if listen is None else parse_listen(listen)
    try:
        try:
            return _bind(host, port, access)
        except OSError as error:
            if listen is not None or error.errno != errno.EADDRINUSE:
                raise
            return _bind(host, 0, access)
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "not a host name"
        raise TracerError(
            f"Cannot listen on {_authority(host, port)}: {reason}.",
            f"Choose another address with {setting}; port 0 takes any free one.",
        ) from error


def login_url(listener: socket.socket, token: str, tls: bool = False) -> str:
    """The token is in the fragment, which a browser sends to nobody."""
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = socket.gethostname()
    return f"{'https' if tls else 'http'}://{_authority(host, port)}/#token={quote(token, safe='')}"


class BackgroundServer:
    """Serves a recording from an unprivileged child process, which takes over `listener`."""

    def __init__(self, recording: Path, listener: socket.socket) -> None:
        access = Access.from_environment()
        self.url = login_url(listener, access.token, tls=bool(access.tls_certificate))
        arguments = [str(listener.fileno()), str(recording.resolve())]
        self._spill = SpillFolder()
        with listener:
            self._child = subprocess.Popen(
                module_command("tracer.api.server.child", *arguments),
                stdin=subprocess.PIPE,  # its end tells the child that we are gone
                stdout=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                env={**os.environ, **self._spill.environment, TOKEN_VARIABLE: access.token},
                start_new_session=True,
            )
        self.pid = self._child.pid

    def announce_end(self) -> None:
        """Say that the recording is closed. The child ends once open pages have the final data."""
        with ignoring(_log, BrokenPipeError):
            if self._child.stdin:
                os.write(self._child.stdin.fileno(), b"\n")

    def wait(self, timeout_s: float, wake_fd: int) -> bool:
        """Wait until the child ends or `wake_fd` is readable. False if the time ran out first."""
        if self._child.poll() is not None:
            return True
        with open(os.pidfd_open(self.pid), "rb") as ended:
            return bool(select.select([ended.fileno(), wake_fd], [], [], timeout_s)[0])

    def stop(self) -> None:
        # Without CAP_KILL we cannot signal another user. It also ends when its input does.
        with ignoring(_log, PermissionError):
            self._child.kill()
        self._child.communicate()
        self._spill.remove()


def _bind(host: str, port: int, access: Access) -> socket.socket:
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    family, kind, protocol, _, address = min(found, key=lambda entry: entry[0])  # IPv4 first
    access.require_fit_for(str(address[0]))
    listener = socket.socket(family, kind, protocol)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen()
    except OSError:
        listener.close()
        raise
    return listener


def _authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
