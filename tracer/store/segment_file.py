"""A segment held open for reading.

An open file outlives compaction, so all queries of one reader see the same rows. Its name under
/dev/fd also keeps odd folder names away from DuckDB, which would take them for patterns.
"""

import contextlib
import os
import resource
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tracer.store.schema import ADDED_IN_FORMAT_2, TABLES

_TIME_COLUMNS = {"spans": ("start_ns", "end_ns"), "samples": ("time_ns", "time_ns")}
_REMEMBERED_FOOTERS = 50_000

Identity = tuple[int, int, int, int]


class DamagedSegment(Exception):
    pass


@dataclass(frozen=True)
class Footer:
    rows: int
    absent: frozenset[str] = frozenset()  # columns that its format did not have
    start_ns: int = 0  # the earliest start, ...
    first_end_ns: int = 0  # ... the earliest end ...
    end_ns: int = 0  # ... and the latest; all zero in tables without times


# Segments never change, so a server reads each footer once. None marks a damaged segment.
_footers: dict[Identity, Footer | None] = {}


class SegmentFile:
    def __init__(self, path: Path, table: str, recording: int) -> None:
        self.path = path
        self.table = table
        self.recording = recording
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        status = os.fstat(self._descriptor)
        self.identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
        if self.identity not in _footers:
            if len(_footers) > _REMEMBERED_FOOTERS:
                _footers.clear()
            _footers[self.identity] = self._read_footer() if stat.S_ISREG(status.st_mode) else None
        footer = _footers.get(self.identity)
        if footer is None:
            self.close()
            raise DamagedSegment
        self.footer: Footer = footer

    @property
    def location(self) -> str:
        return f"/dev/fd/{self._descriptor}"

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Every row, checked against the checksums, with text columns as the schema has them."""
        schema = TABLES[self.table]
        stored = [field for field in schema if field.name not in self.footer.absent]
        names = [field.name for field in stored]
        text = [field.name for field in stored if pa.types.is_dictionary(field.type)]
        try:
            with pq.ParquetFile(
                self.location, read_dictionary=text, page_checksum_verification=True
            ) as file:
                for batch in file.iter_batches(16_384, columns=names, use_threads=False):
                    batch.validate(full=True)
                    yield _with_null_columns(batch, schema) if self.footer.absent else batch
        except (pa.ArrowException, OSError) as error:
            _footers[self.identity] = None
            raise DamagedSegment from error

    def is_intact(self) -> bool:
        try:
            return sum(batch.num_rows for batch in self.batches()) == self.footer.rows
        except DamagedSegment:
            return False

    def close(self) -> None:
        os.close(self._descriptor)

    def _read_footer(self) -> Footer | None:
        try:
            with pq.ParquetFile(self.location) as file:
                found = file.schema_arrow
                absent = frozenset(ADDED_IN_FORMAT_2.get(self.table, ())) - set(found.names)
                if not _has_columns(found, TABLES[self.table], absent):
                    return None
                if self.table not in _TIME_COLUMNS or not file.metadata.num_rows:
                    return Footer(file.metadata.num_rows, absent)
                starts, ends = (_extremes(file, name) for name in _TIME_COLUMNS[self.table])
                return Footer(file.metadata.num_rows, absent, min(starts), min(ends), max(ends))
        except (pa.ArrowException, OSError, ValueError):
            return None


def allow_many_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _has_columns(found: pa.Schema, wanted: pa.Schema, absent: frozenset[str]) -> bool:
    types = {field.name: _stored_type(field.type) for field in found}
    return all(
        types.get(field.name) == _stored_type(field.type)
        for field in wanted
        if field.name not in absent
    )


def _with_null_columns(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    stored = set(batch.schema.names)
    columns = [batch[f.name] if f.name in stored else pa.nulls(len(batch), f.type) for f in schema]
    return pa.RecordBatch.from_arrays(columns, schema.names)


def _stored_type(type_: pa.DataType) -> pa.DataType:
    return pa.string() if pa.types.is_dictionary(type_) else type_


def _extremes(file: pq.ParquetFile, column: str) -> list[int]:
    metadata = file.metadata
    index = file.schema.names.index(column)
    found: list[int] = []
    for group in range(metadata.num_row_groups):
        statistics = metadata.row_group(group).column(index).statistics
        if statistics is None or statistics.min is None or statistics.max is None:
            raise ValueError(f"{column} has no statistics")
        found += [statistics.min, statistics.max]
    return found
