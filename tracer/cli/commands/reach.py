"""`tracer reach`"""

import dataclasses
import json
import time
from typing import TYPE_CHECKING, Any

import click

from tracer.cli.live.target import Target, target_or_command_options
from tracer.cli.options.seconds import parse_seconds
from tracer.cli.options.tracing import parse_budget
from tracer.render.layout import output_width, plural, show
from tracer.render.reach import render_answer
from tracer.spec import Options

if TYPE_CHECKING:
    from tracer.reach.answer import Answer
    from tracer.reach.search import Search


@click.command("reach")
@click.argument("glob")
@target_or_command_options
@click.option("--lib", multiple=True, metavar="GLOB", help="Search only these files. Repeatable.")
@click.option(
    "--duration", type=float, callback=parse_seconds, metavar="SECONDS", help="Stop by itself."
)
@click.option(
    "--budget",
    default="2",
    show_default=True,
    callback=parse_budget,
    metavar="PERCENT|off",
    help="Most slowdown allowed: functions that get too hot are dropped. `off` counts every call.",
)
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    default=20,
    show_default=True,
    metavar="N",
    help="Functions in each list; 0 for all. JSON has all.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(glob: str, pid: int | None, words: tuple[str, ...], **given: Any) -> None:
    """Tell which native functions run, how often, and from which lines.

    GLOB matches plain, mangled or demangled names, such as 'at::native::*gemm*'. With a slash or
    a source file's ending it names source files instead, which needs debug information.
    """
    if not glob:
        raise click.BadParameter("give a name or a pattern.", param_hint="GLOB")
    target = Target(pid, words)
    from tracer.reach.search import Search

    search = Search(glob, given["lib"])
    if target.process:
        search.check_size(target.process)
    with target.awaited():
        answer = _count(target, search, given)
        if given["as_json"]:
            click.echo(json.dumps(dataclasses.asdict(answer), indent=2))
        else:
            show(render_answer(answer, given["limit"] or None, output_width()))


def _count(target: Target, search: "Search", given: dict[str, Any]) -> "Answer":
    from tracer.reach.answer import answer_of
    from tracer.reach.blind_spots import BlindSpots
    from tracer.session.temporary import open_temporary_session

    options = Options(hold_at_load=target.process is None, choose=search.choose)
    with open_temporary_session(
        options, given["budget"], not given["no_children"], target.tell
    ) as temporary:
        session = temporary.session
        session.listeners.append(search.registered.take)
        target.start(session, keep_stdout=given["as_json"])
        blind_spots = BlindSpots(session)
        if target.await_probes(session):
            target.announce(session, _plan(search, given["budget"]))
            duration_s = given["duration"]
            until_ns = duration_s and time.monotonic_ns() + int(duration_s * 1e9)
            while not target.is_over(session) and not (until_ns and time.monotonic_ns() > until_ns):
                session.turn(target.signals.fd, until_ns)
                blind_spots.look()
        # What was loaded since the last look is searched too, though too late to count in it.
        for tracee in session.tracees:
            tracee.scan(thoroughly=True)
    return answer_of(search, temporary, blind_spots.describe())


def _plan(search: "Search", budget: float | None) -> str:
    probed = sum(match.obstacle is None for match in search.matches)
    return (
        f"{plural(probed, 'function')} so far for {search.glob}, "
        + ("every call" if budget is None else f"budget {budget:g}%")
        + "; the answer comes at the end (Ctrl-C)"
    )
