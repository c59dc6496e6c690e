"""The daemon's HTTP server, as the capture process sees it: a child that is started again."""

import json
import logging
import math
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from tracer.api.server.access import (
    METRICS_TOKEN_FILE_VARIABLE,
    TOKEN_FILE_VARIABLE,
    TOKEN_VARIABLE,
    Access,
)
from tracer.api.server.launch import login_url, open_listener
from tracer.api.server.spill import SpillFolder
from tracer.daemon.config import Http
from tracer.linux.own_modules import module_command
from tracer.model.log import ignoring

_log = logging.getLogger(__name__)

_RESTART_S = 2


def _environment(http: Http) -> dict[str, str]:
    """What the config says takes the place of what the environment does."""
    configured = {
        TOKEN_FILE_VARIABLE: http.token_file,
        METRICS_TOKEN_FILE_VARIABLE: http.metrics_token_file,
        "TRACER_TLS_CERT": http.tls_cert,
        "TRACER_TLS_KEY": http.tls_key,
        "TRACER_ALLOWED_HOSTS": " ".join(http.hosts),
        "TRACER_PRIVATE_METRICS": http.private_metrics,
    }
    given = {name: str(value) for name, value in configured.items() if value}
    return os.environ | given | ({TOKEN_VARIABLE: ""} if http.token_file else {})


class Web:
    """Owns the listening socket, and keeps a server running on it."""

    def __init__(self, http: Http, user: tuple[int, int], state: Path, first_id: int) -> None:
        environment = _environment(http)
        access = Access.from_environment(environment)
        self._listener = open_listener(http.listen, access, setting="http.listen")
        self.login_url = login_url(self._listener, access.token, bool(access.tls_certificate))
        # A log may be read by more people than should have the token.
        is_secret = not access.token_is_generated or not sys.stderr.isatty()
        self.public_url = self.login_url.partition("#")[0] if is_secret else self.login_url
        self._environment = environment | {TOKEN_VARIABLE: access.token}
        self._orders = {"user": user, "state": os.fspath(state), "first_id": first_id}
        self._child: subprocess.Popen[bytes] | None = None
        self._spill: SpillFolder | None = None
        self._started_s = -math.inf

    def keep_up(self, serve: Callable[[socket.socket], None], log: Callable[[str], None]) -> None:
        """`serve` gets our end of the link over which the server asks about targets."""
        if time.monotonic() - self._started_s < _RESTART_S:
            return
        if self._child:
            if (status := self._child.poll()) is None:
                return
            log(f"The HTTP server ended with status {status}; starting it again.")
            self.stop()
        ours, theirs = socket.socketpair()
        self._spill = SpillFolder()
        with theirs:
            fds = [self._listener.fileno(), theirs.fileno()]
            orders = json.dumps({**self._orders, "fds": fds, "is_restart": bool(self._child)})
            self._child = subprocess.Popen(
                module_command("tracer.daemon.web_child", orders),
                stdin=subprocess.PIPE,  # its end tells the child that we are gone
                stdout=subprocess.DEVNULL,
                pass_fds=fds,
                env=self._environment | self._spill.environment,
                start_new_session=True,
            )
        self._started_s = time.monotonic()
        serve(ours)

    def stop(self) -> None:
        if self._child:
            with ignoring(_log, subprocess.TimeoutExpired):
                self._child.communicate(timeout=5)
        if self._spill:
            self._spill.remove()
