"""`tracer explain`"""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracer.analysis.common.places import WantedLine
from tracer.cli.options.pids import TakesPids, pid_option
from tracer.cli.options.values import DURATION
from tracer.cli.reading import each_once, warn
from tracer.render.explanation import render_explanation
from tracer.render.layout import output_width, show

if TYPE_CHECKING:
    from tracer.analysis.common.results import Explanation

_BRANCHES = 20


def parse_line(_context: click.Context, _argument: click.Parameter, text: str) -> WantedLine:
    if not (match := re.fullmatch(r"(.+):([1-9][0-9]{0,8})", text, re.DOTALL)):
        raise click.BadParameter(f"{text!r} is not a place such as train.py:31.")
    return WantedLine(match[1], int(match[2]))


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
    branches = _BRANCHES if limit is None and not as_json else limit or None
    if not pids:
        explanation = _explain(recordings, wanted, branches, None)
    else:
        from tracer.cli.live.explain import record_line  # only this needs the capture side

        with record_line(pids, wanted, timeout) as (path, between):
            explanation = _explain([path], wanted, branches, between)
        explanation.summary.recordings = []
    warn(explanation.summary.warnings)
    if as_json:
        click.echo(json.dumps(explanation, default=vars, indent=2))
    else:
        show(render_explanation(explanation, pids, output_width()))


def _explain(
    paths: list[Path], wanted: WantedLine, limit: int | None, between: tuple[int, int] | None
) -> "Explanation":
    from tracer.analysis.calltree.explain import explain_line
    from tracer.store.database import Database
    from tracer.store.reader import Reader, read

    def query(reader: Reader) -> "Explanation":
        reader.leave_out_damaged()
        return explain_line(reader, wanted, limit, between)

    with Database() as database:
        return read(paths, database, query)
