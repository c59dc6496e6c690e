"""Empties a recording's spool into the bucket. No two objects share a row, and none is replaced."""

import bisect
import contextlib
import itertools
import logging
import os
import zlib
from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from tracer.store.manifest import Manifest, SegmentInfo
from tracer.store.manifest_file import MANIFEST_NAME, dump_manifest
from tracer.store.recording import Recording
from tracer.store.remote.bucket import Bucket
from tracer.store.remote.download import stored_manifest
from tracer.store.remote.files import publishing
from tracer.store.remote.layout import Stored, list_objects
from tracer.store.remote.packing import Mismatch, Packer, Piece, Run, missing_runs, read_pieces
from tracer.store.remote.spool import Spool
from tracer.store.schema import TABLES
from tracer.store.segment_file import DamagedSegment, SegmentFile, read_footer
from tracer.store.segments import Flushes, segment_name

_OBJECT_BYTES = 8 << 20  # Arrow sends up to 10 MB in one request

_log = logging.getLogger(__name__)


class Sender:
    """Sends one recording's spool to the bucket."""

    def __init__(self, bucket: Bucket, spool: Spool) -> None:
        self.spool = spool
        self.bytes_sent = 0
        self._bucket = bucket
        self._place = spool.place
        self._outbox = spool.folder / "outbox"
        self._objects: dict[str, Stored] = {}
        # By table, each object's last flush, first flush and name, in order.
        self._ranges: dict[str, list[tuple[int, int, str]]] = {table: [] for table in TABLES}
        self._described: dict[str, SegmentInfo] = {}  # the objects, for the manifest
        self._has_checked_memory = False
        self._manifest_sent: Manifest | None = None

    @property
    def url(self) -> str:
        day = max((each.day for each in self._objects.values()), default=self._place.first_day)
        return f"{self._bucket.url}/{self._place.key(day)}"

    def is_done(self) -> bool:
        with self.spool.lock:
            return (
                self._has_checked_memory
                and not self.spool.waiting()
                and self.spool.manifest() == self._manifest_sent
            )

    def send(self) -> None:
        """All that waits now. After any failure, calling it again is right."""
        spool = self.spool
        if self.is_done():
            return
        self._look()
        self._empty_outbox()
        with contextlib.ExitStack() as files:
            with spool.lock:
                if not self._memory_is_right():
                    return
                manifest, segments = spool.manifest(), {}
                for name in spool.waiting():
                    try:
                        segment = SegmentFile(spool.folder / name, _table(name), 0)
                    except DamagedSegment:  # by a power cut
                        _log.debug("%s is damaged in the spool", name)
                        spool.mark_unsent([name])
                        return
                    segments[name] = files.enter_context(contextlib.closing(segment))
            until_ns = Recording(spool.folder, manifest).until_ns if manifest else 0
            for (table, day), group in itertools.groupby(
                segments.items(),
                lambda item: (item[1].table, self._place.day_of(item[1].footer.end_ns or until_ns)),
            ):
                if not self._send_segments(table, day, dict(group)):
                    return
        if manifest:
            self._send_manifest(manifest, self._place.day_of(until_ns))
        self._manifest_sent = manifest

    def _look(self) -> None:
        """Each time, since somebody may have uploaded the same recording by hand."""
        recent_days = sorted({each.day for each in self._objects.values()})[-2:]
        self._remember(list_objects(self._bucket, self._place, min(recent_days, default="")))

    def _remember(self, objects: Mapping[str, Stored]) -> None:
        for name in objects:
            if name not in self._objects and name != MANIFEST_NAME:
                first, last = Flushes.of(name)
                bisect.insort(self._ranges[_table(name)], (last, first, name))
        self._objects |= objects

    def _memory_is_right(self) -> bool:
        """The bucket may have been emptied since the last run."""
        if self._has_checked_memory:
            return True
        self._has_checked_memory = True
        if absent := {name for name in self.spool.sent if not self._has_both_ends(name)}:
            self.spool.mark_unsent(absent)
        return not absent

    def _send_segments(self, table: str, day: str, segments: dict[str, SegmentFile]) -> bool:
        spool, packer, size = self.spool, Packer(table), 0
        taken: list[str] = []

        def post() -> None:
            nonlocal packer, size
            if packer.pieces:
                self._post(day, packer)
            with spool.lock:
                spool.mark_sent(taken)
            taken.clear()
            packer, size = Packer(table), 0

        for name, segment in segments.items():
            segment_size = os.stat(segment.location).st_size
            # An object's name claims every flush in its range, so the range has no holes.
            if size + segment_size > _OBJECT_BYTES or spool.may_follow_a_hole(name):
                post()
            try:
                runs = self._missing_runs(name, segment)
            except Mismatch:
                post()
                with spool.lock:
                    spool.leave_out(name, "the bucket has other rows of the same time")
                continue
            except DamagedSegment:
                _log.debug("%s is damaged in the spool", name, exc_info=True)
                with spool.lock:
                    spool.mark_unsent([name])
                return False
            for run in runs:
                if packer.pieces and self._overlapping(table, packer.pieces[-1].last + 1, run.last):
                    post()
                packer.take(run)
            size += segment_size
            taken.append(name)
        post()
        return True

    def _missing_runs(self, name: str, segment: SegmentFile) -> list[Run]:
        first, last = Flushes.of(name)
        pieces: list[Piece] = []
        for stored in self._overlapping(segment.table, first, last):
            if Flushes.of(stored)[0] <= first and last <= Flushes.of(stored)[1]:
                return []
            with self._bucket.open(self._place.key(self._objects[stored].day, stored)) as file:
                pieces += read_pieces(file)
        batches = list(segment.batches())
        rows = pa.Table.from_batches(batches) if batches else TABLES[segment.table].empty_table()
        return list(missing_runs(Run(first, last, rows), pieces))

    def _post(self, day: str, packer: Packer) -> None:
        # A request that failed, or whose sender was killed, may still take effect later. So an
        # object is fixed on disk first, and sent unchanged until it is known to have arrived.
        name = segment_name(packer.pieces[0].first, packer.pieces[-1].last)
        with publishing(self._outbox / f"{day} {packer.table} {name}", sync=True) as file:
            file.write(packer.finish())
        self._empty_outbox()

    def _empty_outbox(self) -> None:
        for path in self._outbox.glob("*.parquet"):
            day, table, name = path.name.split()
            if not self._overlapping(table, *Flushes.of(name)):
                content, name = path.read_bytes(), f"{table}/{name}"
                self._put(day, name, content)
                self._described[name] = _describe(
                    name, pa.BufferReader(content), zlib.crc32(content)
                )
            path.unlink()

    def _send_manifest(self, manifest: Manifest, day: str) -> None:
        outgoing = replace(manifest)
        stored = stored_manifest(self._bucket, self._place, self._objects)
        missed_ns = manifest.dropped_before_ns
        if stored and missed_ns and missed_ns <= Recording(self.spool.folder, stored).until_ns:
            # An earlier uploader saw that time.
            earlier_ns = stored.dropped_before_ns
            outgoing.dropped_before_ns = earlier_ns and min(earlier_ns, missed_ns)
        if manifest.segments is not None:
            outgoing.segments = self._listing(outgoing, stored)
        has_news = bool(stored and self.spool.left_out and stored.updated_ns == manifest.updated_ns)
        if not stored or (stored != outgoing and (has_news or manifest.recency >= stored.recency)):
            self._put(day, MANIFEST_NAME, dump_manifest(outgoing))

    def _listing(self, local: Manifest, stored: Manifest | None) -> dict[str, list[SegmentInfo]]:
        """List the objects, and the segments that should be there and are not.

        The bucket packs rows differently from the recording, and keeps those that aged out of it.
        """
        listing: dict[str, list[SegmentInfo]] = {}
        for table, ranges in self._ranges.items():
            earlier = (stored.segments or {}).get(table, []) if stored else []
            known = {f"{table}/{segment_name(info.first, info.last)}": info for info in earlier}
            present = [self._info(name, known.get(name)) for *_, name in ranges]
            lacking = [
                info
                for info in (*earlier, *(local.segments or {}).get(table, []))
                if not all(
                    self._overlapping(table, flush, flush) for flush in (info.first, info.last)
                )
                and not 0 < info.end_ns <= (local.dropped_before_ns or 0)
            ]
            listing[table] = sorted({*present, *lacking}, key=lambda info: (info.first, info.last))
        return listing

    def _info(self, name: str, known: SegmentInfo | None) -> SegmentInfo:
        if name not in self._described:
            if known is None:  # its sender was stopped before the manifest
                with self._bucket.open(self._place.key(self._objects[name].day, name)) as file:
                    known = _describe(name, file, None)
            self._described[name] = known
        return self._described[name]

    def _put(self, day: str, name: str, content: bytes) -> None:
        self._bucket.put(self._place.key(day, name), content)
        self._remember({name: Stored(day, len(content))})
        self.bytes_sent += len(content)

    def _overlapping(self, table: str, first: int, last: int) -> list[str]:
        ranges = self._ranges[table]
        ending_later = ranges[bisect.bisect_left(ranges, (first,)) :]
        return [name for _, begins, name in ending_later if begins <= last]

    def _has_both_ends(self, name: str) -> bool:
        return all(self._overlapping(_table(name), flush, flush) for flush in Flushes.of(name))


def _describe(name: str, file: pa.NativeFile, crc32: int | None) -> SegmentInfo:
    first, last = Flushes.of(name)
    if (footer := read_footer(file, _table(name))) is None:
        return SegmentInfo(first, last, 0)
    return SegmentInfo(first, last, footer.rows, footer.start_ns, footer.end_ns, crc32)


def _table(name: str) -> str:
    return name.partition("/")[0]
