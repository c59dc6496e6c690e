"""Finds which intervals of a thread lie inside which, with no Python call for each."""

from collections.abc import Iterator

import numpy as np

from tracer.correlate.columns import Array
from tracer.model.errors import TracerError

MAX_DEPTH = 10_000


class TooDeep(TracerError):
    """No real program nests its calls so."""

    def __init__(self) -> None:
        super().__init__(f"The trace nests its events more than {MAX_DEPTH:,} deep.")


class Nesting:
    """Rows with a `thread`, `start` and `end`, sorted so that each follows those around it.

    `parents` has the position of the innermost row around each, or -1. Of two that overlap only in
    part, neither is around the other.
    """

    def __init__(self, rows: Array, tie_break: Array | None = None) -> None:
        """Of rows with equal times, the lower `tie_break` is the outer, and else the earlier."""
        keys = [-rows["end"], rows["start"], rows["thread"]]
        self.rows: Array = rows[np.lexsort(keys if tie_break is None else [tie_break, *keys])]
        threads, ends = self.rows["thread"], self.rows["end"]
        parents = np.arange(-1, len(rows) - 1, dtype=np.int32)
        parents[1:][threads[1:] != threads[:-1]] = -1
        unsure = np.flatnonzero(parents >= 0)
        for _ in range(MAX_DEPTH):
            unsure = unsure[(parents[unsure] >= 0) & (ends[parents[unsure]] < ends[unsure])]
            if not len(unsure):
                break
            parents[unsure] = parents[parents[unsure]]
        self.parents: Array = parents
        # Doubling, so that a chain takes as many passes as its depth has bits.
        self.depths: Array = (parents >= 0).astype(np.int32)
        above = parents.copy()
        while len(rising := np.flatnonzero(above >= 0)):
            self.depths[rising] += self.depths[above[rising]]
            above[rising] = above[above[rising]]
        if len(unsure) or self.depths.max(initial=0) >= MAX_DEPTH:
            raise TooDeep

    def levels(self) -> Iterator[Array]:
        """Yield the positions of the rows of each depth, from the outermost."""
        order = np.argsort(self.depths, kind="stable")
        yield from np.split(order, np.cumsum(np.bincount(self.depths))[:-1])

    def around(self, threads: Array, times: Array) -> Array:
        """The position of the innermost row that has begun and not ended at each time, or -1."""
        found = np.full(len(times), -1, np.int32)
        own_threads = np.ascontiguousarray(self.rows["thread"])
        order = np.argsort(threads, kind="stable")
        for asked in np.split(order, np.flatnonzero(np.diff(threads[order])) + 1):
            if len(asked):
                thread = threads[asked[0]]
                first, until = np.searchsorted(own_threads, [thread, thread + 1])
                begun = np.searchsorted(self.rows["start"][first:until], times[asked], "right")
                found[asked] = np.where(begun > 0, first + begun - 1, -1)
        unsure = np.flatnonzero(found >= 0)
        while len(unsure := unsure[self.rows["end"][found[unsure]] <= times[unsure]]):
            found[unsure] = self.parents[found[unsure]]
            unsure = unsure[found[unsure] >= 0]
        return found


def at(values: Array, positions: Array, missing: int = 0) -> Array:
    """`values[positions]`, with `missing` where a position is -1."""
    picked: Array = np.append(values, values.dtype.type(missing))[positions]
    return picked
