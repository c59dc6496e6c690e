"""One table's folder of segments: closing, merging and dropping them."""

import itertools
import math
import zlib
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tracer.store.encoding import SegmentEncoder, integers, merge_segments, without_unused_text
from tracer.store.folder import Folder
from tracer.store.manifest import SegmentInfo
from tracer.store.segments import segment_name

_MERGE_FAN_IN = 8
_MERGED_ROWS = 131_072  # bounds the time and memory of one merge
_DISK_BLOCK = 4096


@dataclass(eq=False)
class _Segment:
    info: SegmentInfo
    size: int
    began_ns: int  # the latest time in its first flush
    latest_ns: int  # in it or in any before it
    merges: int
    # Kept while the segment may still be merged, so that root never parses a file that the
    # folder's owner can edit.
    content: bytes | None

    @property
    def name(self) -> str:
        return segment_name(self.info.first, self.info.last)


class TableWriter:
    """Writes one table's rows as segments, merges the small ones and drops the oldest."""

    def __init__(
        self,
        folder: Folder,
        schema: pa.Schema,
        time_columns: tuple[str, str] | None,
        merged_bytes: int,
        merged_ns: float = math.inf,
    ) -> None:
        """A merged segment takes about `merged_bytes` and covers `merged_ns`, at most."""
        self._folder = folder
        self._schema = schema
        self._time_columns = time_columns
        self._merged_bytes = merged_bytes
        self._merged_ns = merged_ns
        self._segments: list[_Segment] = []
        self._dropped: list[str] = []
        self._unwritten: list[SegmentInfo] = []
        self._encoder: SegmentEncoder | None = None
        self._times_ns: tuple[int, ...] = ()  # the earliest and the latest in the encoder
        self._latest_ns = 0

    @property
    def listing(self) -> list[SegmentInfo]:
        """What the manifest lists: the segments, and one that could not be written."""
        return [segment.info for segment in self._segments] + self._unwritten

    @property
    def oldest_segment_ns(self) -> int | None:
        """The latest time in the oldest segment."""
        return self._segments[0].latest_ns if self._segments else None

    def disk_bytes(self, since_flush: int = 0) -> int:
        return sum(-(-size // _DISK_BLOCK) * _DISK_BLOCK for size in self.sizes(since_flush))

    def sizes(self, since_flush: int) -> list[int]:
        return [each.size for each in self._segments if each.info.first >= since_flush]

    def has_rows_before(self, flush: int) -> bool:
        return bool(self._segments) and self._segments[0].info.first < flush

    def append(self, batch: pa.RecordBatch) -> None:
        if not batch.num_rows:
            return
        if self._time_columns:
            starts, ends = (integers(batch.column(name), np.int64) for name in self._time_columns)
            times_ns = (int(starts.min()), int(ends.max()), *self._times_ns)
            self._times_ns = min(times_ns), max(times_ns)
            self._latest_ns = max(self._latest_ns, times_ns[1])
        self._encoder = self._encoder or SegmentEncoder(self._schema)
        self._encoder.add(without_unused_text(batch))

    def close_segment(self, flush: int) -> None:
        if self._encoder is None:
            return
        content = self._encoder.finish()
        info = self._pending(flush, zlib.crc32(content))
        self._folder.publish(segment_name(flush, flush), content)
        latest_ns = self._latest_ns
        self._segments.append(_Segment(info, len(content), latest_ns, latest_ns, 0, content))
        self._encoder, self._times_ns = None, ()

    def abandon_segment(self, flush: int) -> None:
        """Give up the rows that wait. They stay listed, so that readers show a gap for them."""
        if self._encoder is not None:
            self._unwritten.append(self._pending(flush, None))
        self._encoder = None

    def seal(self) -> None:
        """Merge no later rows with those so far."""
        while self.compact():
            pass
        if len(mergeable := self._mergeable()) > 1:
            mergeable = [self._merge(mergeable)]
        for segment in mergeable:
            segment.content = None

    def compact(self) -> bool:
        """Do one merge, if one is due."""
        while (full := self._full_run()) is not None:
            if len(full) > 1:
                self._merge(full).content = None
                return True
            full[0].content = None
        for _, peers in itertools.groupby(self._mergeable(), lambda segment: segment.merges):
            if len(run := list(peers)) >= _MERGE_FAN_IN:
                self._merge(run)
                return True
        return False

    def drop_oldest(self) -> None:
        """Take the oldest segment off the list. Its file stays until `remove_dropped`."""
        self._dropped.append(self._segments.pop(0).name)

    def remove_dropped(self) -> None:
        while self._dropped:
            self._folder.remove(self._dropped.pop(0))

    def close(self) -> None:
        self._folder.close()

    def _pending(self, flush: int, crc32: int | None) -> SegmentInfo:
        start_ns, end_ns = self._times_ns or (0, 0)
        rows = self._encoder.rows if self._encoder else 0
        return SegmentInfo(flush, flush, rows, start_ns, end_ns, crc32)

    def _mergeable(self) -> list[_Segment]:
        return [segment for segment in self._segments if segment.content is not None]

    def _full_run(self) -> list[_Segment] | None:
        """The oldest mergeable segments, once there is no room for the next among them."""
        mergeable = self._mergeable()
        rows = size = 0
        for index, segment in enumerate(mergeable):
            rows += segment.info.rows
            size += segment.size
            is_long = segment.latest_ns - mergeable[0].began_ns > self._merged_ns
            if rows > _MERGED_ROWS or size > self._merged_bytes or is_long:
                return mergeable[: max(index, 1)]
        return None

    def _merge(self, parts: list[_Segment]) -> _Segment:
        content = merge_segments(self._schema, [part.content for part in parts if part.content])
        info = SegmentInfo(
            first=parts[0].info.first,
            last=parts[-1].info.last,
            rows=sum(part.info.rows for part in parts),
            start_ns=min(part.info.start_ns for part in parts),
            end_ns=max(part.info.end_ns for part in parts),
            crc32=zlib.crc32(content),
        )
        whole = _Segment(
            info=info,
            size=len(content),
            began_ns=parts[0].began_ns,
            latest_ns=parts[-1].latest_ns,
            merges=parts[0].merges + 1,
            content=content,
        )
        self._folder.publish(whole.name, content)
        start = self._segments.index(parts[0])
        self._segments[start : start + len(parts)] = [whole]
        for part in parts:
            self._folder.remove(part.name)
        return whole
