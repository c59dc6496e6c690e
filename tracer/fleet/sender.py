"""Empties a recording's spool into the bucket. No two objects share a row, and none is replaced."""

import contextlib
import itertools
import os
from collections.abc import Iterable
from dataclasses import replace

from tracer.fleet.bucket import Bucket
from tracer.fleet.download import stored_manifest
from tracer.fleet.files import publishing
from tracer.fleet.layout import Stored, flushes_of, list_objects
from tracer.fleet.packing import Mismatch, Packer, Piece, read_pieces
from tracer.fleet.spool import Spool
from tracer.store.manifest import Manifest
from tracer.store.manifest_file import MANIFEST_NAME, dump_manifest
from tracer.store.recording import Recording
from tracer.store.segment_file import DamagedSegment, SegmentFile
from tracer.store.segments import segment_name

_OBJECT_BYTES = 8 << 20  # Arrow sends up to 10 MB in one request
_OBJECT_SEGMENTS = 2000


class Sender:
    def __init__(self, bucket: Bucket, spool: Spool) -> None:
        self.spool = spool
        self.bytes_sent = 0
        self._bucket = bucket
        self._place = spool.place
        self._outbox = spool.folder / "outbox"
        self._objects: dict[str, Stored] = {}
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
                        spool.mark_unsent([name])
                        return
                    segments[name] = files.enter_context(contextlib.closing(segment))
            until_ns = Recording(spool.folder, manifest).until_ns if manifest else 0
            for (_, day), run in itertools.groupby(
                segments.items(),
                lambda item: (item[1].table, self._place.day_of(item[1].footer.end_ns or until_ns)),
            ):
                if not self._send_segments(day, run):
                    return
        if manifest:
            self._send_manifest(manifest, self._place.day_of(until_ns))

    def _look(self) -> None:
        """Each time, since somebody may have uploaded the same recording by hand."""
        recent_days = sorted({each.day for each in self._objects.values()})[-2:]
        self._objects |= list_objects(self._bucket, self._place, min(recent_days, default=""))

    def _memory_is_right(self) -> bool:
        """The bucket may have been emptied since the last run."""
        if self._has_checked_memory:
            return True
        self._has_checked_memory = True
        if absent := {name for name in self.spool.sent if not self._is_stored(name)}:
            self.spool.mark_unsent(absent)
        return not absent

    def _send_segments(self, day: str, segments: Iterable[tuple[str, SegmentFile]]) -> bool:
        spool, waiting = self.spool, dict(segments)
        while waiting:
            table = _table(next(iter(waiting)))
            packer, size = Packer(table), 0
            taken: list[str] = []
            for name, segment in list(waiting.items())[:_OBJECT_SEGMENTS]:
                size += os.stat(segment.location).st_size
                # An object's range of flushes must not enclose that of another.
                if packer.pieces and (size > _OBJECT_BYTES or self._has_any(packer, name)):
                    break
                del waiting[name]
                try:
                    if not self._is_stored(name):
                        packer.take(segment, *flushes_of(name), self._stored_pieces(name))
                    taken.append(name)
                except Mismatch:
                    with spool.lock:
                        spool.leave_out(name, "the bucket has other rows of the same time")
                except DamagedSegment:
                    with spool.lock:
                        spool.mark_unsent([name])
                    return False
            if packer.pieces:
                self._post(day, table, packer)
            with spool.lock:
                spool.mark_sent(taken)
        return True

    def _post(self, day: str, table: str, packer: Packer) -> None:
        # A request that failed, or whose sender was killed, may still take effect later. So an
        # object is fixed on disk first, and sent unchanged until it is known to have arrived.
        name = segment_name(packer.pieces[0].first, packer.pieces[-1].last)
        with publishing(self._outbox / f"{day} {table} {name}") as file:
            file.write(packer.finish())
            file.flush()
            os.fsync(file.fileno())
        self._empty_outbox()

    def _empty_outbox(self) -> None:
        for path in self._outbox.glob("*.parquet"):
            day, table, name = path.name.split()
            if not self._overlapping(table, *flushes_of(name)):
                self._put(day, f"{table}/{name}", path.read_bytes())
            path.unlink()

    def _send_manifest(self, manifest: Manifest, day: str) -> None:
        outgoing = replace(manifest)
        stored = stored_manifest(self._bucket, self._place, self._objects)
        reached_ns = Recording(self.spool.folder, stored).until_ns if stored else 0
        if stored and (manifest.dropped_before_ns or 0) <= reached_ns:
            outgoing.dropped_before_ns = stored.dropped_before_ns  # those rows came earlier
        if not stored or (stored.updated_ns <= outgoing.updated_ns and stored != outgoing):
            self._put(day, MANIFEST_NAME, dump_manifest(outgoing))
        self._manifest_sent = manifest

    def _put(self, day: str, name: str, content: bytes) -> None:
        self._bucket.put(self._place.key(day, name), content)
        self._objects[name] = Stored(day, len(content))
        self.bytes_sent += len(content)

    def _overlapping(self, table: str, first: int, last: int) -> list[str]:
        # Names compare as their numbers do, and a long recording has too many to parse each time.
        begins_by, ends_from = f"{table}/{last:010d}-~", f"{first:010d}.parquet"
        return [
            name
            for name in self._objects
            if table < name < begins_by and name[-len(ends_from) :] >= ends_from
        ]

    def _has_any(self, packer: Packer, name: str) -> bool:
        return bool(
            self._overlapping(_table(name), packer.pieces[-1].last + 1, flushes_of(name)[1])
        )

    def _is_stored(self, name: str) -> bool:
        return all(self._overlapping(_table(name), flush, flush) for flush in flushes_of(name))

    def _stored_pieces(self, name: str) -> list[Piece]:
        first, last = flushes_of(name)
        pieces = []
        for stored in self._overlapping(_table(name), first, last):
            with self._bucket.open(self._place.key(self._objects[stored].day, stored)) as file:
                pieces += read_pieces(file)
        within = sorted(piece for piece in pieces if piece.last >= first and piece.first <= last)
        if pieces and not within:
            raise Mismatch
        return within


def _table(name: str) -> str:
    return name.partition("/")[0]
