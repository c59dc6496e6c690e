"""The course of every live command: find or start the target, wait for its probes, turn the event
loop until it is over, and exit as a started command does."""

import contextlib
import logging
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

from tracer.capture import host
from tracer.cli.console import Console, Signals, discard_stdout
from tracer.cli.live.launched import pass_on, stdout_to_stderr, wait_for
from tracer.cli.options.pids import open_processes
from tracer.model.errors import TracerError
from tracer.target.process import Process

if TYPE_CHECKING:  # it loads numpy and Arrow, which wait until the supervisor has been started
    from tracer.session.session import Session

_log = logging.getLogger(__name__)


class Tracing(Protocol):
    """What a runner drives: a session of ours, or one that a daemon has for us."""

    @property
    def is_live(self) -> bool: ...

    def traces_any(self, pids: Sequence[int], /) -> bool: ...

    def turn(self, wake_fd: int, until_ns: int | None = None) -> None: ...


class Runner:
    """Runs a live command on running processes (`pids`) or on a command to start (`words`).

    Tracing is over at a signal, or when the command or all of `pids` have exited. A started command
    gets our signals; with `outlasts_signals` it is traced until it has acted on them.
    """

    _tracing: Tracing

    def __init__(
        self, pids: Sequence[int] = (), words: Sequence[str] = (), *, outlasts_signals: bool = False
    ) -> None:
        host.require_other_process(*pids)
        self.pids = pids
        self.launches = not pids
        self.processes: list[Process] = []  # set by `prepare`; the session takes them over
        self.console = Console()
        self.signals = Signals()
        self._words = words
        self._outlasts_signals = outlasts_signals
        self._child: subprocess.Popen[bytes] | None = None
        self._was_interrupted = False

    def prepare(self) -> None:
        """Check the host and open the processes, before anything costly is done."""
        host.require_ready()
        self.processes = open_processes(self.pids, self.console.say)
        self.pids = [process.pid for process in self.processes]

    def start(self, session: "Session", *, keep_stdout: bool = False) -> None:
        """Attach or launch. With `keep_stdout`, a command writes to stderr instead."""
        self.drive(session)
        if not self.launches:
            session.attach(self.processes)
            return
        with stdout_to_stderr() if keep_stdout else contextlib.nullcontext():
            self._child = session.launch(self._words)

    def drive(self, tracing: Tracing) -> None:
        """Take over tracing that has been started elsewhere."""
        self._tracing = tracing

    def await_probes(self) -> bool:
        """Turn until the probes are in. False if it was over first."""
        while not self.is_over():
            if self._tracing.is_live:
                return True
            self.turn()
        return False

    def turns(self, duration_s: float | None = None) -> Iterator[None]:
        """Yield after each turn, until it is over or `duration_s` has passed since this call."""
        until_ns = None if duration_s is None else time.monotonic_ns() + int(duration_s * 1e9)
        return self._turns(until_ns)

    def _turns(self, until_ns: int | None) -> Iterator[None]:
        while not self.is_over() and (until_ns is None or time.monotonic_ns() < until_ns):
            self.turn(until_ns)
            yield

    def turn(self, until_ns: int | None = None) -> None:
        self._tracing.turn(self.signals.fd, until_ns)

    def was_interrupted(self) -> bool:
        numbers = self.signals.take()
        if self._child:
            pass_on(numbers, self._child)
        self._was_interrupted |= bool(numbers)
        return self._was_interrupted

    def is_over(self) -> bool:
        if self.was_interrupted() and not self._outlasts_signals:
            return True
        if self._child:
            return self._child.poll() is not None
        return not self._tracing.traces_any(self.pids)

    def announce(self, session: "Session", what: str) -> None:
        first, *others = session.tracees
        more = f" and {len(others)} more" if others else ""
        self.console.say(f"tracing {first.info.pid} ({first.info.name}){more}: {what}")

    @contextlib.contextmanager
    def exiting_as_command(self, failure_status: int = 1) -> Iterator[None]:
        """Afterwards wait for a started command, and exit with its status. If it succeeds though
        tracing failed, exit with `failure_status`."""
        status = 0
        try:
            yield
        except (TracerError, BrokenPipeError) as error:
            if self._child is None:
                raise
            _log.debug("tracing failed", exc_info=True)
            goes_on = " The command goes on untraced." if self._child.poll() is None else ""
            self.console.say(f"error: {error}{goes_on}")
            status = failure_status
        if self._child:
            try:
                sys.stdout.flush()
            except BrokenPipeError:
                discard_stdout()
            sys.exit(wait_for(self._child, self.signals) or status)
