"""`tracer attach`"""

import contextlib
import os
from typing import Any

import click

from tracer.capture import host
from tracer.cli.live.tracing import Tracing
from tracer.cli.options.tracing import settings_from, tracing_options
from tracer.daemon.protocol import Client, NoDaemon
from tracer.model.errors import TracerError
from tracer.target.process import Process

_NICENESS = 10


@click.command("attach")
@click.option(
    "--pid", "-p", "pids", type=int, multiple=True, required=True, help="The process. Repeatable."
)
@tracing_options(default_budget="2")
def command(pids: tuple[int, ...], listen: str | None, **given: Any) -> None:
    """Trace running processes until Ctrl-C, --duration or their exit.

    Without root, a running `tracer daemon` traces processes of yours for you.
    """
    host.require_other_process(*pids)
    settings = settings_from(given, hold_at_load=False)
    if client := _daemon_if_needed():
        from tracer.cli.live.daemon_attach import attach_through

        with contextlib.closing(client):
            attach_through(client, list(dict.fromkeys(pids)), settings, listen)
        return
    host.require_ready()
    if given["budget"] is not None:
        os.nice(_NICENESS)  # where there is no idle CPU, our own work must not be the job's loss
    processes = [Process(pid) for pid in dict.fromkeys(pids)]
    tracing = Tracing(settings, listen)
    with tracing.session() as session:
        session.attach(processes)
        tracing.follow(
            session,
            is_over=lambda: (
                bool(tracing.signals.take()) or session.tracees.by_pid.keys().isdisjoint(pids)
            ),
            when_live=lambda: tracing.show_stacks(pids),
        )


def _daemon_if_needed() -> Client | None:
    try:
        host.check_privilege()
    except TracerError:
        with contextlib.suppress(NoDaemon):
            return Client.connect()
    return None
