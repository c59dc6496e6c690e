"""Segments to objects.

The writer merges segments that may be partly uploaded already. A merge keeps the order of rows,
so what is new is the tail. To tell where that begins, an object's footer lists its pieces.
"""

import json
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tracer.store.encoding import SegmentEncoder, without_unused_text
from tracer.store.schema import TABLES
from tracer.store.segment_file import SegmentFile

_FOOTER_KEY = "tracer.pieces"


class Piece(NamedTuple):
    """The rows that an object took from one segment."""

    first: int  # flush
    last: int
    rows: int
    last_row: int  # a checksum


class Mismatch(Exception):
    """What is uploaded of a segment is not its beginning."""


class Packer(SegmentEncoder):
    def __init__(self, table: str) -> None:
        super().__init__(TABLES[table])
        self.pieces: list[Piece] = []

    def take(self, segment: SegmentFile, first: int, last: int, sent: Sequence[Piece]) -> None:
        """Add the rows that follow those in `sent`, the uploaded pieces of this segment."""
        to_skip, rows_before, last_row = sum(piece.rows for piece in sent), self.rows, 0
        if sent and (sent[0].first != first or to_skip >= segment.footer.rows):
            raise Mismatch
        for batch in segment.batches():
            if 0 < to_skip <= len(batch) and _checksum(batch, to_skip - 1) != sent[-1].last_row:
                raise Mismatch
            if to_skip < len(batch):
                self.add(without_unused_text(batch.slice(to_skip)))
                last_row = _checksum(batch, len(batch) - 1)
            to_skip = max(0, to_skip - len(batch))
        first = sent[-1].last + 1 if sent else first
        self.pieces.append(Piece(first, last, self.rows - rows_before, last_row))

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


def _checksum(batch: pa.RecordBatch, row: int) -> int:
    return zlib.crc32(json.dumps(batch.slice(row, 1).to_pylist()).encode())
