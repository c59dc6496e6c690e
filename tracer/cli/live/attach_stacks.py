"""Where the processes stand as `attach` begins. A job that has hung fires no probe, and this is all
that there is to see of it."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing

from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.render.process_groups import render_processes
from tracer.render.thread_stacks import render
from tracer.session.rank_finder import RankFinder
from tracer.target.cpython.interpreter import UnsupportedPython, find_interpreter
from tracer.target.libraries import Libraries
from tracer.target.process import Process
from tracer.target.rank import Ranking, ranks_below
from tracer.target.stacks import ProcessStacks, snapshot

_log = logging.getLogger(__name__)

_MAX_NAMED, _MAX_RANKS = 4, 16


def stacks_now(pids: Sequence[int], ranking_of: Callable[[Process], Ranking] | None) -> list[str]:
    """Printable blocks. With `ranking_of`, a launcher stands for its ranks. What has exited, or is
    beyond our rights, is left out."""
    blocks = []
    for pid in pids[:_MAX_NAMED]:
        with ignoring(_log, TracerError), Process(pid) as process:
            below = ranks_below(process, ranking_of)[:_MAX_RANKS] if ranking_of else []
            if ranks := list(filter(None, map(_stacks_of, below))):
                blocks.append(f"\nThe ranks of {pid} now:\n{render_processes(ranks, brief=True)}\n")
            elif own := _stacks_of(pid):
                blocks.append(f"\nProcess {pid} now:\n{render(own.threads, brief=True)}\n")
    return blocks


def _stacks_of(pid: int) -> ProcessStacks | None:
    with (
        ignoring(_log, TracerError),
        Process(pid) as process,
        closing(Libraries(process)) as libraries,
    ):
        libraries.refresh()
        python = None
        with ignoring(_log, UnsupportedPython):
            python = find_interpreter(process, libraries)
        rank = RankFinder(process).look(libraries, python).membership.rank
        threads = snapshot(process, libraries, python, native_lines=False)
        version = python.version_text if python else None
        return ProcessStacks(pid, process.masked_command(), version, rank, threads)
    return None
