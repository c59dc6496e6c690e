"""What samples add to the running totals: the busiest lines, and whether threads move."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tracer.analysis.frameworks.waits import AT_WORK, Wait, wait_of
from tracer.correlate.columns import filled
from tracer.correlate.recent import Recent
from tracer.correlate.views import Views
from tracer.store.activity import OTHER, LineTotal, RankTotal
from tracer.store.busiest import Busiest
from tracer.store.frames import Frame
from tracer.store.manifest import Manifest

MAX_RANKS = 64
MAX_LINES = 20
MAX_TEXT = 200
_ROUND_NS = 10**9
_MOVING_NS = _ROUND_NS // 10  # a loop that polls is seldom caught outside its wait
_REMEMBERED = 40_000


def shorten(text: str) -> str:
    """Both ends stay, since a path is told by its end and a symbol by its start."""
    half = MAX_TEXT // 2
    return text if len(text) <= MAX_TEXT else f"{text[: half - 1]}…{text[-half:]}"


class Ranks:
    """Finds or makes the running total of each process's rank."""

    def __init__(self, into: list[RankTotal], views: Views) -> None:
        self._list = into
        self._views = views
        self._by_label: dict[str, RankTotal] = {}

    def of(self, pid: int) -> RankTotal:
        view = self._views(pid)
        label = "" if view is None or view.rank is None else str(view.rank)
        if label and label not in self._by_label and len(self._by_label) >= MAX_RANKS:
            label = OTHER
        if label not in self._by_label:
            self._by_label[label] = RankTotal(label)
            self._list.append(self._by_label[label])
        return self._by_label[label]


class BusiestLines:
    """Keeps a total for each of the busiest lines.

    Time counts under a line while that is listed and under OTHER while it is not, so no total
    ever hands time to another.
    """

    def __init__(self, into: list[LineTotal]) -> None:
        self._list = into
        self._other = LineTotal(OTHER)
        self._totals: dict[str, LineTotal] = {}
        self._busiest: Busiest[str] = Busiest(MAX_LINES)

    def add_round(self, times_ns: Mapping[tuple[str, str], int], elapsed_ns: int) -> None:
        """By place and state."""
        weights: Counter[str] = Counter()
        for (place, _), time_ns in times_ns.items():
            weights[place] += time_ns
        del weights[OTHER]
        self._busiest.update(weights, elapsed_ns)
        listed = {
            place: self._totals.setdefault(place, LineTotal(place))
            for place in sorted(self._busiest.chosen)
        }
        for (place, state), time_ns in times_ns.items():
            states_ns = listed.get(place, self._other).states_ns
            states_ns[state] = states_ns.get(state, 0) + time_ns
        self._list[:] = [*listed.values(), self._other]


class SampledTotals:
    """Adds samples to the totals of lines and ranks, in rounds of one second."""

    def __init__(self, manifest: Manifest, ranks: Ranks) -> None:
        self._manifest = manifest
        self._ranks = ranks
        self._lines = BusiestLines(manifest.activity.lines)
        self._frames: Recent[int, Frame] = Recent(_REMEMBERED)
        self._waits: Recent[int, Wait] = Recent(_REMEMBERED)  # by stack, were it to block
        self._stack_places: Recent[int, str] = Recent(_REMEMBERED)  # empty if unreadable
        self._round: Counter[tuple[int, int, int, str]] = Counter()  # by pid, tid, stack, state
        self._round_from_ns: int | None = None
        self._homes: dict[int, int] = {}  # the stack that each thread had most, last round

    def define(
        self, frames: Sequence[Mapping[str, Any]], stacks: Sequence[Mapping[str, Any]]
    ) -> None:
        for row in frames:
            fields = (row[name] for name in ("file", "line", "function", "user", "source"))
            self._frames.put(row["frame_id"], Frame(*fields))
        for stack in stacks:
            place = OTHER if stack["site_id"] else ""
            if site := self._frames.get(stack["site_id"]):
                place = shorten(site.file if site.line is None else f"{site.file}:{site.line}")
            self._stack_places.put(stack["stack_id"], place)
            if wait := wait_of(list(filter(None, map(self._frames.get, stack["frame_ids"])))):
                self._waits.put(stack["stack_id"], wait)
        for table in (self._frames, self._waits, self._stack_places):
            if table.is_full:
                table.turn()

    def place_of(self, stack_id: int) -> str | None:
        """The user's line on a recent stack."""
        return self._stack_places.get(stack_id) or None

    def add(self, samples: Mapping[str, Any]) -> None:
        """Columns of the `samples` table."""
        stack_ids = filled(samples["stack_id"])
        states = samples["state"].dictionary.to_pylist()
        keys = [samples["pid"], samples["tid"], stack_ids, samples["state"].indices.to_numpy()]
        rows = np.column_stack([*keys, samples["weight_ns"]])[stack_ids != 0]
        rows, counts = np.unique(rows, axis=0, return_counts=True)
        for row, count in zip(rows.tolist(), counts.tolist(), strict=True):
            pid, tid, stack_id, state, weight_ns = row
            self._round[pid, tid, stack_id, states[state]] += count * weight_ns
        if self._round_from_ns is None:
            self._round_from_ns = int(samples["time_ns"].min())
        now = int(samples["time_ns"].max())
        if now - self._round_from_ns >= _ROUND_NS:
            self._end_round(self._round_from_ns, now)
            self._round_from_ns = now
            self._round.clear()

    def _end_round(self, from_ns: int, until_ns: int) -> None:
        leaders = self._leaders()
        threads: defaultdict[tuple[int, int], Counter[int]] = defaultdict(Counter)
        times_ns: Counter[tuple[str, str]] = Counter()
        for (pid, tid, stack_id, state), time_ns in self._round.items():
            place = self._stack_places.get(stack_id)
            if place != "":
                threads[pid, tid][stack_id] += time_ns
            # Where the stack does not tell, only the wait of a main thread holds the job up.
            wait = self._waits.get(stack_id)
            is_cost = wait in AT_WORK or (tid in leaders and wait is not Wait.WORK)
            if state == "queue":  # it waits for the kernels of other lines
                times_ns[OTHER, state] += time_ns
            elif state != "blocked" or is_cost:
                times_ns[place or OTHER, state] += time_ns
        self._lines.add_round(times_ns, until_ns - from_ns)

        homes = {}
        for (pid, tid), stacks in threads.items():
            home = homes[tid] = stacks.most_common(1)[0][0]
            rank = self._ranks.of(pid)
            rank.watched_ns = max(rank.watched_ns or 0, until_ns)
            if stacks.total() - stacks[self._homes.get(tid, home)] >= _MOVING_NS:
                rank.progress_ns = rank.watched_ns
            elif rank.progress_ns is None:
                rank.progress_ns = from_ns
            if tid in leaders:
                rank.place = self._stack_places.get(home)
        self._homes = homes

    def _leaders(self) -> set[int]:
        """The Python processes that are neither a launcher of ranks nor another's worker."""
        pythons = [info for info in self._manifest.processes if info.python and not info.exited]
        pythons = [info for info in pythons if info.rank is not None] or pythons
        known = {(info.pid, info.rank) for info in pythons}
        return {info.pid for info in pythons if (info.parent, info.rank) not in known}
