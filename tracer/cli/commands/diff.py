"""`tracer diff`."""

import functools
from pathlib import Path

import click

from tracer.cli.options.own import own_option
from tracer.cli.reading import exactly_one, print_json, reading

_RECORDING = click.Path(path_type=Path, readable=False)


@click.command("diff")
@click.argument("before", type=_RECORDING, callback=exactly_one)
@click.argument("after", type=_RECORDING, callback=exactly_one)
@click.option(
    "--threshold",
    type=click.IntRange(1, 10_000),
    default=20,
    show_default=True,
    metavar="PERCENT",
    help="The least change to report.",
)
@click.option(
    "--whole",
    is_flag=True,
    help="Compare totals, set-up included, for two runs that did the same work.",
)
@own_option
@click.option("--all", "show_all", is_flag=True, help="Also list what shows no clear change.")
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    help="Rows of each table; 0 for all.  [default: 20; all with --json]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with times in nanoseconds.")
def command(
    before: Path,
    after: Path,
    threshold: int,
    whole: bool,
    own: tuple[str, ...],
    show_all: bool,
    limit: int | None,
    as_json: bool,
) -> None:
    """Show what got slower or faster from one recording to another, by line and operator."""
    from tracer.analysis.diff.compare import compare, prepare
    from tracer.analysis.diff.device import compare_devices, read_device_profile
    from tracer.render.diff import render_diff
    from tracer.render.layout import output_width, show

    profile = functools.partial(prepare, whole=whole)
    with reading([before], own=own) as first, reading([after], own=own) as second:
        old, new = first.analyze(profile), second.analyze(profile)
        was, now = first.analyze(read_device_profile), second.analyze(read_device_profile)
    diff = compare(old, new, threshold / 100, whole)
    if was and now:
        diff.device = compare_devices(was, now, threshold / 100, whole)
        kernels = [row for row in diff.device.kernels if show_all or row.verdict != "unclear"]
        diff.device.kernels = kernels[: limit or None] if as_json else kernels
    elif was or now:
        diff.notes.append("Only one recording has device time, so that is not compared.")
    if not show_all:
        diff.lines = [row for row in diff.lines if row.verdict != "unclear"]
        diff.operators = [row for row in diff.operators if row.verdict != "unclear"]
    if as_json:
        diff.lines, diff.operators = diff.lines[: limit or None], diff.operators[: limit or None]
        print_json(diff)
    else:
        show(render_diff(diff, 20 if limit is None else limit or None, output_width()))
