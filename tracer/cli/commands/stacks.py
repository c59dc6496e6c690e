"""`tracer stacks`: shows where every thread is now."""

import json
import logging
from contextlib import ExitStack, closing

import click

from tracer.cli.console import Console
from tracer.cli.options.pids import TakesPids, open_processes, pid_option
from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.model.text import printable
from tracer.render.process_groups import by_place, render_processes
from tracer.render.thread_stacks import as_json
from tracer.session.rank_finder import RankFinder, ranking_of
from tracer.target.cpython.interpreter import UnsupportedPython, find_interpreter
from tracer.target.libraries import Libraries
from tracer.target.process import Process
from tracer.target.rank import ranks_below
from tracer.target.stacks import ProcessStacks, snapshot

_log = logging.getLogger(__name__)


@click.command(cls=TakesPids)
@pid_option("The process to look at, or a job's launcher.", required=True)
@click.option(
    "--all-frames",
    is_flag=True,
    help="Also show the interpreter's call machinery, thread start-up and template arguments.",
)
@click.option("--no-children", is_flag=True, help="Of a launcher, do not show the ranks.")
@click.option("--json", "wants_json", is_flag=True, help="Print JSON, which has every frame.")
def command(pids: tuple[int, ...], all_frames: bool, no_children: bool, wants_json: bool) -> None:
    """Show where every thread is now, Python and native frames merged.

    Innermost frames come first, and Python's are marked ▸. The process is never paused. A launcher
    such as torchrun stands for its ranks, and those at the same place are shown together.
    """
    notes: dict[int, list[str]] = {}
    taken: dict[int, ProcessStacks] = {}
    launchers: dict[int, list[int]] = {}
    with ExitStack() as resources:
        for process in list(map(resources.enter_context, open_processes(pids, Console().say))):
            taken[process.pid] = stacks = _take(process, notes)
            if no_children:
                continue
            if ranks := ranks_below(process, ranking_of) or _spawned(process, stacks):
                launchers[process.pid] = ranks
    for pid in (pid for ranks in launchers.values() for pid in ranks if pid not in taken):
        try:
            with Process(pid) as process:
                taken[pid] = _take(process, notes)
        except TracerError as error:
            click.echo(printable(f"process {pid}: {error.cause}"), err=True)
    if wants_json:
        groups = {p.pid: at for at, group in enumerate(by_place(taken.values())) for p in group}
        documents = [
            {
                **vars(each),
                "group": groups[pid],
                "notes": notes[pid],
                "threads": [as_json(stack) for stack in each.threads],
            }
            for pid, each in taken.items()
        ]
        click.echo(json.dumps(documents, indent=2))
        return
    # A launcher may be a rank itself.
    only_launchers = [pid for pid, ranks in launchers.items() if pid not in ranks]
    shown = [each for pid, each in taken.items() if pid not in only_launchers]
    click.echo(render_processes(shown, plumbing=all_frames))
    for pid in only_launchers:
        click.echo(f"\nThe launcher:\n{render_processes([taken[pid]], plumbing=all_frames)}")


def _take(process: Process, notes: dict[int, list[str]]) -> ProcessStacks:
    words = process.masked_command()
    with closing(Libraries(process)) as libraries:
        libraries.refresh()
        own = [f"No frames from {path}: {why}" for path, why in libraries.unreadable.items()]
        try:
            interpreter = find_interpreter(process, libraries)
        except UnsupportedPython as error:
            interpreter = None
            own.append(str(error))
        threads = snapshot(process, libraries, interpreter)
        rank = RankFinder(process).look(libraries, interpreter).membership.rank
    if not threads:
        raise TracerError(f"Process {process.pid} exited before its stacks were read.")
    for note in own:
        click.echo(printable(f"process {process.pid}: {note}"), err=True)
    notes[process.pid] = own
    python = interpreter.version_text if interpreter else None
    return ProcessStacks(process.pid, words, python, rank, threads)


def _spawned(process: Process, stacks: ProcessStacks) -> list[int]:
    """mp.spawn sets no variable, so until there is a group only the parent's stack tells its
    children from workers."""
    own = (f for f in stacks.python_frames if (f.file or "").endswith("multiprocessing/spawn.py"))
    if not (innermost := next(own, None)) or not (innermost.function or "").endswith("join"):
        return []
    children = []
    for pid in process.children():
        with ignoring(_log, TracerError), Process(pid) as child:
            if "resource_tracker" not in " ".join(child.command()):
                children.append(pid)
    return children
