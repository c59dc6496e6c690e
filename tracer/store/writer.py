"""Writes a recording so that it can be read at any moment, also after a crash."""

import contextlib
import errno
import math
import time
from pathlib import Path

import pyarrow as pa

from tracer.model import notes
from tracer.model.errors import TracerError
from tracer.store.folder import Owner, claim_folder
from tracer.store.manifest import Manifest
from tracer.store.manifest_file import MANIFEST_NAME, dump_manifest
from tracer.store.schema import TABLES
from tracer.store.segments import WRITE_ORDER
from tracer.store.table_writer import TableWriter

# The tables whose old rows may go, and the column that tells a row's age.
_TIME_COLUMNS = {"spans": "end_ns", "samples": "time_ns"}
_MERGED_BYTES = 2 << 20
_AGEING_MERGED_BYTES = 1 << 19  # what may yet be merged is in memory, and a daemon has many writers
_COMPACTION_SECONDS = 0.1  # no second merge starts this long into a flush
_LONGEST_AGEING_SEGMENT_S = 120


class RecordingWriter:
    """Not thread-safe. `manifest` is the caller's to change, except for its write times, and so
    are the two limits."""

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
        self.path, self._folder = claim_folder(path, owner)
        self.max_bytes = max_bytes
        self.max_age_s = max_age_s
        self._manifest_bytes = 0
        # Sources are never dropped, and must not be what makes a recording outgrow its limit.
        self._room_for_sources = max_bytes // 8
        self._sequence = 0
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
                    _TIME_COLUMNS.get(name),
                    merged_bytes if name in _TIME_COLUMNS else _MERGED_BYTES,
                    merged_s * 1e9,
                )
                for name in WRITE_ORDER
            }
            self._write_manifest()
        except OSError as error:
            raise self._write_error(error) from error

    @property
    def disk_bytes(self) -> int:
        return self._manifest_bytes + sum(table.disk_bytes for table in self._tables.values())

    def append(self, table_name: str, batch: pa.RecordBatch) -> None:
        """The batch is not copied: leave its buffers alone afterwards."""
        if table_name == "sources":
            if (size := batch.get_total_buffer_size()) > self._room_for_sources:
                return
            self._room_for_sources -= size
        if not self._rows_lost:
            self._tables[table_name].append(batch)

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
            with contextlib.suppress(OSError):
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
            self._write_manifest()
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
            raise

    def _compact(self, deadline: float) -> None:
        for table in reversed(self._tables.values()):
            if table.compact() and time.monotonic() > deadline:
                return

    def _drop_until_it_fits(self) -> bool:
        droppable = [self._tables[name] for name in _TIME_COLUMNS]
        kept = [table for table in self._tables.values() if table not in droppable]
        room = self.max_bytes - self._manifest_bytes - sum(table.disk_bytes for table in kept)
        if room < 0:
            return False
        while sum(table.disk_bytes for table in droppable) > room:
            until_ns, index = min(
                (until_ns, index)
                for index, table in enumerate(droppable)
                if (until_ns := table.oldest_segment_ns) is not None
            )
            self._drop_oldest(droppable[index], until_ns, notes.DroppedForSpace())
        return True

    def _drop_aged(self) -> None:
        limit_ns = self._now_ns() - (self.max_age_s or math.inf) * 1e9
        for table in (self._tables[name] for name in _TIME_COLUMNS):
            while (until_ns := table.oldest_segment_ns) is not None and until_ns < limit_ns:
                self._drop_oldest(table, until_ns, notes.DroppedForAge())

    def _drop_oldest(self, table: TableWriter, until_ns: int, note: notes.Note) -> None:
        table.drop_oldest()
        self.manifest.dropped_before_ns = max(self.manifest.dropped_before_ns or 0, until_ns)
        self._note(note)

    def _write_manifest(self) -> None:
        self.manifest.updated_ns = self._now_ns()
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
