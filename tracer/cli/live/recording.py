"""What `attach` and `run` show while they record: the timeline's URL, the stacks, the status line,
the followed statements and at last the summary."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from tracer.api.server.launch import BackgroundServer, open_listener
from tracer.cli.console import discard_stdout
from tracer.cli.live.runner import Runner
from tracer.cli.options.tracing import trace_options_from
from tracer.cli.options.verbosity import verbosity_from
from tracer.session.opening import open_session
from tracer.session.settings import Settings
from tracer.store.manifest import Manifest
from tracer.target.process import Process
from tracer.target.rank import Ranking

if TYPE_CHECKING:  # it loads Arrow
    from tracer.render.follow import Follower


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

    def busy(self) -> contextlib.AbstractContextManager[None]: ...


class Recording:
    """Makes and shows a recording, as the flags of `recording_options` ask."""

    def __init__(self, runner: Runner, given: Mapping[str, Any]) -> None:
        self.settings = Settings(
            trace_options_from(given), given["output"], given["max_disk"], runner.launches
        )
        self._runner = runner
        self._console = runner.console
        self._duration_s: float | None = given["duration"]
        self._verbosity = verbosity_from(given) if given["follow"] else None
        self._listener = None if given["listen"] == "off" else open_listener(given["listen"])
        self._server: BackgroundServer | None = None
        self._follower: Follower | None = None

    def make(self) -> None:
        """Record with a session of our own."""
        with open_session(self.settings, self._console.tell) as session, self.showing() as follower:
            if follower:
                session.listeners.append(follower)
            self._runner.start(session)
            self.watch(session)
        self.conclude(session.path)

    @contextlib.contextmanager
    def showing(self) -> Iterator["Follower | None"]:
        """Around `watch`. With `--follow`, it yields what is to be given the rows."""
        if self._verbosity:
            from tracer.render.follow import Follower

            self._follower = Follower(self._verbosity, self._print)
        try:
            yield self._follower
        finally:
            self._console.clear_status()
            if self._server:
                self._server.stop()

    def watch(self, progress: Progress) -> None:
        """Until the runner is done. A started command has the terminal, so it gets no status."""
        runner = self._runner
        if not runner.await_probes():
            return
        self._announce(progress)
        turns = runner.turns(self._duration_s)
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

        ranking_of = progress.ranking_of if self.settings.options.children else None
        for block in stacks_now(self._runner.pids, ranking_of):
            self._console.show(block)

    def _show_status(self, progress: Progress) -> None:
        manifest = progress.manifest
        lost = sum(info.lost_events for info in manifest.processes)
        self._console.status(
            f"{progress.spans_per_second:,.0f} spans/s · {lost:,} lost · "
            f"overhead {manifest.recent_overhead_ratio:.1%} (estimated) · "
            f"{manifest.recent_traced_ratio:.0%} of time traced"
        )
