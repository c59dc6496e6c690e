"""Where the processes stand as `attach` begins. A job that has hung fires no probe, and this is all
that there is to see of it."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Protocol

from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.render.process_groups import render_processes
from tracer.render.thread_stacks import render
from tracer.session.native_code import NativeCode
from tracer.target.cpython.interpreter import UnsupportedPython, find_interpreter
from tracer.target.libraries import Libraries
from tracer.target.process import Process
from tracer.target.rank import Ranking, ranks_below
from tracer.target.stacks import ProcessStacks, snapshot

_log = logging.getLogger(__name__)

_MAX_NAMED, _MAX_RANKS = 4, 16


class Known(Protocol):
    """What whoever traces the processes has found out already."""

    def ranking_of(self, process: Process) -> Ranking: ...

    def code_of(self, pid: int) -> NativeCode | None: ...


def stacks_now(pids: Sequence[int], known: Known, *, with_ranks: bool) -> list[str]:
    """Printable blocks. `with_ranks`, a launcher stands for its ranks. What has exited, or is
    beyond our rights, is left out."""
    blocks = []
    for pid in pids[:_MAX_NAMED]:
        with ignoring(_log, TracerError), Process(pid) as process:
            below = ranks_below(process, known.ranking_of)[:_MAX_RANKS] if with_ranks else []
            if ranks := [stacks for rank in below if (stacks := _stacks_of(rank, known))]:
                blocks.append(f"\nThe ranks of {pid} now:\n{render_processes(ranks, brief=True)}\n")
            elif own := _stacks_of(pid, known):
                blocks.append(f"\nProcess {pid} now:\n{render(own.threads, brief=True)}\n")
    return blocks


def _stacks_of(pid: int, known: Known) -> ProcessStacks | None:
    with ignoring(_log, TracerError), Process(pid) as process, ExitStack() as cleanup:
        if (code := known.code_of(pid)) is None:
            code = cleanup.enter_context(closing(NativeCode(Libraries(process))))
            code.libraries.refresh()
            with ignoring(_log, UnsupportedPython):
                code.interpreter = find_interpreter(process, code.libraries)
        threads = snapshot(process, code.libraries, code.interpreter, native_lines=False)
        version = code.interpreter.version_text if code.interpreter else None
        rank = known.ranking_of(process).membership.rank
        return ProcessStacks(pid, process.masked_command(), version, rank, threads)
    return None
