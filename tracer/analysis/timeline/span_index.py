"""A recording's spans and samples at any resolution, without reading every row for every view.

Each row group is read once and reduced to bins at three levels. The coarsest is kept for good.
The others, and the rows themselves, are in caches of fixed size, and are read again if need be.
"""

import contextlib
import threading
from collections import Counter, OrderedDict
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracer.analysis.timeline.bins import (
    GAP,
    NO_BINS,
    TRACK_SHIFT,
    Array,
    Bins,
    coarser,
    joined,
    resolution_for,
    run_starts,
    union,
)
from tracer.analysis.timeline.nesting import Nesting
from tracer.analysis.timeline.row_groups import Extent, Names, RowGroup, extents
from tracer.analysis.timeline.span_filter import EVERYTHING, SpanFilter
from tracer.store import memory_limits
from tracer.store.reader import Reader
from tracer.store.segment_file import Identity, SegmentFile

_FINEST_BUCKETS = 1024  # in a row group
_LEVELS = (1, 4, 32)  # times the finest resolution
_POOLS_MB = (32, 72, 24, 8)  # for the rows, and for each level
_ENTRY_BYTES = 2048  # what an entry of a pool takes even when it has no bins
_MAX_AT_ONCE = 400_000  # bins that a query gathers before it merges them


@dataclass(eq=False)
class Part:
    """A row group. All but its extent is known only once it has been read."""

    group: int
    extent: Extent
    coarsest: Bins | None = None
    gaps: Bins = NO_BINS
    active: dict[int, tuple[Array, Array]] = field(default_factory=dict)  # stretches, by pid
    states_ns: Counter[tuple[int, int]] = field(default_factory=Counter)  # by track and label

    @cached_property
    def resolutions(self) -> list[int]:
        finest_ns = resolution_for(self.extent.end_ns - self.extent.first_end_ns, _FINEST_BUCKETS)
        return [finest_ns * factor for factor in _LEVELS]


class Located(NamedTuple):
    """A row group and the segment that holds it."""

    segment: SegmentFile
    part: Part


class _Pool:
    """Forgets what was used longest ago."""

    def __init__(self, megabytes: int) -> None:
        self._entries: OrderedDict[tuple[Part, SpanFilter], Bins] = OrderedDict()
        self._room = megabytes << 20

    def get(self, part: Part, wanted: SpanFilter) -> Bins | None:
        if (part, wanted) in self._entries:
            self._entries.move_to_end((part, wanted))
        return self._entries.get((part, wanted))

    def put(self, part: Part, wanted: SpanFilter, bins: Bins) -> None:
        if self.get(part, wanted) is None:
            self._entries[part, wanted] = bins
            self._room -= bins.nbytes + _ENTRY_BYTES
        while self._room < 0:
            self._room += self._entries.popitem(last=False)[1].nbytes + _ENTRY_BYTES


