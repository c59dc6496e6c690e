"""`tracer attach`"""

import os
from typing import TYPE_CHECKING, Any

import click

from tracer.capture import host
from tracer.cli.tracing import Tracing
from tracer.cli.tracing_options import settings_from, tracing_options
from tracer.errors import TracerError
from tracer.target.process import Process

if TYPE_CHECKING:
    from tracer.session.session import Session

_MOST_SHOWN_PROCESSES = 4
_NICENESS = 10


@click.command("attach")
@click.option(
    "--pid", "-p", "pids", type=int, multiple=True, required=True, help="The process. Repeatable."
)
@tracing_options(default_budget="2")
def command(pids: tuple[int, ...], listen: str | None, **given: Any) -> None:
    """Trace running processes until Ctrl-C, --duration or their exit."""
    host.require_ready()
    if os.getpid() in pids:
        raise TracerError("The tracer cannot trace itself.", "Give the pid of another process.")
    if given["budget"] is not None:
        os.nice(_NICENESS)  # where there is no idle CPU, our own work must not be the job's loss
    processes = [Process(pid) for pid in dict.fromkeys(pids)]
    tracing = Tracing(settings_from(given, hold_at_load=False), listen)
    with tracing.session() as session:
        session.attach(processes)
        tracing.follow(
            session,
            is_over=lambda: (
                bool(tracing.signals.take()) or session.roster.by_pid.keys().isdisjoint(pids)
            ),
            when_live=lambda: _show_stacks(session, pids, tracing),
        )


def _show_stacks(session: "Session", pids: tuple[int, ...], tracing: Tracing) -> None:
    """A job that has hung fires no probe, and this is all that there is to see of it."""
    from tracer.threadstacks import render, snapshot

    for pid in pids[:_MOST_SHOWN_PROCESSES]:
        if followed := session.roster.by_pid.get(pid):
            stacks = snapshot(
                followed.process,
                followed.view.libraries,
                followed.view.interpreter,
                native_lines=False,
            )
            tracing.console.show(f"\nProcess {pid} now:\n{render(stacks, brief=True)}\n")
