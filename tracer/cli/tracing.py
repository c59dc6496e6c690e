"""The course of a tracing command, which `attach` and `run` share."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from tracer.api.launch import BackgroundServer, open_listener
from tracer.capture.kernel import Kernel
from tracer.cli.console import Console, Signals
from tracer.session.settings import Settings

if TYPE_CHECKING:
    from tracer.cli.follow import Follower
    from tracer.session.session import Session


class Tracing:
    def __init__(self, settings: Settings, listen: str | None) -> None:
        self.console = Console()
        self.signals = Signals()
        self._settings = settings
        self._listener = None if listen == "off" else open_listener(listen)
        self._server: BackgroundServer | None = None
        self._follower: Follower | None = None

    @contextlib.contextmanager
    def session(self, summary: bool = True) -> Iterator["Session"]:
        kernel = Kernel(self._settings.budget)
        # Only now, so that numpy and Arrow load while the warden has the other core.
        from tracer.session.session import Session

        session = Session(kernel, self._settings, self.console.say)
        if self._settings.follow:
            from tracer.cli.follow import Follower

            self._follower = Follower(self._settings.follow, self._print)
            session.listeners.append(self._follower)
        try:
            yield session
        finally:
            self.console.clear_status()
            if self._server:
                self._server.stop()
            session.close()
        if self._follower:
            self._follower.close()
        if summary and session.path:
            from tracer.cli.report import print_summary

            print_summary(session.path)

    def follow(
        self,
        session: "Session",
        is_over: Callable[[], bool],
        when_live: Callable[[], None] | None = None,
        quiet: bool = False,
    ) -> None:
        """Until `is_over`, or for the duration. The status is shown if there is a `when_live`."""
        while True:
            session.turn(self.signals.fd)
            if is_over():
                return
            if session.is_applied and session.roster.by_pid:
                break
        if not quiet:
            self._announce(session)
        duration_s = self._settings.duration_s
        until_ns = None if duration_s is None else time.monotonic_ns() + int(duration_s * 1e9)
        if when_live:
            when_live()
        while not is_over() and (until_ns is None or time.monotonic_ns() < until_ns):
            session.turn(self.signals.fd, until_ns)
            if self._follower:
                self._follower.tick()
            if when_live and not quiet:
                self.console.status(_status(session))

    def _print(self, text: str) -> None:
        self.console.clear_status()
        try:
            print(text, flush=True)
        except BrokenPipeError:  # as after `| head`; tracing goes on
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def _announce(self, session: "Session") -> None:
        first, *others = session.roster
        info, budget = first.info, self._settings.budget_percent
        what = ", ".join(filter(None, [info.name, info.python and f"Python {info.python}"]))
        line = f"tracing {info.pid} ({what})" + f" and {len(others)} more" * bool(others)
        if functions := max(followed.functions for followed in session.roster):
            line += f": {functions:,} function" + "s" * (functions > 1)
        line += ", every call" if budget is None else f", budget {budget:g}%"
        line += f", into {os.fspath(session.path or '')}"
        if self._listener and session.path:
            self._server = BackgroundServer(session.path, self._listener)
            line += f", timeline at {self._server.url}"
        self.console.say(line)


def _status(session: "Session") -> str:
    rates = session.rates
    lost = sum(info.lost_events for info in session.manifest.processes)
    return (
        f"{rates.spans_per_second:,.0f} spans/s · {lost:,} lost · "
        f"overhead {rates.overhead_ratio:.1%} (estimated) · {rates.traced_ratio:.0%} of time traced"
    )
