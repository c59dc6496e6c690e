"""Joins the copies of one recording: a snapshot, a mirror, a download or a plain copy.

Each may have rows that the others lack, and in segments that were merged or packed differently.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tracer.model.notes import CopyMerged, RowsDropped
from tracer.model.text import valid
from tracer.store.activity import Activity
from tracer.store.recording import Hole, Recording
from tracer.store.schema import TIMELINE_TABLES
from tracer.store.segment_file import SegmentFile

# In every table, those of these columns that it has tell its rows apart.
_KEY_COLUMNS = ["id", "stack_id", "frame_id", "tid", "time_ns", "start_ns", "file", "first_line"]
_KEY_COLUMNS += ["stream", "correlation", "pid"]


def group_copies(recordings: Sequence[Recording]) -> list[list[int]]:
    """Return the positions of the recordings, with copies together."""
    groups: dict[object, list[int]] = {}
    for position, each in enumerate(recordings):
        identity = each.manifest.identity if each.has_manifest else each.path.resolve()
        groups.setdefault(identity, []).append(position)
    return list(groups.values())


def join_recordings(copies: Sequence[Recording]) -> Recording:
    """Describe all that the copies have together, under the path of the first."""
    first, *others = copies
    if not others:
        return first
    latest = max((copy.manifest for copy in copies), key=lambda each: each.recency)
    earliest, *later = sorted(copies, key=lambda copy: copy.kept_from_ns)
    dropped_ns = earliest.manifest.dropped_before_ns
    notes = [note for note in latest.notes if dropped_ns or not isinstance(note, RowsDropped)]
    notes += [CopyMerged(valid(str(copy.path)), valid(str(first.path))) for copy in others]
    holes, reached_ns = [], earliest.until_ns
    for copy in later:  # two snapshots may lie apart
        if copy.kept_from_ns > reached_ns:
            holes += [Hole(table, reached_ns, copy.kept_from_ns) for table in TIMELINE_TABLES]
        reached_ns = max(reached_ns, copy.until_ns)
    manifest = dataclasses.replace(latest, dropped_before_ns=dropped_ns, notes=notes)
    return dataclasses.replace(first, manifest=manifest, holes=tuple(holes))


def emptied(copy: Recording, joined: Recording) -> Recording:
    """Stand in for a copy whose rows count under another, so that positions stay as given."""
    manifest = dataclasses.replace(
        joined.manifest,
        processes=[],
        totals=[],
        activity=Activity(),
        counters={},
        notes=[],
        segments={},
        ended_ns=joined.until_ns,
    )
    return dataclasses.replace(copy, manifest=manifest)


def without_rows_of(segment: SegmentFile, others: Sequence[SegmentFile]) -> SegmentFile:
    """Return the rest of a segment whose range of flushes overlaps those of `others` in part."""
    known = pa.chunked_array(
        [_keys(batch) for other in others for batch in other.batches()], pa.string()
    ).combine_chunks()
    rest = [batch.filter(pc.invert(pc.is_in(_keys(batch), known))) for batch in segment.batches()]
    return SegmentFile.in_memory(segment.path, segment.table, segment.recording, rest)


def _keys(batch: pa.RecordBatch) -> Any:
    """Return a text for each row that no other row of its table has."""
    names = batch.schema.names
    key = [name for name in _KEY_COLUMNS if name in names] or names[:1]
    parts: Any = [*(batch.column(name).cast(pa.string()) for name in key), " "]
    return pc.binary_join_element_wise(*parts, null_handling="replace")
