"""`tracer attach`"""

import contextlib
import os
from typing import TYPE_CHECKING, Any

import click

from tracer.capture import host
from tracer.cli.tracing import MOST_SHOWN_PROCESSES, Tracing
from tracer.cli.tracing_options import settings_from, tracing_options
from tracer.daemon.protocol import Client, NoDaemon
from tracer.errors import TracerError
from tracer.target.process import Process

if TYPE_CHECKING:
    from tracer.session.session import Session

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
    if os.getpid() in pids:
        raise TracerError("The tracer cannot trace itself.", "Give the pid of another process.")
    settings = settings_from(given, hold_at_load=False)
    if client := _daemon_if_needed():
        from tracer.cli.daemon_attach import attach_through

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
                bool(tracing.signals.take()) or session.roster.by_pid.keys().isdisjoint(pids)
            ),
            when_live=lambda: _show_stacks(session, pids, tracing),
        )


def _daemon_if_needed() -> Client | None:
    try:
        host.check_privilege()
    except TracerError:
        with contextlib.suppress(NoDaemon):
            return Client.connect()
    return None


def _show_stacks(session: "Session", pids: tuple[int, ...], tracing: Tracing) -> None:
    for pid in pids[:MOST_SHOWN_PROCESSES]:
        if followed := session.roster.by_pid.get(pid):
            tracing.show_stacks(
                followed.process, followed.view.libraries, followed.view.interpreter
            )
