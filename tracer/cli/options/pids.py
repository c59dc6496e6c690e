"""`--pid`, which takes whatever `pgrep` and `pidof` print."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Sequence

import click

from tracer.cli.options.values import Command, Parsed
from tracer.model.syntax import PIDS
from tracer.target.process import NoSuchProcess, Process

_FLAGS = ("--pid", "-p")


def pid_option(text: str, *, required: bool = False) -> Callable[[Command], Command]:
    """Add `--pid`, whose value is `pids`. The command's class should be `TakesPids`."""
    return click.option(
        *_FLAGS,
        "pids",
        type=Parsed(PIDS),
        multiple=True,
        required=required,
        callback=_each_once,
        help=f'{text} Repeatable, or a list: 12,13 or "$(pgrep -f train.py)".',
    )


def pids_or_command(command: Command) -> Command:
    """Add `--pid` and `-- COMMAND`, whose value is `words`. See `require_one_target`."""
    command = click.argument("words", metavar="[-- COMMAND...]", nargs=-1)(command)
    return pid_option("The process, in place of a command.")(command)


def require_one_target(pids: Sequence[int], words: Sequence[str]) -> None:
    if bool(pids) == bool(words):
        raise click.UsageError("Give either --pid P or -- COMMAND.")


def open_processes(pids: Sequence[int], say: Callable[[str], None]) -> list[Process]:
    """Open those that are there; at least one must be. `pgrep` also lists short-lived processes,
    such as the shell that runs it."""
    processes, missing = [], []
    for pid in pids:
        try:
            processes.append(Process(pid))
        except NoSuchProcess as error:
            missing.append(error)
    if missing and not processes:
        raise missing[0]
    for each in missing:
        say(f"note: {each.cause} It is left out.")
    return processes


def present_pids(pids: Sequence[int], say: Callable[[str], None]) -> list[int]:
    """As `open_processes`, for a daemon to judge: it may read what we may not."""
    present = [pid for pid in pids if os.path.exists(f"/proc/{pid}")]
    for pid in pids if present else ():
        if pid not in present:
            say(f"note: There is no process {pid}. It is left out.")
    return present or list(pids)


def _each_once(
    _context: click.Context, _option: click.Parameter, lists: Iterable[tuple[int, ...]]
) -> tuple[int, ...]:
    return tuple(dict.fromkeys(itertools.chain.from_iterable(lists)))


class TakesPids(click.Command):
    """A command that also reads `--pid 12 13`, as the shell leaves an unquoted `$(pgrep …)`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = (each for each in self.params if isinstance(each, click.Option))
        with_values = {flag for each in options if not each.is_flag for flag in each.opts}
        words, joined = deque(args), []
        while words and words[0] != "--":
            if not (words[0].startswith("-") or ctx.allow_interspersed_args):
                break  # a command begins here, and its arguments are its own
            joined.append(word := words.popleft())
            if word in with_values and words:
                joined.append(words.popleft())
            is_pid = word.partition("=")[0] in _FLAGS
            while is_pid and words and words[0].replace(",", "").isdecimal():
                joined[-1] += f" {words.popleft()}"
        return super().parse_args(ctx, [*joined, *words])
