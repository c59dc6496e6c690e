"""`--from` and `--to`."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from tracer.model.moments import Moment

Command = TypeVar("Command", bound=Callable[..., Any])


def _parse(_: click.Context, __: click.Parameter, text: str | None) -> Moment | None:
    try:
        return None if text is None else Moment.of(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


_FROM = click.option(
    "--from",
    "from_",
    metavar="TIME",
    callback=_parse,
    help="Since the start (1.5, 200ms, 2m), before the end (-10s), or an ISO date and time.",
)
_TO = click.option("--to", metavar="TIME", callback=_parse, help="Likewise.")


def range_options(command: Command) -> Command:
    """Give a command the parameters `from_` and `to`."""
    return _FROM(_TO(command))
