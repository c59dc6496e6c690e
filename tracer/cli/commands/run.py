"""`tracer run`: starts a command and records it."""

from typing import Any

import click

from tracer.cli.live.recording import Recording
from tracer.cli.live.runner import Runner
from tracer.cli.options.tracing import recording_options
from tracer.model.options import TraceOptions


@click.command("run", context_settings={"allow_interspersed_args": False})
@recording_options(TraceOptions(budget_percent=None))
@click.option(
    "--device",
    "times_device",
    is_flag=True,
    help="Time kernels and copies on the GPU. This loads a library into the job, and CUPTI's "
    "cost is outside the budget.",
)
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
def command(words: tuple[str, ...], **given: Any) -> None:
    """Trace a new process from its first operator, and exit with its status.

    Under sudo, the command runs as the calling user, with their environment.
    """
    runner = Runner(words=words, outlasts_signals=True)
    runner.prepare()
    with runner.exiting_as_command(failure_status=0):
        Recording(runner, given).make()
