"""Spans, samples and gaps as columns that can be merged to any resolution.

A bin is one of them, or several of one lane that start in the same time bucket and are each
shorter than it. It keeps the identity of the longest. Bins merge into coarser ones.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# A lane is `track << 8 | role | depth`. Errors have no length, so they merge only with errors.
SPAN, ERROR, STREAM, GAP = 0, 64, 128, 192
ROLE, DEPTH, TRACK_SHIFT = 192, 63, 8
_POSITION_BITS = 26


class Bins(NamedTuple):
    """Columns with one entry for each bin."""

    lane: Array
    start: Array
    end: Array
    number: Array  # of spans merged
    busy: Array  # their summed time; for a gap, the events lost
    flags: Array
    longest: Array
    id: Array
    label: Array
    stack: Array  # 0 for none, like `link`
    link: Array

    @property
    def size(self) -> int:
        return len(self.lane)

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self)

    def pick(self, rows: Array) -> "Bins":
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Bins(*(column.take(rows) for column in self))

    def within(self, start_ns: int, end_ns: int) -> "Bins":
        overlaps = (self.start <= end_ns) & (self.end >= start_ns)
        return self if overlaps.all() else self.pick(overlaps)

    def with_role(self, role: int) -> "Bins":
        return self.pick(self.lane & ROLE == role)

    def of_threads(self) -> "Bins":
        """Each span once: without gaps, and without the copies in stream lanes."""
        return self.pick(self.lane & ROLE <= ERROR)


NO_BINS = Bins(*(np.zeros(0, np.int32) for _ in Bins._fields))


def resolution_for(length_ns: int, buckets: int) -> int:
    """A power of two, so that buckets stay put while a view pans, and nest across zooms."""
    return 1 << max(0, length_ns // buckets - 1).bit_length()


def lane_order(lanes: Array) -> Array:
    # numpy sorts 16 bits by radix, several times faster.
    is_narrow = lanes.max(initial=0) < 1 << 16
    return np.argsort(lanes.astype(np.uint16) if is_narrow else lanes, kind="stable")


def joined(parts: Sequence[Bins]) -> Bins:
    """By lane, and within a lane in the order given."""
    parts = [part for part in parts if part.size]
    if len(parts) < 2:
        return parts[0] if parts else NO_BINS
    order = lane_order(np.concatenate([part.lane for part in parts]))
    return Bins(*(np.concatenate(columns).take(order) for columns in zip(*parts, strict=True)))


def run_starts(*keys: Array) -> Array:
    """True for the first row, and wherever a key differs from the row before."""
    is_new = np.zeros(len(keys[0]), bool)
    is_new[:1] = True
    for key in keys:
        is_new[1:] |= key[1:] != key[:-1]
    return is_new


def coarser(bins: Bins, resolution_ns: int) -> Bins:
    """Only neighbours merge. A lane's spans are written in order, so that is nearly all."""
    is_long = bins.longest >= resolution_ns
    is_new = run_starts(bins.lane, bins.start >> (resolution_ns.bit_length() - 1)) | is_long
    is_new[1:] |= is_long[:-1]
    firsts = np.flatnonzero(is_new)
    if len(firsts) == bins.size:
        return bins
    ranked = np.minimum(bins.longest, 1 << (62 - _POSITION_BITS)) << _POSITION_BITS
    ranked |= np.arange(bins.size)
    longest = np.maximum.reduceat(ranked, firsts) & ((1 << _POSITION_BITS) - 1)
    return Bins(
        bins.lane[firsts],
        np.minimum.reduceat(bins.start, firsts),
        np.maximum.reduceat(bins.end, firsts),
        np.add.reduceat(bins.number, firsts, dtype=np.int32),
        np.add.reduceat(bins.busy, firsts),
        np.bitwise_or.reduceat(bins.flags, firsts),
        bins.longest[longest],
        bins.id[longest],
        bins.label[longest],
        bins.stack[longest],
        bins.link[longest],
    )


def union(starts: Array, ends: Array, slack_ns: int = 0) -> tuple[Array, Array]:
    """The stretches that these cover, in order, joined across holes of up to `slack_ns`."""
    order = np.argsort(starts, kind="stable")
    starts, ends = starts[order], np.maximum.accumulate(ends[order])
    is_new = np.ones(len(starts), bool)
    is_new[1:] = starts[1:] - ends[:-1] > slack_ns
    return starts[is_new], ends[np.roll(is_new, -1)]
