"""`tracer report`, and the summary that ends an attach."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from tracer.analysis.calltree.results import TreeReport
from tracer.analysis.common.places import WantedLine
from tracer.analysis.reports.by_name import (
    REPORTS,
    quick_devices,
    quick_errors,
    quick_lines,
    quick_operators,
    quick_syncs,
)
from tracer.analysis.reports.results import Report
from tracer.cli.commands.explain import parse_optional_line
from tracer.cli.options.own import own_option
from tracer.cli.options.selection import select_option
from tracer.cli.options.time_range import range_options, steps_option
from tracer.cli.options.verbosity import Verbosity, verbosity_from, verbosity_options
from tracer.cli.reading import print_json, reading, recordings_argument
from tracer.model.moments import Moment
from tracer.model.selection import Selection
from tracer.model.text import printable
from tracer.render.calls import explain_estimates
from tracer.render.devices import render_usage
from tracer.render.errors import render_errors
from tracer.render.functions import render_opened
from tracer.render.head import render_head
from tracer.render.kernels import render_syncs
from tracer.render.layout import output_width, show
from tracer.render.lines import render_idle, render_imports, render_lines
from tracer.render.operators import render_operators
from tracer.render.reports import render, render_tree

_TABLE_ROWS = 20
_TREE_BRANCHES = 50
_SUMMARY_ROWS = 8
_SUMMARY_ERRORS = 3


@click.command("report")
@recordings_argument
@click.option("--by", type=click.Choice(list(REPORTS)), help="The table.  [default: line]")
@click.option(
    "--device-time", is_flag=True, help="Sort the table by time on the GPU, not on the host."
)
@click.option("--kernel", metavar="GLOB", help="Which lines launch these kernels?")
@click.option(
    "--at", callback=parse_optional_line, metavar="FILE:LINE", help="Which kernels does it launch?"
)
@range_options
@steps_option
@select_option
@own_option
@verbosity_options
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    help="Rows, or branches under each node; 0 for all.  "
    f"[default: {_TABLE_ROWS} rows, {_TREE_BRANCHES} branches; all with --json]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with times in nanoseconds.")
def command(
    recordings: list[Path],
    by: str | None,
    device_time: bool,
    kernel: str | None,
    at: WantedLine | None,
    from_: Moment | None,
    to: Moment | None,
    steps: range | None,
    selection: Selection,
    own: tuple[str, ...],
    limit: int | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Show where the time went: by line, step, function, operator and more, or as a tree."""
    verbosity = verbosity_from(given)
    is_tree = given["verbosity"] is not None
    if is_narrowed := kernel is not None or at is not None:
        if by not in (None, "kernel"):
            raise click.UsageError("--kernel and --at go with --by kernel.")
        by = "kernel"
    if device_time:
        by = by or "line"
    if by and is_tree:
        raise click.UsageError("Give either --by, for a table, or -v, for the call tree.")
    if by is None and replace(verbosity, ranks=None) != Verbosity():
        is_tree = True  # only the tree has Python stacks
    usual = _TREE_BRANCHES if is_tree else _TABLE_ROWS
    most = usual if limit is None and not as_json else limit or None

    report: Report | TreeReport
    with reading(recordings, from_, to, verbosity.ranks, own=own, steps=steps) as whole:
        view = whole.select(selection)
        if is_tree:
            report = view.tree(verbosity, limit=most)
        elif is_narrowed:
            report = view.kernels(kernel, at, limit=most)
        else:
            report = view.report(by or "line", limit=most, device_time=device_time)
    if as_json:
        print_json(report)
    elif isinstance(report, TreeReport):
        show(render_tree(report, output_width()))
    else:
        show(render(report, output_width(), is_whole=is_narrowed or most is None))


def print_summary(path: Path) -> None:
    """Print the busiest lines and operators, without a query of all spans if there are many."""
    with reading([path], memory_mb=80, threads=2) as view:
        lines, operators, syncs, errors = view.analyze(
            lambda r: (
                quick_lines(r, _SUMMARY_ROWS),
                quick_operators(r, _SUMMARY_ROWS),
                quick_syncs(r, _SUMMARY_ERRORS),
                quick_errors(r, _SUMMARY_ERRORS),
            ),
        )
        devices = view.analyze(quick_devices)
    width = output_width()
    argument = printable(shlex.quote(str(path)))
    show(
        [
            *render_head(lines.summary, width),
            "",
            *render_usage(devices[:_SUMMARY_ROWS], width),
            *[""] * bool(devices),
            *render_lines(lines, width),
            *render_opened(lines.opened, width),
            *render_imports(lines, width),
            *render_idle(lines, width),
            "",
            *render_operators(operators, width),
            *explain_estimates([*lines.rows, *operators.rows], width),
            *[""] * bool(syncs),
            *render_syncs(syncs, width),
            *render_errors(errors, width),
            "",
            f"More:     tracer report {argument} --by {'|'.join(REPORTS)}",
            f"Tree:     tracer report {argument} -v 2",
            f"A line:   tracer explain {argument} FILE:LINE",
            f"Findings: tracer diagnose {argument}",
            f"Timeline: tracer serve {argument}",
        ]
    )
