"""What the commands that read recordings share."""

from collections.abc import Iterable
from pathlib import Path

import click

from tracer.text import printable


def each_once(_: click.Context, __: click.Parameter, paths: tuple[Path, ...]) -> list[Path]:
    return list({path.resolve(): path for path in paths}.values())


recordings_argument = click.argument(
    "recordings",
    metavar="REC...",
    nargs=-1,
    required=True,
    type=click.Path(path_type=Path, readable=False),
    callback=each_once,
)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"warning: {printable(warning)}", err=True)
