"""`--from`, `--to` and `--steps`."""

import re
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


def _parse_steps(_: click.Context, __: click.Parameter, text: str | None) -> range | None:
    if text is None:
        return None
    match = re.fullmatch(r"#?([0-9]{1,15})(?: *(?:-|–|\.\.) *#?([0-9]{1,15}))?", text.strip())
    if not match or int(match[2] or match[1]) < int(match[1]):
        raise click.BadParameter(f"{text!r} is not a step such as 12, or a range such as 10-20.")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


steps_option = click.option(
    "--steps", metavar="A[-B]", callback=_parse_steps, help="Only these steps, by their index."
)
