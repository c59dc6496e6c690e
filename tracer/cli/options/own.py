"""`--own`, for the commands that read recordings."""

import click

from tracer.cli.options.values import Parsed
from tracer.model.code import PACKAGE

own_option = click.option(
    "--own",
    type=Parsed(PACKAGE),
    multiple=True,
    help="Count this installed package as your own code. Repeatable.",
)
