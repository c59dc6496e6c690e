"""Why a device stood idle: what the host was doing then, and at which line.

An idle stretch is the host's doing until the launch of the work that ended it.
Several things may hold on the host at one moment, so they are laid over each other, the more
telling on top, and each part of a stretch goes to the topmost.
"""

import functools
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracer.analysis.common.stage_table import marked_stacks
from tracer.analysis.device.results import CAUSES, DeviceRow, IdleRow
from tracer.analysis.device.usage import idle_stretches, of_device
from tracer.analysis.device.work import SITES, Work
from tracer.analysis.frameworks import lookup
from tracer.model.kinds import LINE_CALL_KINDS
from tracer.store.attrs import attribute
from tracer.store.frames import place

Array = NDArray[np.int64]

_CODES = {cause: code for code, cause in enumerate(CAUSES)}
_PYTHON = _CODES["python"]
_BY_STAGE = ("communication", "data", "compile")  # these are causes too, the least telling first
_GAPS_AT_ONCE = 100_000  # bounds memory


class _Layer(NamedTuple):
    """Stretches of the host's time, in the order of their starts."""

    starts: Array
    ends: Array
    values: Array  # such as a stack id

    def over(self, times: Array) -> tuple[NDArray[np.bool_], Array]:
        """Which of the times it covers, and its value at each of those."""
        if not len(self.starts):
            return np.zeros(len(times), bool), self.values
        reach = np.maximum.accumulate(self.ends)
        furthest = np.maximum.accumulate(np.where(self.ends == reach, np.arange(len(reach)), 0))
        latest = np.searchsorted(self.starts, times, "right") - 1
        is_covered = (latest >= 0) & (reach[latest] > times)
        return is_covered, self.values[furthest[latest[is_covered]]]


class Idleness:
    """Explains the idle time of the devices of some work."""

    def __init__(self, work: Work) -> None:
        self._work, self._reader = work, work.reader
        self.stretches = idle_stretches(work)

    def explain(self, device: DeviceRow) -> list[IdleRow]:
        """The largest first. It also fills in `device.idle_causes_ns`."""
        own = f"recording = {device.recording:d} AND pid = {device.pid:d}"
        gaps = f"(FROM {self.stretches} WHERE {of_device(device)})"
        ((queued_ns, unknown_ns),) = self._reader.rows(
            f"""SELECT sum(until_ns - since_ns - late_ns),
                       sum(until_ns - since_ns) FILTER (launch_ns IS NULL) FROM {gaps}"""
        )
        times: Counter[tuple[str, Any, str | None]] = Counter()
        sites = self._sites
        for cause, stack_id, inside, ns in self._host_time(own, f"(FROM {gaps} WHERE late_ns > 0)"):
            site = sites.get((device.recording, stack_id))
            times[cause, site, None if site else inside] += ns
        times["queued", None, None], times["unknown", None, None] = queued_ns or 0, unknown_ns or 0
        rows = [
            IdleRow(cause, ns, place(*site[:2]), *site)
            if site
            else IdleRow(cause, ns, inside=inside)
            for (cause, site, inside), ns in times.most_common()
            if ns
        ]
        by_cause: Counter[str] = Counter()
        for row in rows:
            by_cause[row.cause] += row.idle_ns
        device.idle_causes_ns = dict(by_cause.most_common())
        return rows

    def _host_time(self, own: str, late: str) -> Iterator[tuple[str, int, str | None, int]]:
        """Yield a cause, a stack id, the name of a span, and the idle time that has all three."""
        gaps = self._layer(
            f"""SELECT since_ns, since_ns + late_ns, stack_id FROM {late}
                LEFT JOIN {self._work.launches} USING (recording, tid, launch_ns)"""
        )
        if not len(gaps.starts):
            return
        threads = f"{own} AND tid IN (SELECT tid FROM {late})"
        layers = list(self._layers(own, threads, gaps))
        names, named = self._names(threads)
        others = [layer for _, layer in layers] + named
        other_edges = np.unique(np.concatenate([edge for layer in others for edge in layer[:2]]))
        for first in range(0, len(gaps.starts), _GAPS_AT_ONCE):
            some = _Layer(*(column[first : first + _GAPS_AT_ONCE] for column in gaps))
            inside = slice(*np.searchsorted(other_edges, [some.starts[0], some.ends.max()]))
            edges = np.unique(np.concatenate([some.starts, some.ends, other_edges[inside]]))
            is_idle = some.over(edges[:-1])[0]
            times, lengths = edges[:-1][is_idle], np.diff(edges)[is_idle]
            yield from _sum_up(times, lengths, [(_PYTHON, some), *layers], named, names)

    def _layers(self, own: str, threads: str, gaps: _Layer) -> Iterator[tuple[int, _Layer]]:
        # Autograd's thread launches too, but the line is that of the thread which waits for it.
        sampled = f"""
            SELECT time_ns - weight_ns, time_ns, stack_id
            FROM samples LEFT JOIN {self._stages} USING (recording, stack_id)
            WHERE {own} AND stack_id NOT NULL AND tid = (
                SELECT mode(tid) FROM samples WHERE {threads} AND stack_id NOT NULL)"""
        spans = "SELECT start_ns, end_ns, coalesce(stack_id, link_stack_id) FROM spans WHERE"
        yield _PYTHON, self._layer(sampled)
        syncs = f"""{spans} {threads} AND (kind = 'sync' OR kind = 'memcpy'
                    AND {attribute("direction")} = 'device_to_host')"""
        yield _CODES["sync"], _after_syncs(self._layer(syncs), gaps)
        for stage in _BY_STAGE:
            yield _CODES[stage], self._layer(f"{sampled} AND stage = '{stage}'")
            names = [start for start, its in lookup.SPAN_STAGES.items() if its == stage]
            tests = [f"starts_with(name, '{start}')" for start in names]
            tests += {
                "communication": ["kind = 'collective'"],
                "compile": ["kind = 'compile'"],
            }.get(stage, [])
            yield _CODES[stage], self._layer(f"{spans} {threads} AND ({' OR '.join(tests)})")
        yield _CODES["gc"], self._layer(f"{spans} {own} AND kind = 'gc'")

    def _names(self, threads: str) -> tuple[list[str | None], list[_Layer]]:
        """Where no line is known: layers of the ranges by depth, and of the calls in them."""
        if self._sites:
            return [None], []
        spans = self._work.scratch.table(
            f"""SELECT start_ns, end_ns, name, dense_rank() OVER (ORDER BY name) AS number,
                       if(kind = 'range', least(depth, 15), 16) AS level
                FROM spans WHERE {threads} AND name NOT NULL
                     AND (kind = 'range' OR kind IN {LINE_CALL_KINDS} AND first_on_stack)"""
        )
        names = [
            name for (name,) in self._reader.rows(f"SELECT DISTINCT name FROM {spans} ORDER BY 1")
        ]
        layers = [
            self._layer(f"SELECT start_ns, end_ns, number FROM {spans} WHERE level = {level:d}")
            for (level,) in self._reader.rows(
                f"SELECT DISTINCT level FROM {spans} WHERE level NOT NULL ORDER BY 1"
            )
        ]
        self._work.scratch.drop(spans)
        return [None, *names], layers

    def _layer(self, select: str) -> _Layer:
        table = self._reader.table(
            f"""SELECT a, b, coalesce(c, 0)::BIGINT FROM ({select}) AS rows (a, b, c)
                WHERE b >= a ORDER BY a"""
        )
        return _Layer(*(column.to_numpy() for column in table.columns))

    @functools.cached_property
    def _stages(self) -> str:
        return marked_stacks(self._work.scratch)

    @functools.cached_property
    def _sites(self) -> dict[tuple[int, int], tuple[str, int | None, str | None]]:
        return {
            (recording, stack_id): (file, line, source and source.strip())
            for recording, stack_id, file, line, source in self._reader.rows(
                f"FROM {SITES} WHERE file NOT NULL"
            )
        }


