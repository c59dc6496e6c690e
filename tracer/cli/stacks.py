"""`tracer stacks`."""

import json
import shlex
from contextlib import ExitStack, closing

import click

from tracer.cpython.interpreter import UnsupportedPython, find_interpreter
from tracer.errors import TracerError
from tracer.target.libraries import Libraries
from tracer.target.process import Process
from tracer.text import printable
from tracer.threadstacks import as_json, render, snapshot

_MAX_COMMAND_LENGTH = 200


@click.command()
@click.option(
    "--pid",
    "pids",
    type=int,
    multiple=True,
    required=True,
    metavar="PID",
    help="The process to look at. Repeatable.",
)
@click.option(
    "--all-frames",
    is_flag=True,
    help="Also show the interpreter's call machinery, thread start-up and template arguments.",
)
@click.option("--json", "wants_json", is_flag=True, help="Print JSON, which has every frame.")
def command(pids: tuple[int, ...], all_frames: bool, wants_json: bool) -> None:
    """Show where every thread is now, Python and native frames merged.

    Innermost frames come first, and Python's are marked ▸. The process is never paused.
    """
    documents = []
    with ExitStack() as resources:
        processes = [resources.enter_context(Process(pid)) for pid in dict.fromkeys(pids)]
        for process in processes:
            words = process.command()
            libraries = resources.enter_context(closing(Libraries(process)))
            libraries.refresh()
            notes = [f"No frames from {path}: {why}" for path, why in libraries.unreadable.items()]
            try:
                interpreter = find_interpreter(process, libraries)
            except UnsupportedPython as error:
                interpreter = None
                notes.append(str(error))
            python = interpreter.version_text if interpreter else None
            stacks = snapshot(process, libraries, interpreter)
            if not stacks:
                raise TracerError(f"Process {process.pid} exited before its stacks were read.")
            for note in notes:
                click.echo(printable(f"process {process.pid}: {note}"), err=True)
            if wants_json:
                about = {"pid": process.pid, "command": words, "python": python, "notes": notes}
                documents.append({**about, "threads": [as_json(stack) for stack in stacks]})
                continue
            if process is not processes[0]:
                click.echo()
            click.echo(f"{_heading(process.pid, words, python)}\n")
            click.echo(render(stacks, plumbing=all_frames))
    if wants_json:
        click.echo(json.dumps(documents, indent=2))


def _heading(pid: int, words: list[str], python: str | None) -> str:
    line = shlex.join(words)
    if len(line) > _MAX_COMMAND_LENGTH:
        line = line[:_MAX_COMMAND_LENGTH] + "…"
    return printable(f"Process {pid}{f' (Python {python})' if python else ''}: {line}")