class BinCache:
    """Keeps the bins of all recordings within a limit on memory.

    Its lock guards their indexes too, for one row group at a time.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.empty()

    def empty(self) -> None:
        # One for each level, or a few close views would push out all that wide ones need.
        self.pools = [_Pool(int(megabytes * memory_limits.cache_share)) for megabytes in _POOLS_MB]


class SpanIndex:
    """What lasts between queries about one recording."""

    def __init__(self) -> None:
        self.names = Names()
        self.nesting = Nesting()
        self.parts: dict[Identity, list[Part]] = {}


class IndexedRecording:
    """One recording of one reader, through its index."""

    def __init__(self, reader: Reader, number: int, index: SpanIndex, cache: BinCache) -> None:
        self.reader = reader
        self.number = number
        self.names = index.names
        self.nesting = index.nesting
        self._cache = cache
        self.parts: dict[str, list[Located]] = {}
        with cache.lock:
            known, index.parts = index.parts, {}
            for table in ("spans", "samples"):
                self.parts[table] = []
                for segment in reader.segments[table]:
                    if segment.recording == number:
                        parts = index.parts[segment.identity] = known.get(segment.identity) or [
                            Part(*numbered) for numbered in enumerate(extents(segment))
                        ]
                        self.parts[table] += [Located(segment, part) for part in parts]

    def read_parts(self, table: str) -> list[Part]:
        return [part for _, part in self.parts[table] if part.coarsest is not None]

    def bins(
        self,
        table: str,
        start_ns: int,
        end_ns: int,
        resolution_ns: int,
        wanted: SpanFilter = EVERYTHING,
        only_read: bool = False,
    ) -> Bins:
        merged: list[Bins] = []
        waiting: list[Bins] = []
        size = 0
        for located in self.parts[table]:
            extent = located.part.extent
            is_in_view = extent.start_ns <= end_ns and extent.end_ns >= start_ns
            if is_in_view and not (only_read and located.part.coarsest is None):
                waiting.append(self._in_view(located, start_ns, end_ns, resolution_ns, wanted))
                if (size := size + waiting[-1].size) > _MAX_AT_ONCE:
                    merged.append(coarser(joined(waiting), resolution_ns))
                    waiting, size = [], 0
        return coarser(joined(merged + waiting), resolution_ns)

    def level(self, located: Located, level: int, wanted: SpanFilter = EVERYTHING) -> Bins:
        """Level 0 is the rows themselves, and -1 the coarsest."""
        segment, part = located
        if (meant := wanted.for_extent(part.extent.start_ns, part.extent.end_ns)) is None:
            return NO_BINS
        wanted = meant
        level %= len(_LEVELS) + 1
        if wanted == EVERYTHING and level == len(_LEVELS) and part.coarsest is not None:
            return part.coarsest
        with self._cache.lock:
            if (bins := self._cache.pools[level].get(part, wanted)) is not None:
                return bins
            is_new = wanted == EVERYTHING and part.coarsest is None
            levels = [self._read(located, wanted)]
            for resolution_ns in part.resolutions if level or is_new else ():
                levels.append(coarser(levels[-1], resolution_ns))
            for number, bins in enumerate(levels):
                if number >= level or (is_new and number):
                    self._cache.pools[number].put(part, wanted, bins)
            if is_new:
                self._summarize(part, segment.table, levels)
            return levels[level]

    def _in_view(
        self, located: Located, start_ns: int, end_ns: int, resolution_ns: int, wanted: SpanFilter
    ) -> Bins:
        level = sum(fine_ns <= resolution_ns for fine_ns in located.part.resolutions)
        if level < len(_LEVELS):
            # Often only a long span reaches into the view, and that is exact at every level.
            bins = self.level(located, -1, wanted).within(start_ns, end_ns)
            if bins.number.max(initial=1) == 1:
                return bins
        bins = self.level(located, level, wanted).within(start_ns, end_ns)
        return bins if level else coarser(bins, resolution_ns)

    def _read(self, located: Located, wanted: SpanFilter) -> Bins:
        with contextlib.closing(
            RowGroup(located.segment, located.part.group, self.names)
        ) as row_group:
            if located.segment.table == "samples":
                return row_group.samples(wanted)
            return row_group.spans(wanted)

    def _summarize(self, part: Part, table: str, levels: list[Bins]) -> None:
        rows, finest = levels[:2]
        if table == "samples":
            keys = (rows.lane >> TRACK_SHIFT).astype(np.int64) << 32 | rows.label
            distinct, picks = np.unique(keys, return_inverse=True)
            for key, ns in zip(distinct.tolist(), np.bincount(picks, rows.busy), strict=True):
                part.states_ns[divmod(key, 1 << 32)] = int(ns)
        else:
            part.gaps = rows.with_role(GAP)
            spans = finest.of_threads()
            pids = self.pids_of(spans)
            for pid in set(pids[run_starts(pids)].tolist()):
                own = pids == pid
                part.active[pid] = union(spans.start[own], spans.end[own], part.resolutions[0])
        part.coarsest = levels[-1]

    def pids_of(self, bins: Bins) -> Array:
        pids = np.array([pid for pid, _ in self.names.tracks.keys], np.int64)
        return pids.take(bins.lane >> TRACK_SHIFT)
