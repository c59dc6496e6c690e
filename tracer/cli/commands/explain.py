"""`tracer explain`"""

from pathlib import Path

import click

from tracer.analysis.common.places import WantedLine
from tracer.cli.options.own import own_option
from tracer.cli.options.pids import TakesPids, pid_option
from tracer.cli.options.time_range import range_options
from tracer.cli.options.values import DURATION
from tracer.cli.reading import each_once, print_json, reading
from tracer.model.moments import Moment
from tracer.render.explanation import render_explanation
from tracer.render.layout import output_width, show

_BRANCHES = 20


def parse_line(_context: click.Context, _argument: click.Parameter, text: str) -> WantedLine:
    try:
        return WantedLine.parse(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def parse_optional_line(
    context: click.Context, option: click.Parameter, text: str | None
) -> WantedLine | None:
    return None if text is None else parse_line(context, option, text)


@click.command("explain", cls=TakesPids)
@click.argument(
    "recordings",
    metavar="[REC]...",
    nargs=-1,
    type=click.Path(path_type=Path, readable=False),
    callback=each_once,
)
@click.argument("wanted", metavar="FILE:LINE", callback=parse_line)
@range_options
@own_option
@pid_option("Watch this process until it runs the line.")
@click.option(
    "--timeout",
    default="30s",
    type=DURATION,
    help="With --pid, how long to wait for the line.  [default: 30s]",
)
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    help=f"Branches under each node; 0 for all.  [default: {_BRANCHES}; all with --json]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with times in nanoseconds.")
def command(
    recordings: list[Path],
    wanted: WantedLine,
    from_: Moment | None,
    to: Moment | None,
    own: tuple[str, ...],
    pids: tuple[int, ...],
    timeout: float,
    limit: int | None,
    as_json: bool,
) -> None:
    """Show what a line runs, down to the native kernel, and how to stop there.

    FILE may be the end of a path.
    """
    if bool(recordings) == bool(pids):
        raise click.UsageError("Give either a recording or --pid.")
    if pids and (from_ or to):
        raise click.UsageError("--from and --to go with a recording, not with --pid.")
    branches = _BRANCHES if limit is None and not as_json else limit or None
    if not pids:
        with reading(recordings, from_, to, own=own) as view:
            explanation = view.explain(wanted, limit=branches)
    else:
        from tracer.analysis.calltree.explain import explain_line
        from tracer.cli.live.explain import record_line  # only this needs the capture side

        with (
            record_line(pids, wanted, timeout) as (path, between),
            reading([path], own=own) as view,
        ):
            explanation = view.analyze(
                lambda reader: explain_line(reader, wanted, branches, between)
            )
        explanation.summary.recordings = []
    if as_json:
        print_json(explanation)
    else:
        show(render_explanation(explanation, pids, output_width()))
