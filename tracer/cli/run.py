"""`tracer run`"""

import contextlib
import os
import select
import signal
import subprocess
import sys
from typing import Any

import click

from tracer.capture import host
from tracer.cli.console import Signals
from tracer.cli.tracing import Tracing
from tracer.cli.tracing_options import settings_from, tracing_options
from tracer.errors import TracerError


@click.command("run", context_settings={"allow_interspersed_args": False})
@tracing_options(default_budget="off")
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
def command(words: tuple[str, ...], listen: str | None, **given: Any) -> None:
    """Trace a new process from its first operator, and exit with its status.

    Under sudo, the command runs as the calling user, with their environment.
    """
    host.require_ready()
    tracing = Tracing(settings_from(given, hold_at_load=True), listen)
    child = None
    try:
        with tracing.session() as session:
            child = started = session.launch(words)
            tracing.follow(session, is_over=lambda: _has_ended(started, tracing.signals))
    except (TracerError, BrokenPipeError) as error:
        if child is None:
            raise
        tracing.console.say(f"error: {error} The command goes on untraced.")
    assert child is not None
    sys.stdout.flush()
    sys.exit(wait_for(child, tracing.signals))


def _has_ended(child: "subprocess.Popen[bytes]", signals: Signals) -> bool:
    pass_on(signals.take(), child)
    return child.poll() is not None


def pass_on(numbers: list[int], child: "subprocess.Popen[bytes]") -> None:
    """The signals that we got were meant for the command."""
    for number in numbers:
        if number != signal.SIGINT or not _is_in_foreground():  # else the terminal told it too
            child.send_signal(number)


def _is_in_foreground() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty", "rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def wait_for(child: "subprocess.Popen[bytes]", signals: Signals) -> int:
    """Its exit status, as a shell would give it."""
    if child.poll() is None:
        pidfd = os.pidfd_open(child.pid)
        while not _has_ended(child, signals):
            select.select([pidfd, signals.fd], [], [])
    return child.returncode if child.returncode >= 0 else 128 - child.returncode
