"""Finds what a recording should have and does not: missing or damaged segments, and their time."""

import bisect
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tracer.store.manifest import SegmentInfo
from tracer.store.recording import Hole, Recording
from tracer.store.schema import TIME_COLUMNS, TIMELINE_TABLES
from tracer.store.segment_file import SegmentFile
from tracer.store.segments import Flushes

# Flushes are up to 2 s apart, and each has samples unless no process was being sampled.
_LONGEST_SAMPLE_PAUSE_NS = 10**9


class _Break(NamedTuple):
    """Flushes that no segment holds. They may have had no rows."""

    first: int
    last: int
    start_ns: int
    end_ns: int
    is_inner: bool


def absent_segments(
    listed: Sequence[SegmentInfo], present: Sequence[SegmentFile]
) -> list[SegmentInfo]:
    """Return the listed segments whose rows are not there: as they are, merged, or in parts."""
    firsts = [segment.flushes.first for segment in present]
    lasts = [segment.flushes.last for segment in present]
    absent = []
    for info in listed:
        overlapping = present[
            bisect.bisect_left(lasts, info.first) : bisect.bisect_right(firsts, info.last)
        ]
        if not _holds(overlapping, info):
            absent.append(info)
    return absent


def _holds(segments: Sequence[SegmentFile], info: SegmentInfo) -> bool:
    if not segments or sum(segment.footer.rows for segment in segments) < info.rows:
        return False
    return segments[0].flushes.first <= info.first and info.last <= segments[-1].flushes.last


def listed_holes(
    recording: Recording, table: str, absent: Sequence[SegmentInfo], present: Sequence[SegmentFile]
) -> list[Hole]:
    """Return the time that the `absent` segments covered."""
    if table not in TIME_COLUMNS:
        return [Hole(table)] if absent else []
    if absent and not present:
        return [Hole(table, recording.kept_from_ns, recording.until_ns)]
    ends = sorted(
        [(segment.flushes.last, segment.footer.end_ns, False) for segment in present]
        + [(info.last, info.end_ns, True) for info in absent]
    )
    holes = []
    for info in absent:
        start_ns = info.start_ns
        if before := bisect.bisect_left(ends, (info.last,)):
            # A span is written when it ends, so what ended by then is in the segment before.
            _, reached_ns, is_absent = ends[before - 1]
            adjoins = is_absent or table == "samples" or reached_ns > start_ns
            if adjoins and reached_ns < info.end_ns:
                start_ns = reached_ns
        holes.append(Hole(table, start_ns, info.end_ns))
    return holes


def inferred_holes(
    recording: Recording,
    table: str,
    present: Sequence[SegmentFile],
    damaged: Sequence[Flushes],
    last_flush: int,
) -> list[Hole]:
    """Return the holes that show without a list of segments, which format 1 does not have."""
    if table not in TIME_COLUMNS:
        return [Hole(table)] if damaged else []
    breaks = list(_breaks(recording, present, last_flush))
    certain = [
        each
        for each in breaks
        if any(each.first <= flushes.last and flushes.first <= each.last for flushes in damaged)
        or (table == "samples" and _was_sampled(recording, each))
    ]
    if (
        not certain
        and recording.manifest.segments is None
        and _falls_short(recording, table, present)
    ):
        # Any of the breaks may have held the rows. Without one, they were the last to be written.
        reached_ns = present[-1].footer.end_ns if present else recording.kept_from_ns
        certain = breaks or [_Break(0, 0, reached_ns, recording.until_ns, False)]
    return [Hole(table, each.start_ns, max(each.start_ns, each.end_ns)) for each in certain]


def lost_spans(recording: Recording, present: Sequence[SegmentFile]) -> tuple[int, int] | None:
    """Return how many spans are missing, and how many there were, if the manifest tells."""
    manifest = recording.manifest
    rows = sum(segment.footer.rows for segment in present)
    if manifest.segments is not None:
        lost = sum(info.rows for info in manifest.segments.get("spans", ())) - rows
    elif manifest.dropped_before_ns is None:
        lost = _counted(recording, "spans") - sum(segment.total() for segment in present)
    else:
        return None
    return (lost, rows + lost) if lost > 0 else None


def with_outages(recording: Recording, segments: Mapping[str, Sequence[SegmentFile]]) -> Recording:
    """Turn what aged out into holes, where a bucket kept rows from before its uploader's outage."""
    dropped_ns, samples = recording.manifest.dropped_before_ns or 0, segments["samples"]
    if not any(
        each.is_inner and each.start_ns < dropped_ns for each in _breaks(recording, samples, 0)
    ):
        return recording
    kept_ns = samples[0].footer.start_ns if samples[0].flushes.first > 1 else None
    manifest = dataclasses.replace(recording.manifest, dropped_before_ns=kept_ns)
    recording = dataclasses.replace(recording, manifest=manifest)
    outages = [
        Hole(table, each.start_ns, min(each.end_ns, dropped_ns))
        for each in _breaks(recording, samples, 0)
        if each.is_inner and each.start_ns < dropped_ns
        for table in TIMELINE_TABLES
    ]
    return dataclasses.replace(recording, holes=(*recording.holes, *outages))


def joined(holes: Iterable[Hole]) -> list[Hole]:
    """Return the holes in order, with those of a table that touch made one."""
    result: list[Hole] = []
    for hole in sorted(holes):
        if result and result[-1].table == hole.table and hole.start_ns <= result[-1].end_ns:
            result[-1] = result[-1]._replace(end_ns=max(hole.end_ns, result[-1].end_ns))
        else:
            result.append(hole)
    return result


def _breaks(recording: Recording, present: Sequence[SegmentFile], last: int) -> Iterator[_Break]:
    flush, reached_ns, is_inner = 1, recording.kept_from_ns, False
    for segment in present:
        if segment.footer.rows:
            if segment.flushes.first > flush:
                end_ns = segment.footer.first_end_ns
                yield _Break(flush, segment.flushes.first - 1, reached_ns, end_ns, is_inner)
            flush, reached_ns, is_inner = segment.flushes.last + 1, segment.footer.end_ns, True
    if flush <= last:
        yield _Break(flush, last, reached_ns, recording.until_ns, False)


def _was_sampled(recording: Recording, pause: _Break) -> bool:
    """Tell whether a break between two segments of samples must have had some."""
    if recording.manifest.segments is not None or not pause.is_inner:
        return False
    return pause.end_ns - pause.start_ns > _LONGEST_SAMPLE_PAUSE_NS and any(
        process.python and process.started_ns <= pause.start_ns and pause.end_ns <= process.until_ns
        for process in recording.manifest.processes
    )


def _falls_short(recording: Recording, table: str, present: Sequence[SegmentFile]) -> bool:
    """Tell whether the rows add up to less than the manifest's totals, which never run ahead."""
    if recording.manifest.dropped_before_ns is not None or not (
        expected := _counted(recording, table)
    ):
        return False
    return sum(segment.total() for segment in present) < expected


def _counted(recording: Recording, table: str) -> int:
    """Return the manifest's total of what `SegmentFile.total` counts."""
    manifest = recording.manifest
    if table == "spans":
        return sum(total.count for total in manifest.totals if total.kind != "gap")
    lines = manifest.activity.lines if table == "samples" else []
    return sum(sum(line.states_ns.values()) for line in lines)
