"""Decides anew, on opening a recording, which frames are the user's and so each stack's site."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracer.model.code import is_generated, is_user_code, package_files
from tracer.store.segment_file import SegmentFile

_Array = np.ndarray[Any, np.dtype[Any]]
_NO_ID = -1


class Reassigned(NamedTuple):
    """The two tables of one recording, with their changed segments in memory."""

    frames: list[SegmentFile]
    stacks: list[SegmentFile]
    packages_seen: set[str]


def reassign(
    frames: list[SegmentFile], stacks: list[SegmentFile], packages: Sequence[str]
) -> Reassigned:
    """Make these installed packages the user's, and generated code not, as format 1 had it."""
    batches = [batch for segment in frames for batch in segment.batches()]
    files = {
        file for batch in batches for file in batch.column("file").unique().to_pylist() if file
    }
    by_package = {package: package_files(package, files) for package in packages}
    owned = {f for found in by_package.values() for f in found if is_user_code(f, packages)}
    # Only the capture could tell `python -c` from other code of that name.
    generated = {file for file in files if is_generated(file) and file != "<string>"}

    def is_users(batch: pa.RecordBatch) -> _Array:
        is_own = _was_users(batch) | _is_in(batch, owned)
        result: _Array = is_own & ~_is_in(batch, generated)
        return result

    seen = {package for package, found in by_package.items() if found}
    if all((is_users(batch) == _was_users(batch)).all() for batch in batches):
        return Reassigned(frames, stacks, seen)
    own_ids = np.concatenate([_ids(b.column("frame_id"))[is_users(b)] for b in batches])
    old_ids = np.concatenate([_ids(b.column("frame_id"))[_was_users(b)] for b in batches])
    added_ids = np.setdiff1d(own_ids, old_ids)
    return Reassigned(
        [_rewritten(each, "user", is_users) for each in frames],
        [_rewritten(each, "site_id", lambda b: _sites(b, own_ids, added_ids)) for each in stacks],
        seen,
    )


def _sites(stacks: pa.RecordBatch, own_ids: _Array, added_ids: _Array) -> Any:
    """The innermost frame of the user's, but none of those that the capture passed over."""
    lists = stacks.column("frame_ids")
    ids, rows = _ids(pc.list_flatten(lists)), pc.list_parent_indices(lists).to_numpy()
    sites = _ids(stacks.column("site_id")).copy()
    positions = np.arange(len(ids))
    site_positions = np.zeros(len(sites), np.int64)
    is_site = ids == sites[rows]
    found, first = np.unique(rows[is_site], return_index=True)
    site_positions[found] = positions[is_site][first]
    fits = np.isin(ids, added_ids) | (np.isin(ids, own_ids) & (positions >= site_positions[rows]))
    found, first = np.unique(rows[fits], return_index=True)
    sites[found] = ids[fits][first]
    return pa.array(sites, mask=sites == _NO_ID)


def _rewritten(
    segment: SegmentFile, column: str, values: Callable[[pa.RecordBatch], Any]
) -> SegmentFile:
    batches = []
    for batch in segment.batches():
        at = batch.schema.get_field_index(column)
        batches.append(batch.set_column(at, batch.schema.field(at), pa.array(values(batch))))
    rewritten = SegmentFile.in_memory(segment.path, segment.table, segment.recording, batches)
    rewritten.identity = segment.identity  # a server's caches go by it, and its packages are fixed
    return rewritten


def _ids(column: Any) -> _Array:
    ids: _Array = column.fill_null(_NO_ID).to_numpy()
    return ids


def _was_users(frames: pa.RecordBatch) -> _Array:
    flags: _Array = frames.column("user").fill_null(False).to_numpy(zero_copy_only=False)
    return flags


def _is_in(frames: pa.RecordBatch, files: set[str]) -> _Array:
    wanted = pa.array(list(files), pa.string())
    flags: _Array = pc.is_in(frames.column("file"), wanted).to_numpy(zero_copy_only=False)
    return flags