def _sum_up(
    times: Array,
    lengths: Array,
    layers: list[tuple[int, _Layer]],
    named: list[_Layer],
    names: list[str | None],
) -> Iterator[tuple[str, int, str | None, int]]:
    """Sum stretches of idle time by what the last layer to cover each says of it."""
    causes, stacks, inside = np.zeros((3, len(times)), np.int64)
    for code, layer in layers:
        is_covered, found = layer.over(times)
        causes[is_covered], stacks[is_covered] = code, found
    for layer in named:
        is_covered, found = layer.over(times)
        inside[is_covered] = found
    stack_ids, picks = np.unique(stacks, return_inverse=True)
    keys, picks = np.unique(
        (picks * len(names) + inside) * len(CAUSES) + causes, return_inverse=True
    )
    for key, ns in zip(keys.tolist(), np.bincount(picks, lengths).tolist(), strict=True):
        rest, code = divmod(key, len(CAUSES))
        stack, name = divmod(rest, len(names))
        yield tuple(CAUSES)[code], int(stack_ids[stack]), names[name], round(ns)


def _after_syncs(syncs: _Layer, gaps: _Layer) -> _Layer:
    """The idle time that follows each sync, up to as long as the host had waited in it.

    Without the sync, the host would have been just that much further ahead.
    """
    if not len(syncs.starts):
        return syncs
    ended_idle, gap = _Layer(gaps.starts, gaps.ends, np.arange(len(gaps.starts))).over(syncs.ends)
    since = gaps.starts[gap]
    waited = np.maximum(since - syncs.starts[ended_idle], 0)
    until = np.minimum(syncs.ends[ended_idle] + waited, gaps.ends[gap])
    since = np.maximum(since, syncs.starts[ended_idle])
    order = np.argsort(since, kind="stable")
    return _Layer(since[order], until[order], syncs.values[ended_idle][order])
