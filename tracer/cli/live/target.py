"""The process that `reach` or `break` asks about: one that runs already, or a command."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from tracer.capture import host
from tracer.cli.console import Console, Signals
from tracer.cli.live.launched import pass_on, wait_for
from tracer.cli.options.tracing import Command
from tracer.model.errors import TracerError
from tracer.model.notes import MarkersMissing, Note, RareProbesPaused
from tracer.target.process import Process

if TYPE_CHECKING:
    from tracer.session.session import Session


def target_or_command_options(command: Command) -> Command:
    command = click.argument("words", metavar="[-- COMMAND...]", nargs=-1)(command)
    for option in (
        click.option("--no-children", is_flag=True, help="Do not follow child processes."),
        click.option("--pid", "-p", type=int, help="The process, in place of a command."),
    ):
        command = option(command)
    return command


class Target:
    def __init__(self, pid: int | None, words: tuple[str, ...]) -> None:
        if (pid is None) == (not words):
            raise click.UsageError("Give either --pid P or -- COMMAND.")
        host.require_ready()
        host.require_other_process(pid)
        self.process = None if pid is None else Process(pid)
        self.console = Console()
        self.signals = Signals()
        self._pid = pid
        self._words = words
        self._child: subprocess.Popen[bytes] | None = None
        self._was_interrupted = False

    def tell(self, note: Note) -> None:
        if not isinstance(note, MarkersMissing | RareProbesPaused):  # no such span is shown here
            self.console.tell(note)

    def start(self, session: "Session", *, keep_stdout: bool = False) -> None:
        """With `keep_stdout`, a command writes to stderr instead."""
        if self.process:
            session.attach([self.process])
            return
        with _stdout_to_stderr() if keep_stdout else contextlib.nullcontext():
            self._child = session.launch(self._words)
        self._pid = self._child.pid

    def await_probes(self, session: "Session") -> bool:
        """False if it was over first."""
        while not (session.is_applied and session.tracees.by_pid):
            if self.is_over(session):
                return False
            session.turn(self.signals.fd)
        return True

    def announce(self, session: "Session", what: str) -> None:
        first, *others = session.tracees
        more = f" and {len(others)} more" * bool(others)
        self.console.say(f"tracing {first.info.pid} ({first.info.name}){more}: {what}")

    def was_interrupted(self) -> bool:
        numbers = self.signals.take()
        if self._child:
            pass_on(numbers, self._child)
        self._was_interrupted |= bool(numbers)
        return self._was_interrupted

    def is_over(self, session: "Session") -> bool:
        if self.was_interrupted():
            return True
        if self._child:
            return self._child.poll() is not None
        return self._pid not in session.tracees.by_pid

    @contextlib.contextmanager
    def awaited(self) -> Iterator[None]:
        """A command outlives the question, and its status is ours."""
        try:
            yield
        except TracerError as error:
            if self._child is None:
                raise
            goes_on = " The command goes on untraced." * (self._child.poll() is None)
            self.console.say(f"error: {error}{goes_on}")
            sys.exit(wait_for(self._child, self.signals) or 1)
        if self._child:
            sys.stdout.flush()
            sys.exit(wait_for(self._child, self.signals))


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
