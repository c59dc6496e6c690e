"""SQL that reads segments."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from tracer.store.schema import TABLES
from tracer.store.segment_file import SegmentFile

_SQL_TYPES: dict[pa.DataType, str] = {
    pa.bool_(): "BOOLEAN",
    pa.int16(): "SMALLINT",
    pa.int32(): "INTEGER",
    pa.int64(): "BIGINT",
    pa.list_(pa.int64()): "BIGINT[]",
    pa.list_(pa.string()): "VARCHAR[]",
}


def scan(table: str, segments: Sequence[SegmentFile]) -> str:
    """A SELECT of just these segments, shaped like the table's view."""
    if not segments:
        return f"SELECT 0 AS recording, {_columns(table, TABLES[table].names)} WHERE false"
    locations: dict[tuple[int, frozenset[str]], list[str]] = {}
    for segment in segments:
        key = segment.recording, segment.footer.absent
        locations.setdefault(key, []).append(segment.location)
    return " UNION ALL ".join(
        f"SELECT {recording} AS recording, {_columns(table, absent)} FROM read_parquet({files})"
        for (recording, absent), files in locations.items()
    )


def _columns(table: str, absent: Collection[str]) -> str:
    return ", ".join(
        f'NULL::{_SQL_TYPES.get(f.type, "VARCHAR")} AS "{f.name}"'
        if f.name in absent
        else f'"{f.name}"'
        for f in TABLES[table]
    )
