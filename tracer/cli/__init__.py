"""The `tracer` command. Subcommands load on demand, so each pays only for its own imports."""

import importlib
import logging
import os
import sys

import click

from tracer import __version__
from tracer.model.errors import TracerError
from tracer.model.log import enable_debug
from tracer.model.text import printable

_log = logging.getLogger(__name__)

_COMMANDS = (
    "attach",
    "run",
    "import",
    "report",
    "explain",
    "reach",
    "break",
    "stacks",
    "diagnose",
    "diff",
    "export",
    "serve",
    "daemon",
    "upload",
    "doctor",
)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"tracer.cli.commands.{cmd_name}")
        command: click.Command = module.command
        # Click would cut it at the line's end.
        command.short_help = command.get_short_help_str(limit=200)
        _add_debug_option(command)
        return command


def _on_debug(_context: click.Context, _option: click.Parameter, wanted: bool) -> None:
    if wanted:
        enable_debug()


def _add_debug_option(command: click.Command) -> None:
    """Give `--debug` to a command and to its subcommands."""
    if not any(parameter.name == "debug" for parameter in command.params):
        command.params.append(
            click.Option(
                ["--debug"],
                is_flag=True,
                is_eager=True,
                expose_value=False,
                callback=_on_debug,
                help="Log what happens to stderr, with tracebacks.",
            )
        )
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            _add_debug_option(subcommand)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tracer")
def group() -> None:
    """See the native operators behind each Python line of a running process."""


_add_debug_option(group)


def main() -> None:
    try:
        group(prog_name="tracer")
    except TracerError as error:
        _log.debug("failed with %s", error.code, exc_info=True)
        print(f"error: {printable(error.cause)}", file=sys.stderr)
        if error.next_step:
            print(f"  {printable(error.next_step)}", file=sys.stderr)
        sys.exit(1)
    except BrokenPipeError:
        # The reader left, as `head` does. Keep the flush at exit quiet.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
