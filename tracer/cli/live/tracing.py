"""The course of a tracing command, which `attach` and `run` share."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tracer.api.server.launch import BackgroundServer, open_listener
from tracer.cli.console import Console, Signals
from tracer.session.opening import open_session
from tracer.session.settings import Settings
from tracer.store.manifest import Manifest

if TYPE_CHECKING:
    from tracer.render.follow import Follower
    from tracer.session.session import Session


class Tracing:
    def __init__(self, settings: Settings, listen: str | None) -> None:
        self.console = Console()
        self.signals = Signals()
        self._settings = settings
        self._listener = None if listen == "off" else open_listener(listen)
        self._server: BackgroundServer | None = None
        self.follower: Follower | None = None

    @contextlib.contextmanager
    def session(self, summary: bool = True) -> Iterator["Session"]:
        with open_session(self._settings, self.console.tell) as session, self.showing():
            if self.follower:
                session.listeners.append(self.follower)
            yield session
        self.conclude(session.path if summary else None)

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        """While statements are followed, the status is shown and the timeline is served."""
        if self._settings.follow:
            from tracer.render.follow import Follower

            self.follower = Follower(self._settings.follow, self._print)
        try:
            yield
        finally:
            self.console.clear_status()
            if self._server:
                self._server.stop()

    def conclude(self, recording: Path | None) -> None:
        if self.follower:
            self.follower.close()
        if recording:
            from tracer.cli.commands.report import print_summary

            print_summary(recording)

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
            if session.is_applied and session.tracees.by_pid:
                break
        if not quiet:
            self.announce(session.description, session.path)
        duration_s = self._settings.duration_s
        until_ns = None if duration_s is None else time.monotonic_ns() + int(duration_s * 1e9)
        if when_live:
            with session.bpf.busy():
                when_live()
        while not is_over() and (until_ns is None or time.monotonic_ns() < until_ns):
            session.turn(self.signals.fd, until_ns)
            if self.follower:
                self.follower.tick()
            if when_live and not quiet:
                self.show_status(session.rates.spans_per_second, session.manifest)

    def _print(self, text: str) -> None:
        self.console.clear_status()
        try:
            print(text, flush=True)
        except BrokenPipeError:  # as after `| head`; tracing goes on
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def announce(self, description: str, recording: Path | None) -> None:
        line = f"tracing {description}, into {os.fspath(recording or '')}"
        if self._listener and recording:
            self._server = BackgroundServer(recording, self._listener)
            line += f", timeline at {self._server.url}"
        self.console.say(line)

    def show_stacks(self, pids: Sequence[int]) -> None:
        from tracer.cli.live.attach_stacks import stacks_now

        for block in stacks_now(pids, with_ranks=self._settings.follow_children):
            self.console.show(block)

    def show_status(self, spans_per_second: float, manifest: Manifest) -> None:
        lost = sum(info.lost_events for info in manifest.processes)
        self.console.status(
            f"{spans_per_second:,.0f} spans/s · {lost:,} lost · "
            f"overhead {manifest.recent_overhead_ratio:.1%} (estimated) · "
            f"{manifest.recent_traced_ratio:.0%} of time traced"
        )
