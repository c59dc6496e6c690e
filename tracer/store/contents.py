"""Opens and checks the segments of one recording, from all of its copies."""

import dataclasses
import errno
import logging
from collections.abc import Sequence
from pathlib import Path

from tracer.model.errors import TracerError
from tracer.store import holes
from tracer.store.copies import join_recordings, without_rows_of
from tracer.store.manifest import SegmentInfo
from tracer.store.recording import Hole, Recording, open_recording
from tracer.store.schema import OPTIONAL_TABLES, TIME_COLUMNS
from tracer.store.segment_file import DamagedSegment, SegmentFile
from tracer.store.segments import WRITE_ORDER, Flushes, list_segments, segment_name

_READ_ORDER = WRITE_ORDER[::-1]  # so that whatever a row names is there
_LISTING_ATTEMPTS = 20
_MANIFEST_ATTEMPTS = 5

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Contents:
    """A recording's intact segments, in which every row comes once, and what it lacks."""

    recording: Recording
    segments: dict[str, list[SegmentFile]] = dataclasses.field(default_factory=dict)
    damaged: list[Path] = dataclasses.field(default_factory=list)
    missing: list[Path] = dataclasses.field(default_factory=list)


def open_contents(copies: Sequence[Recording], number: int) -> Contents:
    """Open a recording, which SQL will know as `number`."""
    for _ in range(_MANIFEST_ATTEMPTS):
        contents = _open(copies, number)
        if not contents.missing:
            break
        # A writer takes a segment off its list before it removes the file.
        newer = [open_recording(copy.path) for copy in copies]
        if [copy.manifest for copy in newer] == [copy.manifest for copy in copies]:
            break
        copies = newer
    return contents


def _open(copies: Sequence[Recording], number: int) -> Contents:
    contents = Contents(join_recordings(copies))
    damaged: dict[str, list[Path]] = {}
    for table in _READ_ORDER:
        found, damaged[table] = [], []
        for copy in copies:
            # Many tools copy no empty folder. Only a list or totals tell what one should have had.
            is_checked = copy.manifest.segments is not None or table in TIME_COLUMNS
            may_be_absent = table in OPTIONAL_TABLES or (is_checked and copy.has_manifest)
            opened, unreadable = _open_table(copy.path / table, number, may_be_absent)
            found += opened
            damaged[table] += unreadable
        listed = _listed(copies, table)
        contents.segments[table] = _each_row_once(found, listed, damaged[table])
        contents.damaged += damaged[table]
    if not contents.recording.has_manifest:
        contents.recording = _with_times_of_rows(contents)
    _find_holes(contents, copies, damaged)
    return contents


def _listed(copies: Sequence[Recording], table: str) -> dict[Path, SegmentInfo]:
    return {
        copy.path / table / segment_name(info.first, info.last): info
        for copy in copies
        for info in (copy.manifest.segments or {}).get(table, ())
    }


def _open_table(
    folder: Path, number: int, may_be_absent: bool
) -> tuple[list[SegmentFile], list[Path]]:
    """Return the segments that open, and the paths that do not."""
    for _ in range(_LISTING_ATTEMPTS):
        try:
            paths = list_segments(folder)
        except OSError as error:
            _log.debug("cannot list %s: %s", folder, error)
            if error.errno == errno.ENOENT and may_be_absent:
                return [], []
            break
        try:
            opened = {path: _open_segment(path, number) for path in paths}
        except FileNotFoundError as error:
            _log.debug("merged or dropped since the listing: %s", error.filename)
        else:
            return list(filter(None, opened.values())), [p for p in paths if not opened[p]]
    return [], [folder]


def _open_segment(path: Path, number: int) -> SegmentFile | None:
    try:
        return SegmentFile(path, path.parent.name, number)
    except FileNotFoundError:
        raise
    except (DamagedSegment, OSError) as error:
        if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
            raise TracerError(
                "These recordings have more segments than this process may open.",
                "Raise the limit with `ulimit -n`, or read fewer at once.",
            ) from error
        _log.debug("cannot open %s", path, exc_info=True)
        return None


def _each_row_once(
    found: list[SegmentFile], listed: dict[Path, SegmentInfo], damaged: list[Path]
) -> list[SegmentFile]:
    """Choose intact segments that hold every flush once. Adds the others to `damaged`."""
    chosen: list[SegmentFile] = []
    for segment in sorted(found, key=lambda each: (each.flushes.first, -each.flushes.last)):
        if chosen and segment.flushes.last <= chosen[-1].flushes.last:
            continue
        info = listed.get(segment.path)
        if not segment.is_intact(info.crc32 if info else None):
            damaged.append(segment.path)
        elif chosen and segment.flushes.first <= chosen[-1].flushes.last:
            earlier = [each for each in chosen if each.flushes.last >= segment.flushes.first]
            chosen.append(without_rows_of(segment, earlier))
        else:
            chosen.append(segment)
    return chosen


def _with_times_of_rows(contents: Contents) -> Recording:
    timed = [segment for table in TIME_COLUMNS for segment in contents.segments[table]]
    if not (footers := [segment.footer for segment in timed if segment.footer.rows]):
        return contents.recording
    manifest = dataclasses.replace(
        contents.recording.manifest,
        started_ns=min(footer.start_ns for footer in footers),
        ended_ns=max(footer.end_ns for footer in footers),
    )
    return dataclasses.replace(contents.recording, manifest=manifest)


def _find_holes(
    contents: Contents, copies: Sequence[Recording], damaged: dict[str, list[Path]]
) -> None:
    recording = holes.with_outages(contents.recording, contents.segments)
    found = list(recording.holes)
    unread = {
        table: {path: Flushes.of(path.name) for path in paths if path.name != table}
        for table, paths in damaged.items()
    }
    last_flush = max(
        [segments[-1].flushes.last for segments in contents.segments.values() if segments]
        + [flushes.last for own in unread.values() for flushes in own.values()],
        default=0,
    )
    for table, present in contents.segments.items():
        listed = _listed(copies, table)
        absent = holes.absent_segments(list(listed.values()), present)
        found += holes.listed_holes(recording, table, absent, present)
        lost = set(absent)
        contents.missing += [
            path for path, info in listed.items() if info in lost and path not in unread[table]
        ]
        unlisted = [
            flushes
            for path, flushes in unread[table].items()
            if path not in listed and not any(each.flushes == flushes for each in present)
        ]
        if damaged[table] and not present and table not in TIME_COLUMNS:
            found.append(Hole(table))
        found += holes.inferred_holes(recording, table, present, unlisted, last_flush)
    recording = dataclasses.replace(recording, holes=tuple(holes.joined(found)))
    # The rows of a live recording, or of several copies, may run ahead of any one manifest.
    if len(copies) == 1 and recording.state == "finished" and found:
        counts = holes.lost_spans(recording, contents.segments["spans"])
        recording = dataclasses.replace(recording, lost_spans=counts)
    contents.recording = recording
