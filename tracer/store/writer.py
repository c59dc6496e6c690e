"""Writes a recording so that it can be read at any moment, also after a crash."""

import errno
import logging
import math
import os
import time
from pathlib import Path

import pyarrow as pa

from tracer.model import notes
from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.store.definitions import DEFINITION_TABLES, Definitions
from tracer.store.folder import Owner, claim_folder
from tracer.store.manifest import Manifest
from tracer.store.manifest_file import MANIFEST_NAME, dump_manifest
from tracer.store.schema import TABLES, TIME_COLUMNS
from tracer.store.segments import WRITE_ORDER
from tracer.store.table_writer import TableWriter

_MERGED_BYTES = 2 << 20
_AGEING_MERGED_BYTES = 1 << 19  # what may yet be merged is in memory, and a daemon has many writers
_COMPACTION_SECONDS = 0.1  # no second merge starts this long into a flush
_LONGEST_AGEING_SEGMENT_S = 120
_MAX_OVERSIZED_FLUSHES = 10  # in a row. A burst of new code only costs the rows so far.

_log = logging.getLogger(__name__)


class RecordingWriter:
    """Writes one recording, and keeps it within a size and an age.

    `manifest` is the caller's to change, except for its write times and its list of segments, and
    so are the two limits. Not thread-safe.
    """

    def __init__(
        self,
        path: Path | None,
        manifest: Manifest,
        owner: Owner,
        max_bytes: int,
        max_age_s: float | None = None,
    ) -> None:
        # Arrow's own allocator keeps tens of megabytes that it no longer uses.
        pa.set_memory_pool(pa.system_memory_pool())
        self.manifest = manifest
        manifest.id = manifest.id or os.urandom(16).hex()
        self.path, self._folder = claim_folder(path, owner)
        self.max_bytes = max_bytes
        self.max_age_s = max_age_s
        self._manifest_bytes = 0
        # Sources must not be what makes a generation outgrow the limit.
        self._room_for_sources = max_bytes // 8
        self._sequence = 0
        self._definitions = Definitions()
        self._generations = [1]  # the first flush of each that is still on disk
        self._first_flush_bytes: int | None = None  # of the definitions in the latest
        self._uses_due_ns = 0.0
        self._oversized_flushes = 0
        self._rows_lost = False
        self.has_failed = False
        self._closed = False
        # Dropping one segment should cost only a small part of the recording.
        merged_bytes = min(_AGEING_MERGED_BYTES if max_age_s else _MERGED_BYTES, max_bytes // 16)
        merged_s = min(max_age_s / 8, _LONGEST_AGEING_SEGMENT_S) if max_age_s else math.inf
        try:
            self._tables = {
                name: TableWriter(
                    self._folder.make_child(name),
                    TABLES[name],
                    TIME_COLUMNS.get(name),
                    merged_bytes if name in TIME_COLUMNS else _MERGED_BYTES,
                    merged_s * 1e9,
                )
                for name in WRITE_ORDER
            }
            self._write_manifest()
        except OSError as error:
            raise self._write_error(error) from error

    @property
    def disk_bytes(self) -> int:
        return self._manifest_bytes + sum(table.disk_bytes() for table in self._tables.values())

    def append(self, table_name: str, batch: pa.RecordBatch) -> None:
        """Add rows, after the frames and stacks that they name.

        The batch is not copied: leave its buffers alone afterwards.
        """
        if not batch.schema.equals(TABLES[table_name]):
            raise ValueError(f"expected\n{TABLES[table_name]}\nbut got\n{batch.schema}")
        if self._rows_lost:
            return
        for name, rows in self._definitions.rewrite(table_name, batch):
            if name == "sources":
                if (size := rows.get_total_buffer_size()) > self._room_for_sources:
                    continue
                self._room_for_sources -= size
            self._tables[name].append(rows)

    def forget_unused_stacks(self) -> None:
        """Call it whenever the producer of the rows forgets the stacks that it has not used."""
        self._definitions.forget_unused()

    def flush(self) -> None:
        """Make everything appended so far readable."""
        self._flush(compact=True)

    def close(self) -> None:
        """Save what can be saved. Raises only if no earlier call has reported a failure."""
        if self._closed:
            return
        self._closed = True
        if self.manifest.ended_ns is None:
            self.manifest.ended_ns = self._now_ns()
        reported = self.has_failed
        try:
            self._flush(compact=False)
        except TracerError:
            with ignoring(_log, OSError):
                self._write_manifest()
            if not reported:
                raise
        finally:
            for table in self._tables.values():
                table.close()
            self._folder.close()

    def _flush(self, compact: bool) -> None:
        deadline = time.monotonic() + _COMPACTION_SECONDS
        try:
            self._close_segments()
            if compact:
                self._compact(deadline)
            self._drop_aged()
            fits = self._drop_until_it_fits()
            if compact and fits and self._is_generation_over():
                self._begin_generation()
            try:
                self._write_manifest()
            finally:  # only now, so that a crash leaves no listed segment missing
                for table in reversed(self._tables.values()):
                    table.remove_dropped()
        except OSError as error:
            raise self._fail(self._write_error(error)) from error
        if not fits:
            raise self._fail(
                TracerError(
                    f"The stacks and names in {self.path} alone need more than the "
                    f"{self.max_bytes:,} bytes allowed.",
                    "Raise --max-disk.",
                )
            )

    def _close_segments(self) -> None:
        if self._rows_lost:
            return
        self._sequence += 1
        try:
            for table in self._tables.values():
                table.close_segment(self._sequence)
        except OSError:
            # Later rows could name stacks that went with this segment.
            self._rows_lost = True
            for table in self._tables.values():
                table.abandon_segment(self._sequence)
            raise

    def _compact(self, deadline: float) -> None:
        for table in reversed(self._tables.values()):
            if table.compact() and time.monotonic() > deadline:
                return

    def _drop_until_it_fits(self) -> bool:
        """Return False, and drop nothing, if it seems that no flush's definitions will ever fit."""
        latest = self._generations[-1]
        needed = sum(self._tables[name].disk_bytes(latest) for name in DEFINITION_TABLES)
        if needed > self.max_bytes - self._manifest_bytes:
            self._oversized_flushes += 1
            is_hopeless = self._sequence == 1 or self._oversized_flushes >= _MAX_OVERSIZED_FLUSHES
            if is_hopeless or self.has_failed:
                return False
            self._begin_generation()
        else:
            self._oversized_flushes = 0
        self._drop_unused_generations()
        while self.disk_bytes > self.max_bytes:
            oldest = [
                (until_ns, name)
                for name in TIME_COLUMNS
                if (until_ns := self._tables[name].oldest_segment_ns) is not None
            ]
            if not oldest:
                return False
            until_ns, name = min(oldest)
            self._drop_oldest(self._tables[name], until_ns, notes.DroppedForSpace())
        return True

    def _drop_aged(self) -> None:
        limit_ns = self._now_ns() - (self.max_age_s or math.inf) * 1e9
        for table in (self._tables[name] for name in TIME_COLUMNS):
            while (until_ns := table.oldest_segment_ns) is not None and until_ns < limit_ns:
                self._drop_oldest(table, until_ns, notes.DroppedForAge())

    def _drop_oldest(self, table: TableWriter, until_ns: int, note: notes.Note) -> None:
        table.drop_oldest()
        self._drop_unused_generations()
        self.manifest.dropped_before_ns = max(self.manifest.dropped_before_ns or 0, until_ns)
        self._note(note)

    def _drop_unused_generations(self) -> None:
        while len(self._generations) > 1:
            next_flush = self._generations[1]
            if any(self._tables[name].has_rows_before(next_flush) for name in TIME_COLUMNS):
                return
            for name in DEFINITION_TABLES:
                while self._tables[name].has_rows_before(next_flush):
                    self._tables[name].drop_oldest()
            del self._generations[0]

    def _is_generation_over(self) -> bool:
        """Tell whether the definitions have grown large, or have mostly fallen out of use.

        A job that keeps running the same code thus has few generations, and usually one.
        """
        size = sum(
            sum(self._tables[name].sizes(self._generations[-1])) for name in DEFINITION_TABLES
        )
        if self._first_flush_bytes is None:
            self._first_flush_bytes = size
        # What is in constant use would only be written again at once.
        if size > min(max(self.max_bytes / 8, 2 * self._first_flush_bytes), self.max_bytes / 3):
            return True
        if not self.max_age_s or self._now_ns() < self._uses_due_ns:
            return False
        self._uses_due_ns = self._now_ns() + self.max_age_s * 1e9 / 2
        return self._definitions.mostly_unused()

    def _begin_generation(self) -> None:
        for table in self._tables.values():
            table.seal()
        self._definitions.begin_generation()
        self._generations.append(self._sequence + 1)
        self._first_flush_bytes = None
        self._room_for_sources = self.max_bytes // 8

    def _write_manifest(self) -> None:
        self.manifest.updated_ns = self._now_ns()
        self.manifest.segments = {name: table.listing for name, table in self._tables.items()}
        content = dump_manifest(self.manifest)
        self._folder.publish(MANIFEST_NAME, content)
        self._manifest_bytes = len(content)

    def _now_ns(self) -> int:
        return time.monotonic_ns() + self.manifest.clock_offset_ns

    def _note(self, note: notes.Note) -> None:
        if note not in self.manifest.notes:
            self.manifest.notes.append(note)

    def _fail(self, error: TracerError) -> TracerError:
        if not self.has_failed:
            self._note(notes.RecordingStopped(error.cause))
        self.has_failed = True
        return error

    def _write_error(self, error: OSError) -> TracerError:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        return TracerError(
            f"Cannot write to {self.path}: {error.strerror}.",
            "Free some space, lower --max-disk or record elsewhere with -o."
            if full
            else "Record elsewhere with -o.",
        )
