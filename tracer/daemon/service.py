"""The daemon's main loop. Import it only once privilege is cut down: its imports start threads."""

import contextlib
import dataclasses
import logging
import os
import queue
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from tracer.capture.client import BpfClient
from tracer.daemon import reasons
from tracer.daemon.archive import Archive
from tracer.daemon.config import Config, load_config
from tracer.daemon.control import Control
from tracer.daemon.matching import ProcessScanner
from tracer.daemon.protocol import socket_path
from tracer.daemon.quotas import QUOTAS
from tracer.daemon.requests import RequestHandler
from tracer.daemon.targets import Targets
from tracer.daemon.web import Web
from tracer.linux import slow_mounts
from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.session.event_loop import EventLoop

_log = logging.getLogger(__name__)

_SPAN_RING_SIZE = 1 << 23
_MOUNT_TIMEOUT_S = 1.0
_MATCHING_S = 0.1  # after which the rings are drained before the next match is looked at


class Signals(Protocol):
    """The signals that have come, and a descriptor that is readable when there are any."""

    fd: int

    def take(self) -> list[int]: ...


class Daemon:
    """Turns the event loop, and between turns answers requests and applies the rules."""

    def __init__(
        self,
        config: Config,
        config_path: Path | None,
        user: tuple[int, int],
        log: Callable[[str], None],
    ) -> None:
        self._config_path = config_path
        self._log = log
        self._bell = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._alive_due_s = 0.0
        archive = Archive(config.state, reading_group=user[1])
        has_web = config.http.listen != "off"
        self._web = Web(config.http, user, config.state, archive.next_id) if has_web else None
        with contextlib.ExitStack() as cleanup:
            self._control = Control(socket_path(config.socket), self._ring)
            cleanup.callback(self._control.close)
            if self._web:
                self._web.keep_up(self._control.serve_http_server, log)
                cleanup.callback(self._web.stop)
            self._targets = Targets(_start_loop(), archive, config, log)
            self._cleanup = cleanup.pop_all()
        self._scanner = ProcessScanner(self._ring)
        self._scanner.rules = config.rules

    def run(self, signals: Signals) -> None:
        """Until SIGTERM or SIGINT."""
        config = self._targets.config
        self._scanner.start()
        page = f", page and metrics at {self._web.public_url}" if self._web else ""
        self._log(f"listening at {socket_path(config.socket)}{page}; {len(config.rules)} rule(s)")
        _tell_systemd("READY=1")
        with self._cleanup, slow_mounts.time_limit(_MOUNT_TIMEOUT_S):
            try:
                while not {signal.SIGTERM, signal.SIGINT} & {*(numbers := signals.take())}:
                    if signal.SIGHUP in numbers:
                        self._reload()
                    self._turn(signals.fd)
            finally:
                _tell_systemd("STOPPING=1")
                self._targets.end_all(reasons.DAEMON_STOPPED)
                self._targets.loop.close()

    def _ring(self) -> None:
        os.eventfd_write(self._bell, 1)

    def _turn(self, signal_fd: int) -> None:
        targets = self._targets
        try:
            targets.loop.turn([signal_fd, self._bell])
        except TracerError as error:  # the supervisor is gone; a session's failure is not raised
            self._log(f"error: {error.cause} Starting another.")
            targets.end_all(reasons.supervisor_died(error))
            targets.loop.close()
            targets.loop = _start_loop()
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self._bell)
        targets.tend()
        self._answer_requests()
        self._consider_matches()
        if self._web:
            self._web.keep_up(self._control.serve_http_server, self._log)
        if time.monotonic() >= self._alive_due_s:
            self._alive_due_s = time.monotonic() + 1
            _tell_systemd("WATCHDOG=1")

    def _answer_requests(self) -> None:
        for request in self._control.take():
            if request.message is not None:
                RequestHandler(
                    self._targets, request, self._web.login_url if self._web else None
                ).answer()
                continue
            for target in list(self._targets.live.values()):
                if target.connection is request.connection:
                    self._targets.end(target, reasons.COMMAND_ENDED)

    def _consider_matches(self) -> None:
        until_s = time.monotonic() + _MATCHING_S
        with contextlib.suppress(queue.Empty):
            while time.monotonic() < until_s:
                self._targets.consider(self._scanner.matches.get_nowait())
            self._ring()

    def _reload(self) -> None:
        old = self._targets.config
        try:
            new = load_config(self._config_path)
        except TracerError as error:
            self._log(f"error: {error.cause} The old config stays in force.")
            return
        fixed = dataclasses.replace(new, state=old.state, socket=old.socket, http=old.http)
        if fixed != new:
            self._log("note: `state`, `socket` and `[http]` change only at a restart.")
        self._targets.reconfigure(fixed)
        self._scanner.rules = list(fixed.rules)
        self._log(f"reloaded the config; {len(fixed.rules)} rule(s)")


def _start_loop() -> EventLoop:
    loop = EventLoop(BpfClient(None, _SPAN_RING_SIZE), QUOTAS)
    try:
        loop.await_supervisor()
    except BaseException:
        loop.close()
        raise
    return loop


def _tell_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with ignoring(_log, OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
            link.setblocking(False)
            link.sendto(state.encode(), f"\0{address[1:]}" if address[0] == "@" else address)
