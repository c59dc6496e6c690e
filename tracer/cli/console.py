"""What a tracing command shows on stderr, and the signals that it gets."""

import contextlib
import logging
import os
import signal
import sys
import time
from collections.abc import Callable

from tracer.model.notes import Note
from tracer.model.text import printable

_log = logging.getLogger(__name__)

_PLAIN_STATUS_S = 10


class Console:
    """On a terminal, the status is one line that is redrawn. In a log, a line now and then."""

    def __init__(self) -> None:
        self._status = ""
        self._logged_s = time.monotonic()

    def tell(self, note: Note) -> None:
        self.say(f"note: {note}")

    def say(self, line: str) -> None:
        self.show(printable(line))

    def show(self, block: str) -> None:
        """For text that is printable already."""
        self.clear_status()
        self._write(f"{block}\n")

    def status(self, line: str, *, at_once: bool = False) -> None:
        if sys.stderr.isatty():
            if line != self._status:
                width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
                self._write(f"\r{line[: width - 1]}\x1b[K")
                self._status = line
        elif at_once or time.monotonic() - self._logged_s >= _PLAIN_STATUS_S:
            self._logged_s = time.monotonic()
            self._write(f"{line}\n")

    def clear_status(self) -> None:
        if self._status:
            self._write("\r\x1b[K")
            self._status = ""

    @staticmethod
    def _write(text: str) -> None:
        with contextlib.suppress(OSError):  # the terminal has hung up, and the recording matters
            os.write(sys.stderr.fileno(), text.encode(errors="backslashreplace"))


def discard_stdout() -> None:
    """Call it on `BrokenPipeError`: the reader has left, as `head` does, but we go on."""
    _log.debug("stdout is closed", exc_info=True)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class Signals:
    """Turns the signals that ask us to end into data, so that they interrupt nothing."""

    def __init__(self) -> None:
        self.fd, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        # Runs in the main thread, wherever that is in its work.
        self.on_signal: Callable[[], None] = lambda: None
        signal.signal(signal.SIGINT, lambda *_: self.on_signal())
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda *_: self.on_signal())

    def take(self) -> list[int]:
        try:
            return list(os.read(self.fd, 64))
        except BlockingIOError:
            return []  # none has come
