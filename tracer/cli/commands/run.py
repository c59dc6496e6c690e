"""`tracer run`"""

import sys
from typing import Any

import click

from tracer.capture import host
from tracer.cli.live.launched import has_ended, wait_for
from tracer.cli.live.tracing import Tracing
from tracer.cli.options.tracing import settings_from, tracing_options
from tracer.model.errors import TracerError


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
            tracing.follow(session, is_over=lambda: has_ended(started, tracing.signals))
    except (TracerError, BrokenPipeError) as error:
        if child is None:
            raise
        tracing.console.say(f"error: {error} The command goes on untraced.")
    assert child is not None
    sys.stdout.flush()
    sys.exit(wait_for(child, tracing.signals))
