"""`tracer break`: stops a process at a native call."""

from typing import Any

import click

from tracer.cli.commands.explain import parse_optional_line
from tracer.cli.live.runner import Runner
from tracer.cli.options.pids import TakesPids, pids_or_command, require_one_target
from tracer.cli.options.tracing import trace_option
from tracer.model.options import TraceOptions


@click.command("break", cls=TakesPids, context_settings={"allow_interspersed_args": False})
@pids_or_command
@trace_option("children")
@click.option(
    "--at",
    callback=parse_optional_line,
    metavar="FILE:LINE",
    help="Only calls from this line, at any depth.",
)
@click.option(
    "--op",
    multiple=True,
    metavar="NAME",
    help="An operator, packed function, pass or kernel: aten::mm, mm or a glob. Repeatable.",
)
@click.option("--error", is_flag=True, help="Stop where a native error is thrown.")
@trace_option(
    "probes", help="Stop at these native functions, or let --op choose among them. Repeatable."
)
@click.option("--count", type=click.IntRange(min=1), metavar="N", help="Detach after N stops.")
@click.option("--gdb", is_flag=True, help="Open gdb at the first stop.")
@click.option("--vscode", is_flag=True, help="Print an attach configuration there, and wait.")
def command(pids: tuple[int, ...], words: tuple[str, ...], **given: Any) -> None:
    """Stop a process in the native code below a Python line, and hand over to a debugger.

    The whole process stands still meanwhile. It goes on if the tracer dies.
    """
    if not (given["at"] or given["op"] or given["probes"] or given["error"]):
        raise click.UsageError("Say where to stop, with --at, --op, --probe or --error.")
    if sum(bool(given[name]) for name in ("count", "gdb", "vscode")) > 1:
        raise click.UsageError("Give only one of --count, --gdb and --vscode.")
    require_one_target(pids, words)
    runner = Runner(pids, words)
    runner.prepare()
    from tracer.breakpoints.debuggers import find_gdb
    from tracer.breakpoints.selection import Breakpoints
    from tracer.cli.live import break_dialogue
    from tracer.session.temporary import open_temporary_session

    if given["gdb"]:
        find_gdb()
    breakpoints = Breakpoints(given["op"], given["at"], bool(given["probes"]), given["error"])
    options = TraceOptions(
        detail="all", probes=given["probes"], budget_percent=None, children=given["children"]
    )
    break_dialogue.warn(runner, breakpoints)
    with (
        runner.exiting_as_command(),
        open_temporary_session(
            options, breakpoints.choose, runner.console.tell, hold_at_load=runner.launches
        ) as temporary,
    ):
        runner.start(temporary.session)
        dialogue = break_dialogue.Dialogue(runner, temporary, breakpoints)
        if given["gdb"]:
            dialogue.open_gdb()
        elif given["vscode"]:
            dialogue.await_vscode()
        else:
            dialogue.step(given["count"])
