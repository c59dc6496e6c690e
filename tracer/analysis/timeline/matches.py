"""Searching all the spans of a recording."""

from dataclasses import replace

import numpy as np

from tracer.analysis.timeline.bins import TRACK_SHIFT
from tracer.analysis.timeline.overview import density
from tracer.analysis.timeline.span_filter import SpanFilter
from tracer.analysis.timeline.span_index import IndexedRecording
from tracer.analysis.timeline.types import Matches, SpanPlace

Position = tuple[int, int, int]  # start, recording and id: the order of spans


def search(
    recordings: list[IndexedRecording], wanted: SpanFilter, beyond: Position, backwards: bool
) -> Matches:
    wanted = replace(wanted, outermost=wanted.is_by_stack)
    counts = density(recordings, wanted, only_read=False)
    match = _nearest(recordings, wanted, beyond, backwards)
    if match is None:  # go round
        match = _nearest(recordings, wanted, (2**62 if backwards else 0, 0, 0), backwards)
    return Matches(int(counts.sum()), counts.tolist(), match)


def _nearest(
    recordings: list[IndexedRecording], wanted: SpanFilter, beyond: Position, backwards: bool
) -> SpanPlace | None:
    sign = -1 if backwards else 1  # so that the nearest is always the least
    from_ns, from_recording, from_id = (sign * value for value in beyond)
    candidates = []
    for recording in recordings:
        for located in recording.parts["spans"]:
            bins = recording.level(located, -1, wanted).of_threads()
            bins = bins.pick(bins.start <= beyond[0] if backwards else bins.end >= beyond[0])
            if bins.size:
                bound_ns = -int(bins.end.max()) if backwards else int(bins.start.min())
                candidates.append((bound_ns, recording, located))
    best: tuple[Position, SpanPlace] | None = None
    for bound_ns, recording, located in sorted(candidates, key=lambda candidate: candidate[0]):
        if best and bound_ns > best[0][0]:
            break
        spans = recording.level(located, 0, wanted).of_threads()
        starts, ids, number = sign * spans.start, sign * spans.id, sign * recording.number
        wins_tie = ids > from_id if number == from_recording else number > from_recording
        rows = np.flatnonzero((starts > from_ns) | (starts == from_ns) & wins_tie)
        if len(rows):
            rows = rows[starts[rows] == starts[rows].min()]
            row = rows[ids[rows].argmin()]
            position = int(starts[row]), number, int(ids[row])
            if best is None or position < best[0]:
                pid, tid = recording.names.tracks.keys[spans.lane[row] >> TRACK_SHIFT]
                name = recording.names.labels.keys[spans.label[row]][1]
                times = str(spans.start[row]), str(spans.end[row])
                span_id = int(spans.id[row])
                best = position, SpanPlace(recording.number, span_id, pid, tid, name, *times)
    return best[1] if best else None
