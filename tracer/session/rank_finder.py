"""Finds a process's rank: from its process group, or else from its current environment."""

import logging
import time
from contextlib import closing

from tracer.model.log import ignoring
from tracer.probes._process_groups import DefaultGroup, may_have_group
from tracer.target.cpython.interpreter import Interpreter, UnsupportedPython, find_interpreter
from tracer.target.cpython.values import ValueReader
from tracer.target.environment import Environment
from tracer.target.libraries import Libraries
from tracer.target.process import Process, Unreadable
from tracer.target.rank import VARIABLES, Membership, Ranking, membership_of

_log = logging.getLogger(__name__)

# A search that fails has read all of `sys.modules`. So it waits this share of the time for which
# it has been failing.
_RETRY_SHARE = 0.125


class RankFinder:
    """Follows the ranking of one process, at a few system calls a look.

    What a group has said stands until another says something else: a job destroys its group before
    it ends, and is still that rank.
    """

    def __init__(self, process: Process) -> None:
        self._process = process
        self._command = process.command()
        self._environment = Environment(process, VARIABLES)
        self._variables: dict[str, str] | None = None
        self._group: DefaultGroup | None = None
        self._failing_since_s: float | None = None
        self._retry_s = 0.0
        self.ranking = Ranking()

    def look(self, libraries: Libraries, python: Interpreter | None) -> Ranking:
        if (variables := self._environment.read(libraries)) != self._variables:
            self._variables = variables
            found = membership_of(self._command, variables)
            self.ranking = self.ranking._replace(environment=found)
        if self._group is None and python and may_have_group(libraries):
            self._group = DefaultGroup(self._process, ValueReader(self._process, python))
        if self._group and time.monotonic() >= self._retry_s:
            self._ask(self._group)
        return self.ranking

    def learn(self, group: Membership) -> None:
        self.ranking = self.ranking._replace(group=group)

    def _ask(self, group: DefaultGroup) -> None:
        try:
            if found := group.read():
                self.learn(found)
            self._failing_since_s = None
        except Unreadable:
            now_s = time.monotonic()
            if self._failing_since_s is None:
                self._failing_since_s = now_s
                _log.debug("no process group in %d yet", self._process.pid, exc_info=True)
            self._retry_s = now_s + _RETRY_SHARE * (now_s - self._failing_since_s)


def ranking_of(process: Process) -> Ranking:
    """Take one look at a process that is not traced."""
    with closing(Libraries(process)) as libraries:
        libraries.refresh()
        python = None
        with ignoring(_log, UnsupportedPython):
            python = find_interpreter(process, libraries) if may_have_group(libraries) else None
        return RankFinder(process).look(libraries, python)
