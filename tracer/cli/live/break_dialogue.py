"""What `tracer break` does at a stop: ask for Enter, open gdb, or wait for VS Code."""

import itertools
import json
import logging
import os
import select
import signal
import subprocess
from collections.abc import Iterator

from tracer.breakpoints import debuggers
from tracer.breakpoints.selection import Breakpoints
from tracer.breakpoints.stops import Stops
from tracer.cli.live.runner import Runner
from tracer.model import notes
from tracer.model.errors import TracerError
from tracer.render.layout import plural, show
from tracer.render.stops import render_stop
from tracer.session.counts_and_stops import Stop
from tracer.session.temporary import TemporarySession
from tracer.target.process import Process

_log = logging.getLogger(__name__)

_LOOK_S = 0.1


def warn(runner: Runner, breakpoints: Breakpoints) -> None:
    text = "warning: this stops the whole process at each hit, and its peers may time out."
    if breakpoints.line:
        text += " The first call from each other line stops it for a moment too."
    runner.console.say(text)


class Dialogue:
    """Waits for stops, shows each, and does with it what the user chose."""

    def __init__(
        self, runner: Runner, temporary: TemporarySession, breakpoints: Breakpoints
    ) -> None:
        self._runner = runner
        self._session = temporary.session
        self._breakpoints = breakpoints
        self._stops = Stops(temporary, breakpoints, runner.signals.fd)
        self._keyboard = _Keyboard()
        self._say = runner.console.say

    def step(self, count: int | None) -> None:
        for number, stop in enumerate(self._hits(), 1):
            is_last = number == count
            self._say("stopped: Enter resumes" + (" and detaches" if is_last else ", q detaches"))
            if not self._wants_more(stop) or is_last:
                return  # closing the session resumes it, when no call can stop it again
            self._stops.finish(stop)

    def open_gdb(self) -> None:
        for stop in itertools.islice(self._hits(), 1):
            self._stops.leave_only(stop)
            gdb = subprocess.Popen(debuggers.gdb_command(stop.tracee.process.pid, stop.tid))
            ended, signals = os.pidfd_open(gdb.pid), self._runner.signals
            while gdb.poll() is None:
                select.select([ended, signals.fd], [], [])
                if set(signals.take()) - {signal.SIGINT}:  # Ctrl-C is for gdb
                    gdb.terminate()
            os.close(ended)

    def await_vscode(self) -> None:
        for stop in itertools.islice(self._hits(), 1):
            with Process(stop.tracee.process.pid) as process:
                self._stops.leave_only(stop)
                show([json.dumps(debuggers.vscode_configuration(process, stop.tid), indent=2)])
                self._say(
                    "stopped: add this to the configurations in .vscode/launch.json and start it. "
                    "The process resumes when the debugger leaves, or on Enter or Ctrl-C."
                )
                self._await_debugger(process)

    def _hits(self) -> Iterator[Stop]:
        """Each has been shown."""
        runner, session, breakpoints = self._runner, self._session, self._breakpoints
        self._require_any()
        if runner.await_probes():
            runner.announce(session, f"{plural(breakpoints.chosen, 'function')} so far to stop at")
        if breakpoints.reads_names:
            self._say("Some names are known only at run time: each new one stops it for a moment.")
        hits = 0
        while not runner.is_over():
            if stop := self._stops.next_hit():
                hits += 1
                show(render_stop(stop, self._stops.stack_of(stop)))
                yield stop
            else:
                runner.turn()
                self._require_any()
        if not hits:
            breakpoints.require_any(has_ended=not runner.was_interrupted())
            self._say("No call fitted, so there was no stop.")

    def _require_any(self) -> None:
        """A command may yet import a second framework, so it only gets a note."""
        try:
            self._breakpoints.require_any()
        except TracerError as error:
            if not self._runner.launches:
                raise
            self._session.note(notes.AwaitingLibrary(error.cause))

    def _wants_more(self, stop: Stop) -> bool:
        while not self._runner.is_over() and stop.tracee.process.alive():
            if (line := self._keyboard.line()) is not None:
                return line.strip().lower() not in (b"q", b"quit")
            if self._keyboard.has_ended:
                return False
            self._runner.turn()
        return not self._runner.is_over()

    def _await_debugger(self, process: Process) -> None:
        has_come = False
        while process.alive() and not self._runner.was_interrupted():
            is_here = debuggers.is_debugged(process)
            if (has_come and not is_here) or self._keyboard.line() is not None:
                return
            has_come |= is_here
            select.select([self._runner.signals.fd], [], [], _LOOK_S)


class _Keyboard:
    def __init__(self) -> None:
        self.has_ended = False
        self._typed = b""

    def line(self) -> bytes | None:
        """Never waits. It reads byte by byte, since what follows may be for the command."""
        while not self.has_ended and select.select([0], [], [], 0)[0]:
            try:
                byte = os.read(0, 1)
            except OSError:
                _log.debug("stdin cannot be read", exc_info=True)
                byte = b""
            if byte == b"\n":
                line, self._typed = self._typed, b""
                return line
            self._typed += byte
            self.has_ended = not byte or len(self._typed) > 4096
        return None
