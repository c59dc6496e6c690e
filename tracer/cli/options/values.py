"""click's types for the values that people type."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from tracer.model import options, parsing, syntax

Command = TypeVar("Command", bound=Callable[..., Any])


class Parsed(click.ParamType):  # type: ignore[type-arg]  # not generic in older click
    """The type of an option that has a `Syntax`. Its default is given as text too."""

    def __init__(self, written: syntax.Syntax[Any]) -> None:
        self.name = written.metavar
        self._parse = written.parse

    def get_metavar(self, *_: object, **__: object) -> str:
        return self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


BUDGET = Parsed(syntax.BUDGET)
DURATION = Parsed(syntax.DURATION)
DURATION_OR_ZERO = Parsed(
    syntax.Syntax(lambda text: parsing.parse_nanoseconds(text) / 1e9, syntax.DURATION.metavar)
)
SIZE = Parsed(syntax.SIZE)
PROBE = Parsed(options.PROBE)
RANKS = Parsed(syntax.Syntax(parsing.parse_ranks, "N,N-M"))

duration_option = click.option(
    "--duration", type=DURATION, help="Stop by itself after this long: 30s, 2m, 1h30m."
)


def all_of(decorators: Sequence[Callable[[Command], Command]]) -> Callable[[Command], Command]:
    """One decorator that adds several options, in this order."""

    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate
