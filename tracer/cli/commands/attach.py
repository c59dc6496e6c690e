"""`tracer attach`: records running processes."""

import contextlib
import logging
from typing import Any

import click

from tracer.capture import host
from tracer.cli.live.recording import Recording
from tracer.cli.live.runner import Runner
from tracer.cli.options.pids import TakesPids, pid_option
from tracer.cli.options.tracing import recording_options
from tracer.daemon.protocol import Client, NoDaemon
from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.model.options import TraceOptions

_log = logging.getLogger(__name__)


@click.command("attach", cls=TakesPids)
@pid_option("The process.", required=True)
@recording_options(TraceOptions())
def command(pids: tuple[int, ...], **given: Any) -> None:
    """Trace running processes until Ctrl-C, --duration or their exit.

    Without root, a running `tracer daemon` traces processes of yours for you.
    """
    runner = Runner(pids)
    if client := _daemon_if_needed():
        from tracer.cli.live.daemon_attach import attach_through  # it loads Arrow

        with contextlib.closing(client):
            attach_through(client, runner, Recording(runner, given))
        return
    runner.prepare()
    Recording(runner, given).make()


def _daemon_if_needed() -> Client | None:
    try:
        host.check_privilege()
    except TracerError:
        with ignoring(_log, NoDaemon):
            return Client.connect()
    return None
