"""Keeps the recent part of a recording in another folder. Segments never change, so links do.

Paths are trusted: both folders must be the caller's alone.
"""

import os
from collections.abc import Callable
from pathlib import Path

from tracer.store.manifest import Manifest, SegmentInfo
from tracer.store.manifest_file import MANIFEST_NAME, load_manifest
from tracer.store.schema import TIME_COLUMNS
from tracer.store.segments import Flushes, current_names, list_segments, segment_name


def link_recent(
    source: Path,
    snapshot: Path,
    manifest: Manifest,
    since_ns: int,
    make_folder: Callable[[Path], None],
) -> None:
    """Link what was written from `since_ns` on, and make the source's `manifest` the snapshot's.

    A snapshot that is filled again keeps what has aged out of the source meanwhile.
    """
    earlier = load_manifest(snapshot) if (snapshot / MANIFEST_NAME).exists() else None
    for table in (path for path in source.iterdir() if path.is_dir()):
        segments, cut_flush = list_segments(table), 0
        while table.name in TIME_COLUMNS and segments:
            if (written_ns := segments[0].stat().st_mtime_ns) >= since_ns:
                break
            manifest.dropped_before_ns = max(manifest.dropped_before_ns or 0, written_ns)
            cut_flush = Flushes.of(segments.pop(0).name).last
        make_folder(linked := snapshot / table.name)
        for segment in segments:
            if not (linked / segment.name).exists():
                os.link(segment, linked / segment.name)
        remove_superseded(linked)
        if manifest.segments is not None:
            listed = [
                info for info in manifest.segments.get(table.name, []) if info.last > cut_flush
            ]
            listed += (earlier.segments or {}).get(table.name, []) if earlier else []
            manifest.segments[table.name] = _current(listed)
    if earlier and (manifest.dropped_before_ns or 0) <= earlier.updated_ns:
        manifest.dropped_before_ns = earlier.dropped_before_ns


def remove_superseded(table: Path) -> None:
    """Remove the parts of merged segments."""
    for path in set(table.glob("*.parquet")) - set(list_segments(table)):
        path.unlink()


def _current(listed: list[SegmentInfo]) -> list[SegmentInfo]:
    by_name = {segment_name(info.first, info.last): info for info in listed}
    return [by_name[name] for name in current_names(by_name)]
