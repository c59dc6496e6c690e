"""The check of every option that is a length of time."""

import click


def parse_seconds(
    _context: click.Context, _option: click.Parameter, value: float | None
) -> float | None:
    if value is not None and not 0 < value < 1e9:
        raise click.BadParameter("give a number of seconds above 0.")
    return value
