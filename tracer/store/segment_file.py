"""A segment held open for reading.

An open file outlives compaction, so all queries of one reader see the same rows. Its name under
/dev/fd also keeps odd folder names away from DuckDB, which would take them for patterns.
"""

import logging
import os
import resource
import stat
import weakref
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from typing_extensions import Self

from tracer.model.log import ignoring
from tracer.store.encoding import SegmentEncoder
from tracer.store.idle_cache import IdleCache
from tracer.store.schema import ADDED_IN_FORMAT_2, TABLES, TIME_COLUMNS
from tracer.store.segments import Flushes

_CHUNK_BYTES = 1 << 20

_log = logging.getLogger(__name__)

Identity = tuple[int, int, int, int]
_RowGroup = tuple[int, int, int, int]  # its rows, and the three times of a `Footer`


class DamagedSegment(Exception):
    """A file is not a whole segment of its table."""


@dataclass(frozen=True)
class Footer:
    """What a segment says about itself."""

    rows: int
    absent: frozenset[str] = frozenset()  # columns that its format did not have
    start_ns: int = 0  # the earliest start, ...
    first_end_ns: int = 0  # ... the earliest end ...
    end_ns: int = 0  # ... and the latest; all zero in tables without times
    row_groups: tuple[_RowGroup, ...] = ()  # none in those tables


@dataclass
class _Known:
    footer: Footer | None  # None for a damaged segment
    is_verified: bool = False
    total: int | None = None


# Segments never change, so a server reads and checks each once.
_known: IdleCache[tuple[str, Identity], _Known] = IdleCache(limit=50_000)


class SegmentFile:
    """An open segment. It closes with its last reference, so that readers can share it."""

    def __init__(self, path: Path, table: str, recording: int, descriptor: int | None = None):
        self.path = path
        self.table = table
        self.recording = recording
        self.flushes = Flushes.of(path.name)
        if descriptor is None:
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        self._descriptor = descriptor
        self._close = weakref.finalize(self, os.close, descriptor)
        status = os.fstat(descriptor)
        self.identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
        if (known := _known.get((table, self.identity))) is None:
            is_file = stat.S_ISREG(status.st_mode)
            known = _Known(read_footer(self.location, table) if is_file else None)
            _known.put((table, self.identity), known)
        if known.footer is None:
            self.close()
            raise DamagedSegment(path)
        self._known = known
        self.footer: Footer = known.footer

    @classmethod
    def in_memory(
        cls, path: Path, table: str, recording: int, batches: list[pa.RecordBatch]
    ) -> Self:
        """Make a segment of rows that no file holds. `path` only names it."""
        encoder = SegmentEncoder(TABLES[table])
        for batch in batches:
            encoder.add(batch)
        with open(os.memfd_create("segment"), "wb") as file:
            file.write(encoder.finish())
            file.flush()
            return cls(path, table, recording, os.dup(file.fileno()))

    @property
    def location(self) -> str:
        return f"/dev/fd/{self._descriptor}"

    def batches(self, columns: Collection[str] = ()) -> Iterator[pa.RecordBatch]:
        """Every row, checked against the checksums, with text columns as the schema has them."""
        schema = pa.schema(f for f in TABLES[self.table] if f.name in columns or not columns)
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
            self._known.footer = None
            raise DamagedSegment(self.path) from error

    def is_intact(self, crc32: int | None = None) -> bool:
        """Check the whole file, which DuckDB does not do.

        Without the manifest's checksum it is decoded, which checks each page and takes much longer.
        """
        if not self._known.is_verified:
            with ignoring(_log, DamagedSegment, OSError):
                if crc32 is None:
                    rows = sum(batch.num_rows for batch in self.batches())
                    self._known.is_verified = rows == self.footer.rows
                else:
                    self._known.is_verified = crc32 == self._crc32()
        return self._known.is_verified

    def total(self) -> int:
        """Return what the manifest's totals count of it: calls, or nanoseconds of samples."""
        if self._known.total is None:
            is_spans = self.table == "spans"
            with pq.ParquetFile(self.location) as file:
                values: Any = file.read(["kind" if is_spans else "weight_ns"], False).column(0)
            counted: Any = values
            if is_spans:
                counted = pc.not_equal(values.cast(pa.string()), pa.scalar("gap"))
            self._known.total = int(pc.sum(counted).as_py() or 0)
        return self._known.total

    def close(self) -> None:
        self._close()

    def _crc32(self) -> int:
        checksum = offset = 0
        while chunk := os.pread(self._descriptor, _CHUNK_BYTES, offset):
            checksum, offset = zlib.crc32(chunk, checksum), offset + len(chunk)
        return checksum


def read_footer(source: str | pa.NativeFile, table: str) -> Footer | None:
    """Return None unless `source` is a Parquet file with the table's columns."""
    try:
        with pq.ParquetFile(source) as file:
            found = file.schema_arrow
            absent = frozenset(ADDED_IN_FORMAT_2.get(table, ())) - set(found.names)
            if not _has_columns(found, TABLES[table], absent):
                return None
            if table not in TIME_COLUMNS or not file.metadata.num_rows:
                return Footer(file.metadata.num_rows, absent)
            groups = _row_groups(file.metadata, TIME_COLUMNS[table])
            _, starts, first_ends, ends = zip(*groups, strict=True)
            times = min(starts), min(first_ends), max(ends)
            return Footer(file.metadata.num_rows, absent, *times, groups)
    except (pa.ArrowException, OSError, ValueError):
        _log.debug("cannot read the footer of a segment of %s", table, exc_info=True)
        return None


def allow_many_open_files() -> None:
    """Raise this process's limit on open files, since a reader holds every segment open."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    if 0 <= soft < wanted:
        with ignoring(_log, ValueError, OSError):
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


def _row_groups(metadata: pq.FileMetaData, times: tuple[str, str]) -> tuple[_RowGroup, ...]:
    names = metadata.schema.names
    found = []
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        statistics: list[Any] = [group.column(names.index(name)).statistics for name in times]
        if any(each is None or not each.has_min_max for each in statistics):
            raise ValueError("its times have no statistics")
        starts, ends = statistics
        found.append((group.num_rows, starts.min, ends.min, ends.max))
    return tuple(found)
