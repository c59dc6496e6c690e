"""The options that `report` and `--follow` share."""

from collections.abc import Mapping
from typing import Any

import click

from tracer.cli.options.values import RANKS, Command
from tracer.model.verbosity import OPERATORS, STAGES, SYMBOLS, Verbosity

__all__ = ["Verbosity", "verbosity_from", "verbosity_options"]

_OPTIONS = (
    click.option(
        "-v",
        "--verbosity",
        type=click.IntRange(STAGES, SYMBOLS),
        metavar="0..3",
        help="The call tree: 0 has stages and errors, 1 adds modules, 2 operators, "
        "3 shapes, dispatch keys and symbols.",
    ),
    click.option(
        "--max-py-stack-depth",
        type=click.IntRange(min=0),
        default=Verbosity.max_py_stack_depth,
        metavar="N",
        help=f"Python frames to show for a place.  [default: {Verbosity.max_py_stack_depth}]",
    ),
    click.option(
        "--only-user-py-stack/--no-only-user-py-stack",
        default=True,
        help="Leave out the frames of installed packages.  [default: on]",
    ),
    click.option("--op-repr-with-py-stack", is_flag=True, help="Show places beside operators too."),
    click.option(
        "--ranks",
        default="-1",
        type=RANKS,
        help="Only these ranks.  [default: -1, all]",
    ),
)


def verbosity_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def verbosity_from(given: Mapping[str, Any]) -> Verbosity:
    return Verbosity(
        level=OPERATORS if given["verbosity"] is None else given["verbosity"],
        max_py_stack_depth=given["max_py_stack_depth"],
        only_user_py_stack=given["only_user_py_stack"],
        op_repr_with_py_stack=given["op_repr_with_py_stack"],
        ranks=given["ranks"],
    )
