"""Keeps a tracee's rank up to date, for its rows to come and for those written before."""

import time

from tracer.session.native_code import NativeCode
from tracer.session.rank_finder import RankFinder
from tracer.store.manifest import ProcessInfo
from tracer.target.process import Process
from tracer.target.rank import Membership, Ranking


class TraceeRank:
    """Until a process's group answers, its rank is provisional, and a later one replaces it in all
    rows so far. If a group then gives way to one with another rank, the earlier rows keep theirs.
    """

    def __init__(self, process: Process, info: ProcessInfo, view: NativeCode) -> None:
        self._finder = RankFinder(process)
        self._info = info
        self._view = view
        self._is_settled = False
        self._membership = Membership(info.rank, info.world_size)
        self._has_looked = False

    @property
    def ranking(self) -> Ranking:
        return self._finder.ranking

    def update(self, parent: "TraceeRank | None", clock_offset_ns: int, looks: bool = True) -> None:
        """Unless it `looks`, the process is taken for a helper of its parent."""
        view, info = self._view, self._info
        if view.probed_group:
            self._finder.learn(view.probed_group)
            view.probed_group = None
        ranking = self._finder.look(view.libraries, view.interpreter) if looks else self.ranking
        is_helper = parent is not None and (not looks or ranking.is_helper_of(parent.ranking))
        found = parent._membership if parent and is_helper else ranking.membership
        if found.rank is None and self._has_looked:
            found = self._membership  # its parent has gone, or it has cleared its variables
        if found.rank != self._membership.rank and self._has_looked and not self._is_settled:
            info.early_rank, info.early_until_ns = found.rank, time.monotonic_ns() + clock_offset_ns
        self._is_settled |= ranking.group is not None and not is_helper
        self._membership, self._has_looked = found, True
        info.rank, info.world_size = found
        view.rank = found.rank
