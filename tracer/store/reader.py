"""Queries over one or several recordings, live or finished."""

import errno
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import duckdb
import pyarrow as pa

from tracer.model.errors import TracerError
from tracer.model.text import valid
from tracer.store.database import Database
from tracer.store.recording import open_recording
from tracer.store.schema import OPTIONAL_TABLES, TABLES
from tracer.store.segment_file import DamagedSegment, SegmentFile, allow_many_open_files
from tracer.store.segments import WRITE_ORDER, list_segments

Result = TypeVar("Result")

_READ_ORDER = WRITE_ORDER[::-1]  # so that whatever a row names is there
_LISTING_ATTEMPTS = 20
_NAMED_IN_WARNING = 3
_SQL_TYPES: dict[pa.DataType, str] = {
    pa.bool_(): "BOOLEAN",
    pa.int16(): "SMALLINT",
    pa.int32(): "INTEGER",
    pa.int64(): "BIGINT",
    pa.list_(pa.int64()): "BIGINT[]",
    pa.list_(pa.string()): "VARCHAR[]",
}


class OutOfMemory(TracerError):
    pass


class Reader:
    """The recordings as they were when it was made.

    SQL sees each table of the schema as a view with one more column, `recording`: the index
    into `recordings`. Span, stack and frame ids are unique only together with it.
    """

    def __init__(self, paths: Sequence[Path], database: Database) -> None:
        allow_many_open_files()
        self.recordings = [open_recording(path) for path in paths]
        self.segments: dict[str, list[SegmentFile]] = {table: [] for table in _READ_ORDER}
        self._unreadable: list[Path] = []
        self._conditions: dict[str, str] = {}
        self._views: set[str] = set()
        self._cursor = database.cursor()
        try:
            for table in _READ_ORDER:
                for index, path in enumerate(paths):
                    self._open_table(path / table, index)
            self._fill_in_unknown_times()
        except BaseException:
            self.close()
            raise

    @property
    def warnings(self) -> list[str]:
        warnings = [warning for recording in self.recordings for warning in recording.warnings]
        if self._unreadable:
            named = ", ".join(map(str, self._unreadable[:_NAMED_IN_WARNING]))
            more = len(self._unreadable) - _NAMED_IN_WARNING
            rest = f" and {more} more" if more > 0 else ""
            warnings.append(valid(f"Damaged or unreadable, so left out: {named}{rest}."))
        return warnings

    @property
    def started_ns(self) -> int:
        return min(recording.manifest.started_ns for recording in self.recordings)

    @property
    def until_ns(self) -> int:
        return max(recording.until_ns for recording in self.recordings)

    def keep_ranks(self, ranks: Collection[int]) -> None:
        """From now on, SQL, counts and the manifests' processes know only these ranks."""
        processes = {
            (index, process.pid): process.rank
            for index, recording in enumerate(self.recordings)
            for process in recording.manifest.processes
        }
        found = self.rows(
            """SELECT DISTINCT recording, pid, rank FROM spans WHERE rank NOT NULL
               UNION SELECT DISTINCT recording, pid, rank FROM samples WHERE rank NOT NULL"""
        )
        processes |= {(index, pid): rank for index, pid, rank in found if pid is not None}
        kept = {key for key, rank in processes.items() if rank in ranks}
        if not kept:
            known = ", ".join(map(str, sorted({r for r in processes.values() if r is not None})))
            raise TracerError(
                f"No process has rank {' or '.join(map(str, sorted(ranks)))}.",
                f"The ranks are {known}." if known else "None has a rank: leave out --ranks.",
            )
        for index, recording in enumerate(self.recordings):
            manifest = recording.manifest
            manifest.processes = [p for p in manifest.processes if (index, p.pid) in kept]
        # By process, since gaps and threads carry no rank.
        keys = ", ".join(f"{(index << 32) + pid:d}" for index, pid in kept)
        condition = f"(recording::BIGINT << 32) + pid IN ({keys})"
        self._conditions = dict.fromkeys(("spans", "samples", "threads"), condition)
        self._views.clear()

    def keep_range(self, start_ns: int, end_ns: int) -> None:
        """From now on, SQL and counts know only the spans and samples wholly within it."""
        for table, condition in (
            ("spans", f"start_ns >= {start_ns:d} AND end_ns <= {end_ns:d}"),
            ("samples", f"time_ns BETWEEN {start_ns:d} AND {end_ns:d}"),
        ):
            self._conditions[table] = f"{self._conditions.get(table, 'true')} AND {condition}"
        self._views.clear()

    def count(self, table: str) -> int:
        if table in self._conditions:
            return int(self.rows(f"SELECT count(*) FROM {table}")[0][0])
        return sum(segment.footer.rows for segment in self.segments[table])

    def rows(self, sql: str, **parameters: object) -> list[Any]:
        """Run `sql`. Values go in `parameters` and are named `$name`."""
        for table, segments in self.segments.items():
            # A view opens its files, so only those that may be needed are made.
            if table in sql and table not in self._views:
                self._cursor.execute(
                    f"""CREATE OR REPLACE TEMP VIEW {table} AS
                        SELECT * FROM ({scan(table, segments)})
                        WHERE {self._conditions.get(table, "true")}"""
                )
                self._views.add(table)
        try:
            return self._cursor.execute(sql, parameters).fetchall()
        except RuntimeError as error:
            if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise

    def batches(self, table: str) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Every row in the order written, with the index of its recording."""
        for segment in self.segments[table]:
            try:
                for batch in segment.batches():
                    yield segment.recording, batch
            except DamagedSegment:
                self._unreadable.append(segment.path)

    def leave_out_damaged(self) -> bool:
        """Check every page, which DuckDB does not. True if a segment failed."""
        damaged = [s for table in self.segments.values() for s in table if not s.is_intact()]
        for segment in damaged:
            self.segments[segment.table].remove(segment)
            self._unreadable.append(segment.path)
            self._views.clear()
            segment.close()
        return bool(damaged)

    def close(self) -> None:
        self._cursor.close()
        for segments in self.segments.values():
            while segments:
                segments.pop().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_table(self, folder: Path, recording: int) -> None:
        segments = self.segments[folder.name]
        before = len(segments)
        for _ in range(_LISTING_ATTEMPTS):
            try:
                paths = list_segments(folder)
            except OSError as error:
                if error.errno == errno.ENOENT and folder.name in OPTIONAL_TABLES:
                    return
                break
            try:
                self._unreadable += [path for path in paths if not self._add(path, recording)]
                return
            except FileNotFoundError:  # merged or dropped since the listing
                while len(segments) > before:
                    segments.pop().close()
        self._unreadable.append(folder)

    def _add(self, path: Path, recording: int) -> bool:
        table = path.parent.name
        try:
            self.segments[table].append(SegmentFile(path, table, recording))
        except FileNotFoundError:
            raise
        except DamagedSegment:
            return False
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                raise TracerError(
                    "These recordings have more segments than this process may open.",
                    "Raise the limit with `ulimit -n`, or read fewer at once.",
                ) from error
            return False
        return True

    def _fill_in_unknown_times(self) -> None:
        timed = self.segments["spans"] + self.segments["samples"]
        for index, recording in enumerate(self.recordings):
            footers = [s.footer for s in timed if s.recording == index and s.footer.rows]
            if footers and not recording.has_manifest:
                recording.manifest.started_ns = min(footer.start_ns for footer in footers)
                recording.manifest.ended_ns = max(footer.end_ns for footer in footers)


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


def read(paths: Sequence[Path], database: Database, query: Callable[[Reader], Result]) -> Result:
    """`query` on a fresh reader, run again without the damaged segments if it meets one."""
    with Reader(paths, database) as reader:
        while True:
            try:
                return query(reader)
            except duckdb.OutOfMemoryException as error:
                raise OutOfMemory(
                    "The query needs more memory than it may use.",
                    "Ask for a shorter range or fewer recordings.",
                ) from error
            except (duckdb.Error, DamagedSegment, UnicodeDecodeError) as error:
                if not reader.leave_out_damaged():
                    reason = str(error).partition("\n")[0]
                    raise TracerError(
                        f"The recording cannot be queried: {reason}",
                        "`tracer export --format jsonl` may still get its spans out.",
                    ) from error
