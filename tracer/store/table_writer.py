"""One table's folder of segments: closing, merging and dropping them."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tracer.store.encoding import SegmentEncoder, integers, merge_segments, without_unused_text
from tracer.store.folder import Folder
from tracer.store.segments import segment_name

_MERGE_FAN_IN = 8
_MERGED_ROWS = 131_072  # bounds the time and memory of one merge
_DISK_BLOCK = 4096


@dataclass(eq=False)
class _Segment:
    first: int
    last: int
    rows: int
    size: int
    began_ns: int  # the latest time in its first flush
    latest_ns: int
    merges: int
    # Kept while the segment may still be merged, so that root never parses a file that the
    # folder's owner can edit.
    content: bytes | None

    @property
    def name(self) -> str:
        return segment_name(self.first, self.last)


class TableWriter:
    def __init__(
        self,
        folder: Folder,
        schema: pa.Schema,
        time_column: str | None,
        merged_bytes: int,
        merged_ns: float = math.inf,
    ) -> None:
        """A merged segment takes about `merged_bytes` and covers `merged_ns`, at most."""
        self._folder = folder
        self._schema = schema
        self._time_column = time_column
        self._merged_bytes = merged_bytes
        self._merged_ns = merged_ns
        self._segments: list[_Segment] = []
        self._encoder: SegmentEncoder | None = None
        self._latest_ns = 0

    @property
    def disk_bytes(self) -> int:
        return sum(-(-segment.size // _DISK_BLOCK) * _DISK_BLOCK for segment in self._segments)

    @property
    def oldest_segment_ns(self) -> int | None:
        """The latest time in the oldest segment."""
        return self._segments[0].latest_ns if self._segments else None

    def append(self, batch: pa.RecordBatch) -> None:
        if not batch.schema.equals(self._schema):
            raise ValueError(f"expected\n{self._schema}\nbut got\n{batch.schema}")
        if not batch.num_rows:
            return
        if self._time_column:
            times = integers(batch.column(self._time_column), np.int64)
            self._latest_ns = max(self._latest_ns, int(times.max()))
        self._encoder = self._encoder or SegmentEncoder(self._schema)
        self._encoder.add(without_unused_text(batch))

    def close_segment(self, sequence: int) -> None:
        encoder, self._encoder = self._encoder, None
        if encoder is None:
            return
        content = encoder.finish()
        times_ns = (self._latest_ns, self._latest_ns)
        segment = _Segment(sequence, sequence, encoder.rows, len(content), *times_ns, 0, content)
        self._folder.publish(segment.name, content)
        self._segments.append(segment)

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
        self._folder.remove(self._segments.pop(0).name)

    def close(self) -> None:
        self._folder.close()

    def _mergeable(self) -> list[_Segment]:
        return [segment for segment in self._segments if segment.content is not None]

    def _full_run(self) -> list[_Segment] | None:
        """The oldest mergeable segments, once there is no room for the next among them."""
        mergeable = self._mergeable()
        rows = size = 0
        for index, segment in enumerate(mergeable):
            rows += segment.rows
            size += segment.size
            is_long = segment.latest_ns - mergeable[0].began_ns > self._merged_ns
            if rows > _MERGED_ROWS or size > self._merged_bytes or is_long:
                return mergeable[: max(index, 1)]
        return None

    def _merge(self, parts: list[_Segment]) -> _Segment:
        content = merge_segments(self._schema, [part.content for part in parts if part.content])
        whole = _Segment(
            first=parts[0].first,
            last=parts[-1].last,
            rows=sum(part.rows for part in parts),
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
