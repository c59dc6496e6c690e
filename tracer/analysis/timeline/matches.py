"""Counts what a selection has, and steps from one match to the next."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from tracer.analysis.common.scratch import Scratch
from tracer.analysis.selection.criteria import Keys
from tracer.analysis.timeline.bins import TRACK_SHIFT, Array, Bins
from tracer.analysis.timeline.devices import idle_time_titled, is_shown
from tracer.analysis.timeline.overview import DENSITY_BUCKETS, density, extent_of
from tracer.analysis.timeline.span_filter import SpanFilter
from tracer.analysis.timeline.span_index import IndexedRecording
from tracer.analysis.timeline.types import Matched, Matches, SpanPlace
from tracer.store.reader import Reader

Position = tuple[int, int, int]  # start, recording and id: the order of spans

# The other things that the picture shows, in the shape of spans.
_OTHERS: dict[Matched, str] = {
    "samples": """SELECT recording, tid AS id, pid, tid, state AS name,
                         time_ns - weight_ns AS start_ns, time_ns AS end_ns
                  FROM samples WHERE weight_ns > 0 AND state NOT NULL AND $is_by_stack""",
    "device": """SELECT recording, hash(pid, device, stream) % 1000000007 AS id, pid, pid AS tid,
                        name, start_ns, end_ns
                 FROM device_activity WHERE {is_shown} AND $is_by_name""",
    "gaps": """SELECT recording, pid AS id, pid, tid, name, start_ns, end_ns FROM spans
               WHERE kind = 'gap' AND contains('not traced: ' || name, nullif($text, ''))""",
}


@dataclass(frozen=True)
class Cursor:
    """From where to look for the next match, and whether to count them all."""

    beyond: Position
    backwards: bool = False
    counts: bool = True

    @property
    def wrapped(self) -> "Cursor":
        return replace(self, beyond=(2**62 if self.backwards else 0, 0, 0))


def search(
    recordings: list[IndexedRecording],
    wanted: SpanFilter,
    cursor: Cursor,
    compiling: Callable[[], Keys],
    narrowed: Callable[[], Reader],
    without_text: Callable[[], Reader],
) -> Matches:
    """`compiling` gives the stacks of a compiler, `narrowed` a reader of the selection, and
    `without_text` one of the selection without what was typed."""
    for what, meant in _meanings(wanted, compiling):
        match = _nearest(recordings, meant, cursor) or _nearest(recordings, meant, cursor.wrapped)
        if match and not cursor.counts:
            return Matches(0, [], match, what)
        if match:
            counts = density(recordings, _counted(meant), only_read=False)
            position = int(match.start_ns), match.recording, match.id
            number = 1 + sum(_count_before(each, meant, position) for each in recordings)
            origin_ns, until_ns = extent_of(recordings[0].reader)
            total = int(counts.sum())
            return Matches(total, counts.tolist(), match, what, number, until_ns - origin_ns)
    extent, names = extent_of(recordings[0].reader), wanted.criteria.names
    text = names.text if names and not wanted.criteria.stacks else ""
    with narrowed() as reader:
        found = _search_others(reader, wanted, text, cursor, extent)
    if text and not found:
        with without_text() as reader, Scratch(reader) as scratch:
            # Between the runs of a selection, the GPU may have been running others.
            if not reader.is_picked and (select := idle_time_titled(scratch, text)):
                found = _search_rows(reader, "idle", select, {}, cursor, extent)
    return found or Matches(0, [0] * DENSITY_BUCKETS, None)


def _counted(wanted: SpanFilter) -> SpanFilter:
    return replace(wanted, is_counted=True)


def _meanings(
    wanted: SpanFilter, compiling: Callable[[], Keys]
) -> Iterator[tuple[Matched, SpanFilter]]:
    """A line or a module stands for its calls, unless it has none, as where it opens a range."""
    if wanted.criteria.stacks and not wanted.criteria.names:
        yield "calls", replace(wanted, calls_beside=compiling())
    yield "spans", wanted


def _nearest(
    recordings: list[IndexedRecording], wanted: SpanFilter, cursor: Cursor
) -> SpanPlace | None:
    sign = -1 if cursor.backwards else 1  # so that the nearest is always the least
    from_ns = cursor.beyond[0]
    candidates = [
        (-extent.end_ns if cursor.backwards else extent.start_ns, recording, located)
        for recording in recordings
        for located in recording.parts["spans"]
        for extent in [located.part.extent]
        if (extent.start_ns <= from_ns if cursor.backwards else extent.end_ns >= from_ns)
    ]
    best: tuple[Position, SpanPlace] | None = None
    for bound_ns, recording, located in sorted(candidates, key=lambda candidate: candidate[0]):
        if best and bound_ns > best[0][0]:
            break
        if not recording.level(located, -1, _counted(wanted)).size:
            continue
        spans = recording.level(located, 0, wanted).of_threads()
        starts, ids = sign * spans.start, sign * spans.id
        rows = np.flatnonzero(_lie_beyond(spans, recording.number, cursor.beyond, sign))
        if len(rows):
            rows = rows[starts[rows] == starts[rows].min()]
            row = rows[ids[rows].argmin()]
            position = int(starts[row]), sign * recording.number, int(ids[row])
            if best is None or position < best[0]:
                pid, tid = recording.names.tracks.keys[spans.lane[row] >> TRACK_SHIFT]
                name = recording.names.labels.keys[spans.label[row]][1]
                times = str(spans.start[row]), str(spans.end[row])
                span_id = int(spans.id[row])
                best = position, SpanPlace(recording.number, span_id, pid, tid, name, *times)
    return best[1] if best else None


def _lie_beyond(spans: Bins, recording: int, position: Position, sign: int) -> Array:
    from_ns, from_recording, from_id = (sign * value for value in position)
    starts, number = sign * spans.start, sign * recording
    wins_tie = sign * spans.id > from_id if number == from_recording else number > from_recording
    beyond: Array = (starts > from_ns) | (starts == from_ns) & wins_tie
    return beyond


def _count_before(recording: IndexedRecording, wanted: SpanFilter, position: Position) -> int:
    count = 0
    for located in recording.parts["spans"]:
        if located.part.extent.end_ns < position[0]:
            count += int(recording.level(located, -1, _counted(wanted)).number.sum())
        elif located.part.extent.start_ns <= position[0]:
            spans = recording.level(located, 0, wanted).of_threads()
            count += (
                int(_lie_beyond(spans, recording.number, position, -1).sum()) if spans.size else 0
            )
    return count


def _search_others(
    reader: Reader, wanted: SpanFilter, text: str, cursor: Cursor, extent: tuple[int, int]
) -> Matches | None:
    names, stacks = wanted.criteria.names, wanted.criteria.stacks
    given = {"is_by_stack": bool(stacks), "is_by_name": bool(names), "text": text}
    for what, select in _OTHERS.items():
        select = select.format(is_shown=is_shown(wanted.hidden_kinds, wanted.shortest_ns))
        parameters = {name: value for name, value in given.items() if f"${name}" in select}
        if found := _search_rows(reader, what, select, parameters, cursor, extent):
            return found
    return None


def _search_rows(
    reader: Reader,
    what: Matched,
    select: str,
    parameters: Mapping[str, object],
    cursor: Cursor,
    extent: tuple[int, int],
) -> Matches | None:
    order, beyond = ("DESC", "<") if cursor.backwards else ("ASC", ">")
    position = "[start_ns, recording, id]::BIGINT[]"
    length_ns = max(extent[1] - extent[0], 1)
    rows = f"(FROM ({select}) WHERE pid NOT NULL AND tid NOT NULL AND end_ns >= start_ns)"
    found = reader.rows(
        f"""SELECT recording, id, pid, tid, coalesce(name, ''), start_ns::VARCHAR,
                   end_ns::VARCHAR, row_number() OVER (ORDER BY start_ns, recording, id) AS n
            FROM {rows}
            ORDER BY {position} {beyond} $beyond::BIGINT[] DESC, n {order} LIMIT 1""",
        beyond=list(cursor.beyond),
        **parameters,
    )
    if not found:
        return None
    counts = [0] * DENSITY_BUCKETS
    for share, count in reader.rows(
        f"""SELECT floor((start_ns - {extent[0]:d}) / {length_ns:d} * {DENSITY_BUCKETS}), count(*)
            FROM {rows} GROUP BY ALL""",
        **parameters,
    ):
        counts[min(max(int(share), 0), DENSITY_BUCKETS - 1)] += count
    return Matches(sum(counts), counts, SpanPlace(*found[0][:-1]), what, found[0][-1], length_ns)
