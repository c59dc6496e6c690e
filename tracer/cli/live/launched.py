"""A command that we started: it gets our signals, and its status is ours."""

import contextlib
import logging
import os
import select
import signal
import subprocess
from collections.abc import Iterator

from tracer.cli.console import Signals
from tracer.model.log import ignoring

_log = logging.getLogger(__name__)


def _has_ended(child: "subprocess.Popen[bytes]", signals: Signals) -> bool:
    pass_on(signals.take(), child)
    return child.poll() is not None


def pass_on(numbers: list[int], child: "subprocess.Popen[bytes]") -> None:
    """The signals that we got were meant for the command."""
    for number in numbers:
        if number != signal.SIGINT or not _is_in_foreground():  # else the terminal told it too
            child.send_signal(number)


def _is_in_foreground() -> bool:
    with ignoring(_log, OSError), open("/dev/tty", "rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def wait_for(child: "subprocess.Popen[bytes]", signals: Signals) -> int:
    """Its exit status, as a shell would give it."""
    if child.poll() is None:
        pidfd = os.pidfd_open(child.pid)
        while not _has_ended(child, signals):
            select.select([pidfd, signals.fd], [], [])
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """A command that is started meanwhile writes its output to our stderr."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
