"""What `attach` and `run` show while they record: the timeline's URL, the stacks, the status line,
the followed statements and at last the summary."""

import contextlib
import gc
import logging
import os
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from tracer.api.server.launch import BackgroundServer, open_listener
from tracer.cli.console import discard_stdout
from tracer.cli.live.runner import Runner
from tracer.cli.live.start_progress import StartProgress
from tracer.cli.options.tracing import trace_options_from
from tracer.cli.options.verbosity import verbosity_from
from tracer.model.log import ignoring
from tracer.model.losses import lost_beside_spans
from tracer.session.opening import open_session
from tracer.session.settings import Settings
from tracer.store.manifest import Manifest
from tracer.target.process import Process
from tracer.target.rank import Ranking

if TYPE_CHECKING:  # it loads Arrow
    from tracer.render.follow import Follower
    from tracer.session.native_code import NativeCode
    from tracer.session.session import Session

_log = logging.getLogger(__name__)

_HURRIED_NICENESS = -10
_QUIET_WAIT_S, _PAGE_WAIT_S = 2, 20


def _hurry() -> None:
    """What is left is a fixed amount of work, and the user waits for it."""
    with ignoring(_log, PermissionError):
        os.setpriority(os.PRIO_PROCESS, os.getpid(), _HURRIED_NICENESS)


class Progress(Protocol):
    """How a recording is getting on, whether a session of ours or a daemon makes it."""

    @property
    def description(self) -> str: ...

    @property
    def path(self) -> Path | None: ...

    @property
    def manifest(self) -> Manifest: ...

    @property
    def spans_per_second(self) -> float: ...

    def ranking_of(self, process: Process) -> Ranking: ...

    def code_of(self, pid: int) -> "NativeCode | None": ...

    def busy(self) -> contextlib.AbstractContextManager[None]: ...


class Recording:
    """Makes and shows a recording, as the flags of `recording_options` ask."""

    def __init__(self, runner: Runner, given: Mapping[str, Any]) -> None:
        self.settings = Settings(
            trace_options_from(given),
            given["output"],
            given["max_disk"],
            runner.launches,
            times_device=given.get("times_device", False),
        )
        self._runner = runner
        self._console = runner.console
        self._duration_s: float | None = given["duration"]
        self._verbosity = verbosity_from(given) if given["follow"] else None
        self._listener = None if given["listen"] == "off" else open_listener(given["listen"])
        self._server: BackgroundServer | None = None
        self._follower: Follower | None = None
        self._session: Session | None = None
        self._starting: StartProgress | None = None
        self._deadline: threading.Timer | None = None

    def make(self) -> None:
        """Record with a session of our own."""
        if not self._runner.launches:
            self._runner.signals.on_signal = self._end_now
            self._starting = StartProgress(self._console, "starting")
        with self.serving():
            self.conclude(self._record())

    def _record(self) -> Path | None:
        gc.disable()  # what the start makes is nearly all kept, so collecting would only cost
        try:
            with (
                open_session(self.settings, self._console.tell) as session,
                self.showing() as follower,
            ):
                self._session = session
                if follower:
                    session.listeners.append(follower)
                self._enter_stage("reading the libraries")
                self._runner.start(session)
                gc.freeze()
                gc.enable()
                self._enter_stage(
                    "sampling, while the libraries are read for the first time"
                    if session.tracees.is_planning
                    else "putting the probes in"
                )
                self.watch(session)
                _hurry()
        finally:
            self._end_progress()
        return session.path

    def _enter_stage(self, stage: str) -> None:
        if self._starting:
            self._starting.stage = stage

    def _end_progress(self) -> None:
        if starting := self._starting:
            self._starting = None
            starting.close()

    def _end_now(self) -> None:
        """End the recording at this moment, however long the event loop takes to come round."""
        if self._session is None or not self._session.has_begun:
            self._console.clear_status()
            os._exit(0)  # no probe is in and no file is written; the supervisor ends with us
        self._session.stop_recording()
        _hurry()

    @contextlib.contextmanager
    def showing(self) -> Iterator["Follower | None"]:
        """Around `watch`. With `--follow`, it yields what is to be given the rows."""
        if self._verbosity:
            from tracer.render.follow import Follower

            self._follower = Follower(self._verbosity, self._print)
        try:
            yield self._follower
        finally:
            if self._deadline:
                self._deadline.cancel()
                self._deadline.join()
            self._console.clear_status()

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """Around all else, so that an open page gets the closed recording's final data."""
        try:
            yield
        finally:
            if server := self._server:
                try:
                    self._await_pages(server)
                finally:
                    server.stop()

    def _await_pages(self, server: BackgroundServer) -> None:
        server.announce_end()
        wake_fd = self._runner.signals.fd
        if not server.wait(_QUIET_WAIT_S, wake_fd):
            self._console.say("waiting for the open page to load the final data (Ctrl-C skips)")
            server.wait(_PAGE_WAIT_S - _QUIET_WAIT_S, wake_fd)

    def watch(self, progress: Progress) -> None:
        """Until the runner is done. A started command has the terminal, so it gets no status."""
        runner = self._runner
        are_probes_in = runner.await_probes()
        self._end_progress()
        if not are_probes_in:
            return
        self._announce(progress)
        turns = runner.turns(self._duration_s)
        if self._session and self._duration_s is not None:
            wait_s = min(self._duration_s, threading.TIMEOUT_MAX)
            self._deadline = threading.Timer(wait_s, self._end_now)
            self._deadline.start()
        if not runner.launches:
            with progress.busy():
                self._show_stacks(progress)
        for _ in turns:
            if self._follower:
                self._follower.tick()
            if not runner.launches:
                self._show_status(progress)

    def conclude(self, path: Path | None) -> None:
        """Once the recording is closed."""
        if self._server:
            self._server.announce_end()  # pages load while the summary is made
        if self._follower:
            self._follower.close()
        if path:
            from tracer.cli.commands.report import print_summary  # it loads the query engine

            print_summary(path)

    def _print(self, text: str) -> None:
        self._console.clear_status()
        try:
            print(text, flush=True)
        except BrokenPipeError:
            discard_stdout()

    def _announce(self, progress: Progress) -> None:
        line = f"tracing {progress.description}, into {os.fspath(progress.path or '')}"
        if self._listener and progress.path:
            self._server = BackgroundServer(progress.path, self._listener)
            line += f", timeline at {self._server.url}"
        self._console.say(line)

    def _show_stacks(self, progress: Progress) -> None:
        from tracer.cli.live.attach_stacks import stacks_now  # it loads the unwinder

        with_ranks = self.settings.options.children
        for block in stacks_now(self._runner.pids, progress, with_ranks=with_ranks):
            self._console.show(block)

    def _show_status(self, progress: Progress) -> None:
        manifest = progress.manifest
        lost = sum(info.lost_events for info in manifest.processes)
        lost += lost_beside_spans(manifest.counters)
        self._console.status(
            f"{progress.spans_per_second:,.0f} spans/s · {lost:,} lost · "
            f"overhead {manifest.recent_overhead_ratio:.1%} (estimated) · "
            f"{manifest.recent_traced_ratio:.0%} of time traced"
        )
