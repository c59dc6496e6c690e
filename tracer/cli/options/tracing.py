"""The options that `attach` and `run` share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from tracer.api.server.launch import parse_listen
from tracer.cli.options.seconds import parse_seconds
from tracer.cli.options.verbosity import verbosity_from, verbosity_options
from tracer.session.settings import Settings, budget_from, probe_from, size_from
from tracer.spec import Options, UserProbe

Command = TypeVar("Command", bound=Callable[..., Any])
Parsed = TypeVar("Parsed")


def _parsed(parse: Callable[[str], Parsed], text: str) -> Parsed:
    try:
        return parse(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def parse_budget(_context: click.Context, _option: click.Parameter, text: str) -> float | None:
    return _parsed(budget_from, text)


def _size(_context: click.Context, _option: click.Parameter, text: str) -> int:
    return _parsed(size_from, text)


def parse_probes(
    _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
) -> tuple[UserProbe, ...]:
    return tuple(_parsed(probe_from, text) for text in texts)


def _listen(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text not in (None, "off"):
        _parsed(parse_listen, str(text))
    return text


def target_options(default_budget: str) -> Callable[[Command], Command]:
    """Those that say what is traced, and how."""
    options = [
        click.option(
            "--budget",
            default=default_budget,
            show_default=True,
            callback=parse_budget,
            metavar="PERCENT|off",
            help="Most slowdown allowed. `off` traces every call.",
        ),
        click.option(
            "--detail",
            type=click.Choice(["ops", "all"]),
            default="ops",
            show_default=True,
            help="`ops` leaves out view, allocation and metadata operators.",
        ),
        click.option(
            "--probe",
            multiple=True,
            callback=parse_probes,
            metavar="LIB:GLOB",
            help="Also trace these functions of a mapped library. Repeatable.",
        ),
        click.option(
            "--python-calls",
            is_flag=True,
            help="Python function spans, where the interpreter has USDT markers for them.",
        ),
        click.option("--no-children", is_flag=True, help="Do not follow child processes."),
        click.option(
            "--no-source-files",
            is_flag=True,
            help="Keep only the lines that were seen to run, not their whole files.",
        ),
    ]
    return _all_of(options)


def tracing_options(default_budget: str) -> Callable[[Command], Command]:
    options: list[Callable[[Command], Command]] = [
        click.option(
            "-o",
            "--output",
            type=click.Path(path_type=Path),
            metavar="DIR",
            help="The recording. Default: a new dated folder. Never overwrites.",
        ),
        click.option(
            "--duration",
            type=float,
            callback=parse_seconds,
            metavar="SECONDS",
            help="Stop by itself.",
        ),
        target_options(default_budget),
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
            callback=_size,
            metavar="SIZE",
            help="Beyond this, the oldest segments are removed.",
        ),
        click.option(
            "--listen",
            callback=_listen,
            metavar="HOST:PORT|off",
            help="Where to serve the timeline and /metrics.  [default: 127.0.0.1:9747]",
        ),
    ]
    return _all_of(options)


def _all_of(options: Sequence[Callable[[Command], Command]]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def options_from(given: dict[str, Any], *, hold_at_load: bool = False) -> Options:
    return Options(given["detail"], given["probe"], given["python_calls"], hold_at_load)


def settings_from(given: dict[str, Any], *, hold_at_load: bool) -> Settings:
    return Settings(
        options=options_from(given, hold_at_load=hold_at_load),
        output=given["output"],
        duration_s=given["duration"],
        budget_percent=given["budget"],
        follow_children=not given["no_children"],
        max_disk_bytes=given["max_disk"],
        follow=verbosity_from(given) if given["follow"] else None,
        source_files=not given["no_source_files"],
    )
