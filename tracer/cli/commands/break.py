"""`tracer break`"""

from typing import Any

import click

from tracer.cli.commands.explain import parse_optional_line
from tracer.cli.live.target import Target, target_or_command_options
from tracer.cli.options.tracing import parse_probes
from tracer.spec import Options


@click.command("break", context_settings={"allow_interspersed_args": False})
@target_or_command_options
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
@click.option(
    "--probe",
    multiple=True,
    callback=parse_probes,
    metavar="LIB:GLOB",
    help="Stop at these native functions, or let --op choose among them. Repeatable.",
)
@click.option("--count", type=click.IntRange(min=1), metavar="N", help="Detach after N stops.")
@click.option("--gdb", is_flag=True, help="Open gdb at the first stop.")
@click.option("--vscode", is_flag=True, help="Print an attach configuration there, and wait.")
def command(pid: int | None, words: tuple[str, ...], **given: Any) -> None:
    """Stop a process in the native code below a Python line, and hand over to a debugger.

    The whole process stands still meanwhile. It goes on if the tracer dies.
    """
    if not (given["at"] or given["op"] or given["probe"] or given["error"]):
        raise click.UsageError("Say where to stop, with --at, --op, --probe or --error.")
    if sum(bool(given[name]) for name in ("count", "gdb", "vscode")) > 1:
        raise click.UsageError("Give only one of --count, --gdb and --vscode.")
    target = Target(pid, words)
    from tracer.breakpoints.debuggers import find_gdb
    from tracer.breakpoints.selection import Breakpoints
    from tracer.cli.live import break_dialogue
    from tracer.session.temporary import open_temporary_session

    if given["gdb"]:
        find_gdb()
    breakpoints = Breakpoints(given["op"], given["at"], bool(given["probe"]), given["error"])
    options = Options(
        "all", given["probe"], hold_at_load=target.process is None, choose=breakpoints.choose
    )
    break_dialogue.warn(target, breakpoints)
    children = not given["no_children"]
    with (
        target.awaited(),
        open_temporary_session(options, None, children, target.tell) as temporary,
    ):
        target.start(temporary.session)
        dialogue = break_dialogue.Dialogue(target, temporary, breakpoints)
        if given["gdb"]:
            dialogue.open_gdb()
        elif given["vscode"]:
            dialogue.await_vscode()
        else:
            dialogue.step(given["count"])
