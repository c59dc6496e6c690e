"""Notes and warnings on what a reader leaves out: holes, bad segments and other times."""

from collections.abc import Sequence
from pathlib import Path

from tracer.model import notes
from tracer.model.text import valid
from tracer.model.units import time_text
from tracer.store.recording import ALL_TIME, Recording
from tracer.store.schema import TABLES, TIME_COLUMNS

_NAMED_IN_WARNING = 3


def hole_notes(recording: Recording) -> list[notes.Note]:
    """Say what a recording's holes lack, with a note for each table."""
    found: list[notes.Note] = []
    for table in TABLES:
        holes = [hole for hole in recording.holes if hole.table == table]
        if holes and table in TIME_COLUMNS:
            length = time_text(sum(hole.end_ns - hole.start_ns for hole in holes))
            ends_ns = holes[0].start_ns, holes[-1].end_ns
            first, last = (_offset(ns - recording.manifest.started_ns) for ns in ends_ns)
            found.append(notes.TimeMissing(recording.name, table, length, first, last))
        elif holes:
            found.append(notes.RowsMissing(recording.name, table))
    if recording.lost_spans and recording.within == ALL_TIME:
        found.append(notes.SpansMissing(recording.name, *recording.lost_spans))
    return found


def range_note(recordings: Sequence[Recording], start_ns: int, end_ns: int) -> notes.Note:
    """Say that a view is only of this range of Unix time."""
    origin_ns = min(recording.started_ns for recording in recordings)
    return notes.RangeOnly(_offset(start_ns - origin_ns), _offset(end_ns - origin_ns))


def loss_warnings(
    recordings: Sequence[Recording], damaged: Sequence[Path], missing: Sequence[Path]
) -> list[str]:
    """Name the segments that were left out, or the holes if no segment is known to be."""
    warnings = []
    if damaged:
        warnings.append(f"Damaged or unreadable, so left out: {_listed(damaged)}.")
    if missing:
        warnings.append(f"Missing, as after an interrupted copy: {_listed(missing)}.")
    return warnings or [str(note) for each in recordings for note in hole_notes(each)]


def _offset(nanoseconds: int) -> str:
    return f"{max(nanoseconds, 0) / 1e9:,.3f}".rstrip("0").rstrip(".") + " s"


def _listed(paths: Sequence[Path]) -> str:
    more = len(paths) - _NAMED_IN_WARNING
    rest = f" and {more} more" if more > 0 else ""
    return valid(", ".join(map(str, paths[:_NAMED_IN_WARNING])) + rest)
