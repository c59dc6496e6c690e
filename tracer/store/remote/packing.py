"""Packs segments into objects.

The writer merges segments that may be partly uploaded already. A merge keeps the order of rows, so
what was uploaded is still a run of them. To find those runs again, an object's footer lists them.
"""

import contextlib
import json
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tracer.store.encoding import SegmentEncoder, without_unused_text
from tracer.store.schema import TABLES

_FOOTER_KEY = "tracer.pieces"


class Piece(NamedTuple):
    """A run of rows that an object took from one segment."""

    first: int  # flush
    last: int
    rows: int
    last_key: int  # of its last row: the id or time, ...
    last_checksum: int  # ... and all of it


class Run(NamedTuple):
    """The rows of a range of flushes."""

    first: int  # flush
    last: int
    rows: pa.Table


class Mismatch(Exception):
    """There is no telling which rows of a segment the bucket has."""


class Packer(SegmentEncoder):
    """Encodes runs of rows as one object, whose footer lists them."""

    def __init__(self, table: str) -> None:
        super().__init__(TABLES[table])
        self.table = table
        self.pieces: list[Piece] = []

    def take(self, run: Run) -> None:
        for batch in run.rows.to_batches():
            self.add(without_unused_text(batch))
        self.pieces.append(Piece(run.first, run.last, len(run.rows), *_mark(run.rows, -1)))

    def finish(self) -> bytes:
        self._writer.add_key_value_metadata({_FOOTER_KEY: json.dumps(self.pieces)})
        return super().finish()


def read_pieces(file: pa.NativeFile) -> list[Piece]:
    """Raises Mismatch for an object that no Packer made."""
    try:
        footer = pq.read_metadata(file).metadata or {}
        return [Piece(*map(int, piece)) for piece in json.loads(footer[_FOOTER_KEY.encode()])]
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise Mismatch from error


def missing_runs(segment: Run, stored: Sequence[Piece]) -> Iterator[Run]:
    """What is left of `segment` without the rows of the `stored` pieces."""
    flush, row = segment.first, 0
    for piece in sorted(p for p in stored if p.last >= segment.first and p.first <= segment.last):
        if piece.last > segment.last:  # from a later merge
            if piece.first > flush:
                raise Mismatch
            return
        end = _end_of(piece, segment.rows, row + (piece.rows if piece.first >= flush else 1))
        if end - piece.rows > row:
            if piece.first <= flush:
                raise Mismatch
            yield Run(flush, piece.first - 1, segment.rows.slice(row, end - piece.rows - row))
        flush, row = piece.last + 1, end
    if row < len(segment.rows):
        if flush > segment.last:
            raise Mismatch
        yield Run(flush, segment.last, segment.rows.slice(row))


def _end_of(piece: Piece, rows: pa.Table, earliest: int) -> int:
    def ends_at(end: int) -> bool:
        is_in_range = 0 < earliest <= end <= len(rows)
        return is_in_range and _mark(rows, end - 1) == (piece.last_key, piece.last_checksum)

    if ends_at(earliest):
        return earliest
    # As when a kept window was uploaded before the recording around it.
    with contextlib.suppress(StopIteration):
        candidates = np.flatnonzero(rows.column(0).to_numpy() == piece.last_key) + 1
        return next(filter(ends_at, map(int, candidates)))
    raise Mismatch


def _mark(rows: pa.Table, index: int) -> tuple[int, int]:
    values = [column[index].as_py() for column in rows.columns]
    return values[0] if isinstance(values[0], int) else 0, zlib.crc32(json.dumps(values).encode())
