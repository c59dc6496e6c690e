"""`tracer reach`: counts the calls of native functions."""

import dataclasses
import json
from typing import TYPE_CHECKING, Any

import click

from tracer.cli.live.runner import Runner
from tracer.cli.options.pids import TakesPids, pids_or_command, require_one_target
from tracer.cli.options.tracing import trace_option, trace_options_from
from tracer.cli.options.values import duration_option
from tracer.render.layout import output_width, plural, show
from tracer.render.reach import render_answer

if TYPE_CHECKING:
    from tracer.reach.answer import Answer
    from tracer.reach.search import Search


@click.command("reach", cls=TakesPids)
@click.argument("glob")
@pids_or_command
@trace_option("children")
@click.option("--lib", multiple=True, metavar="GLOB", help="Search only these files. Repeatable.")
@duration_option
@trace_option(
    "budget_percent",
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
def command(glob: str, pids: tuple[int, ...], words: tuple[str, ...], **given: Any) -> None:
    """Tell which native functions run, how often, and from which lines.

    GLOB matches plain, mangled or demangled names, such as 'at::native::*gemm*'. With a slash or
    a source file's ending it names source files instead, which needs debug information.
    """
    if not glob:
        raise click.BadParameter("give a name or a pattern.", param_hint="GLOB")
    require_one_target(pids, words)
    runner = Runner(pids, words)
    runner.prepare()
    from tracer.reach.search import Search

    search = Search(glob, given["lib"])
    for process in runner.processes:
        search.check_size(process)
    with runner.exiting_as_command():
        answer = _count(runner, search, given)
        if given["as_json"]:
            click.echo(json.dumps(dataclasses.asdict(answer), indent=2))
        else:
            show(render_answer(answer, given["limit"] or None, output_width()))


def _count(runner: Runner, search: "Search", given: dict[str, Any]) -> "Answer":
    from tracer.reach.answer import answer_of
    from tracer.reach.blind_spots import BlindSpots
    from tracer.session.temporary import open_temporary_session

    options = trace_options_from(given)
    with open_temporary_session(
        options, search.choose, runner.console.tell, hold_at_load=runner.launches
    ) as temporary:
        session = temporary.session
        session.listeners.append(search.registered.take)
        runner.start(session, keep_stdout=given["as_json"])
        blind_spots = BlindSpots(session)
        if runner.await_probes():
            runner.announce(session, _plan(search, options.budget_percent))
            for _ in runner.turns(given["duration"]):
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
