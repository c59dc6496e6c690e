"""The flags of the trace options, and the others that `attach` and `run` share."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from tracer.api.server.launch import listen_or_off
from tracer.cli.options.values import SIZE, Command, Parsed, all_of, duration_option
from tracer.cli.options.verbosity import verbosity_options
from tracer.model.options import DeclaredOption, TraceOptions, declared_options
from tracer.model.syntax import Syntax


def trace_options(defaults: TraceOptions) -> Callable[[Command], Command]:
    """Add a flag for each field of `TraceOptions`. `trace_options_from` collects their values."""
    return all_of([_flag(each, getattr(defaults, each.name)) for each in declared_options()])


def trace_options_from(given: Mapping[str, Any]) -> TraceOptions:
    """The options that a command has no flag for keep their defaults."""
    names = (each.name for each in declared_options())
    return TraceOptions(**{name: given[name] for name in names if name in given})


def trace_option(name: str, **changes: Any) -> Callable[[Command], Command]:
    """Add the flag of one field, for a command that does not take them all."""
    (declared,) = (each for each in declared_options() if each.name == name)
    return _flag(declared, declared.default, **changes)


def _flag(declared: DeclaredOption, default: Any, **changes: Any) -> Callable[[Command], Command]:
    word, text = declared.key.replace("_", "-"), declared.description
    flag = declared.flag or (f"--no-{word}" if default is True else f"--{word}")
    how: dict[str, Any]
    if "/" in flag:
        how = {"default": default}
    elif isinstance(default, bool):
        how = {"is_flag": True, "callback": lambda _context, _option, given: given != default}
        text = f"Do not {text[0].lower()}{text[1:]}" if default else text
    else:
        how = {
            "type": Parsed(declared.syntax) if declared.syntax else click.Choice(declared.choices),
            "multiple": declared.is_repeatable,
        }
        if declared.is_repeatable:
            text += " Repeatable."
        elif default is not None or declared.default is not None:
            spelled = declared.spell(default)
            shown = f"{spelled:g}" if isinstance(spelled, float) else str(spelled)
            how |= {"default": shown, "show_default": True}
    return click.option(flag, declared.name, **{**how, "help": text, **changes})


def recording_options(defaults: TraceOptions) -> Callable[[Command], Command]:
    """Add the flags of a command that makes a recording."""
    options: list[Callable[[Command], Command]] = [
        click.option(
            "-o",
            "--output",
            type=click.Path(path_type=Path),
            metavar="DIR",
            help="The recording. Default: a new dated folder. Never overwrites.",
        ),
        duration_option,
        trace_options(defaults),
        click.option(
            "--follow",
            is_flag=True,
            help="Print each Python statement with its native calls as they happen.",
        ),
        verbosity_options,
        click.option(
            "--max-disk",
            default="1GB",
            show_default=True,
            type=SIZE,
            help="Beyond this, the oldest segments are removed.",
        ),
        click.option(
            "--listen",
            type=Parsed(Syntax(listen_or_off, "HOST:PORT|off")),
            help="Where to serve the timeline and /metrics.  [default: 127.0.0.1:9747]",
        ),
    ]
    return all_of(options)
