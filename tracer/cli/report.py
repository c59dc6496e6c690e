"""`tracer report`, and the summary that ends an attach."""

import json
import shlex
from pathlib import Path

import click

from tracer.analysis.reports import REPORTS, quick_lines, quick_operators
from tracer.analysis.results import Report
from tracer.cli.layout import output_width, show
from tracer.cli.reading import recordings_argument, warn
from tracer.cli.report_text import (
    explain_estimates,
    render,
    render_head,
    render_idle,
    render_lines,
    render_operators,
)
from tracer.store.database import Database
from tracer.store.reader import Reader, read
from tracer.text import printable

_TABLE_ROWS = 20
_SUMMARY_ROWS = 8


@click.command("report")
@recordings_argument
@click.option("--by", type=click.Choice(list(REPORTS)), default="line", show_default=True)
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    help=f"Rows to show; 0 for all.  [default: {_TABLE_ROWS}; all with --json]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with times in nanoseconds.")
def command(recordings: list[Path], by: str, limit: int | None, as_json: bool) -> None:
    """Show where the time went, by source line, operator or thread."""
    rows = _TABLE_ROWS if limit is None and not as_json else limit or None

    def query(reader: Reader) -> Report:
        reader.leave_out_damaged()
        return REPORTS[by](reader, rows)

    with Database() as database:
        report = read(recordings, database, query)
    warn(report.summary.warnings)
    if as_json:
        click.echo(json.dumps(report, default=vars, indent=2))
    else:
        show(render(report, output_width()))


def print_summary(path: Path) -> None:
    """Takes well under a second, however many spans there are."""
    with Database(memory_mb=80, threads=2) as database:
        lines, operators = read(
            [path],
            database,
            lambda r: (quick_lines(r, _SUMMARY_ROWS), quick_operators(r, _SUMMARY_ROWS)),
        )
    warn(lines.summary.warnings)
    width = output_width()
    argument = printable(shlex.quote(str(path)))
    show(
        [
            *render_head(lines.summary, width),
            "",
            *render_lines(lines, width),
            *render_idle(lines, width),
            "",
            *render_operators(operators, width),
            *explain_estimates([*lines.rows, *operators.rows], width),
            "",
            f"More:     tracer report {argument} --by {'|'.join(REPORTS)}",
            f"Timeline: tracer serve {argument}",
        ]
    )
