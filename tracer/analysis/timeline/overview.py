"""A recording as a whole: its tracks, its traced windows, and where its spans lie."""

import time
from collections import Counter

import numpy as np

from tracer.analysis.common.summary import summarize
from tracer.analysis.device.work import ROLES
from tracer.analysis.reports.results.threads import ThreadRow
from tracer.analysis.reports.threads import ThreadKey, known_threads
from tracer.analysis.timeline.bins import (
    DEPTH,
    ERROR,
    ROLE,
    STREAM,
    TRACK_SHIFT,
    Array,
    resolution_for,
    run_starts,
    union,
)
from tracer.analysis.timeline.devices import device_lanes
from tracer.analysis.timeline.implied_gaps import traced_windows
from tracer.analysis.timeline.span_filter import EVERYTHING, SpanFilter
from tracer.analysis.timeline.span_index import IndexedRecording, Located
from tracer.analysis.timeline.status import status_of
from tracer.analysis.timeline.steps import opening_step
from tracer.analysis.timeline.types import DEEPEST_LANE, Overview, Stream, Track
from tracer.model.notes import Snapshot
from tracer.store.reader import Reader

_MAX_TRACKS = 2_000
_MAX_WINDOWS = 5_000
DENSITY_BUCKETS = 256
_LEGIBLE_SPANS = 600  # of one process, across a screen
_TYPICAL_AT = 0.9  # of the spans: after imports and warm-up, and before the shutdown
_NO_KINDS = {"state", "gap", ""}


def extent_of(reader: Reader) -> tuple[int, int]:
    footers = [segment.footer for segment in reader.segments["spans"] if segment.footer.rows]
    return reader.started_ns, max([reader.until_ns, *(footer.end_ns for footer in footers)])


def overview(recordings: list[IndexedRecording], timeout_s: float | None) -> Overview:
    """With `timeout_s`, it tells of what could be read in that time. Ask again for more."""
    reader = recordings[0].reader
    origin_ns, until_ns = extent_of(reader)
    summary = summarize(reader)
    statuses = list(map(status_of, reader.stored))
    if len(statuses) == 1 and statuses[0].snapshot:  # which says all that its note does
        told = {str(n) for n in reader.stored[0].manifest.notes if isinstance(n, Snapshot)}
        summary.notes = [note for note in summary.notes if note not in told]
    typical = _typical_stretch(recordings)
    read_share = _read(recordings, timeout_s, newest_first=summary.live)
    threads = known_threads(reader)
    tracks = sorted(
        (track for recording in recordings for track in _tracks(recording, threads)),
        key=lambda t: (t.tid != t.pid, not t.lanes, -t.states_ns.get("running", 0), t.tid),
    )
    streams = [stream for recording in recordings for stream in _streams(recording)]
    if len(tracks) > _MAX_TRACKS:
        summary.notes.append(f"Only the busiest {_MAX_TRACKS:,} threads have a track.")
    if len(streams) > _MAX_TRACKS:
        summary.notes.append(f"Only {_MAX_TRACKS:,} streams have a lane.")
    if any(track.lanes > DEEPEST_LANE for track in tracks):
        summary.notes.append(f"Only {DEEPEST_LANE + 1} levels of nested spans are drawn.")
    windows = [window for recording in recordings for window in traced_windows(recording)]
    starts, ends = union(*np.array(windows, np.int64).reshape(-1, 2).T - origin_ns)
    kinds = {kind for recording in recordings for kind, _ in recording.names.labels.keys}
    devices = device_lanes(reader)
    return Overview(
        origin_ns=str(origin_ns),
        duration_ns=until_ns - origin_ns,
        summary=summary,
        statuses=statuses,
        tracks=tracks[:_MAX_TRACKS],
        windows=list(zip(starts.tolist(), ends.tolist(), strict=True))[-_MAX_WINDOWS:],
        streams=streams[:_MAX_TRACKS],
        devices=devices,
        kinds=sorted(kinds - _NO_KINDS) + (list(ROLES) if devices else []),
        density=density(recordings, EVERYTHING, only_read=True).tolist(),
        typical=typical and (typical[0] - origin_ns, typical[1] - origin_ns),
        step=opening_step(reader, summary.live),
        read_share=read_share,
    )


def density(recordings: list[IndexedRecording], wanted: SpanFilter, only_read: bool) -> Array:
    """How many spans start in each of equal parts of the whole."""
    origin_ns, until_ns = extent_of(recordings[0].reader)
    length_ns = max(until_ns - origin_ns, 1)
    resolution_ns = resolution_for(length_ns, 8 * DENSITY_BUCKETS)
    counts = np.zeros(DENSITY_BUCKETS)
    for recording in recordings:
        bins = recording.bins("spans", 0, until_ns, resolution_ns, wanted, only_read).of_threads()
        shares = (bins.start.astype(np.int64) - origin_ns) / length_ns
        buckets = (shares * DENSITY_BUCKETS).clip(0, DENSITY_BUCKETS - 1).astype(int)
        counts += np.bincount(buckets, bins.number, DENSITY_BUCKETS)
    return counts.astype(np.int64)


def _read(recordings: list[IndexedRecording], timeout_s: float | None, newest_first: bool) -> float:
    began = time.monotonic()
    parts = [(r, located) for r in recordings for table in r.parts.values() for located in table]
    parts.sort(key=lambda pair: pair[1].part.extent.end_ns, reverse=newest_first)
    unread = [pair for pair in parts if pair[1].part.coarsest is None]
    for done, (recording, located) in enumerate(unread):
        if done and timeout_s is not None and time.monotonic() - began > timeout_s:
            return 1 - (len(unread) - done) / len(parts)
        recording.level(located, -1)
    return 1.0


def _typical_stretch(recordings: list[IndexedRecording]) -> tuple[int, int] | None:
    """As long as its spans can still be told apart. None if all can."""
    recording = max(recordings, key=lambda r: sum(p.extent.rows for _, p in r.parts["spans"]))
    parts: list[Located] = recording.parts["spans"]
    reached = np.cumsum([0, *(part.extent.rows for _, part in parts)])
    if (
        reached[-1] < 3 * _LEGIBLE_SPANS
        or recording.reader.stored[recording.number].state == "live"
    ):
        return None
    position = int(_TYPICAL_AT * reached[-1])
    at = int(np.searchsorted(reached, position, "right")) - 1
    spans = recording.level(parts[at], 0).of_threads()
    if not spans.size:
        return None
    pids, counts = np.unique(recording.pids_of(spans), return_counts=True)
    ends = np.sort(spans.end[recording.pids_of(spans) == pids[counts.argmax()]])
    last = int(len(ends) * (position - reached[at]) / parts[at].part.extent.rows)
    shown = ends[max(0, last - _LEGIBLE_SPANS) :][:_LEGIBLE_SPANS]
    return int(shown[0]), int(shown[-1])


def _lanes(recording: IndexedRecording) -> list[int]:
    lanes = [part.coarsest.lane for part in recording.read_parts("spans") if part.coarsest]
    return sorted({lane for each in lanes for lane in each[run_starts(each)].tolist()})


def _tracks(recording: IndexedRecording, threads: dict[ThreadKey, ThreadRow]) -> list[Track]:
    tracks: dict[tuple[int, int], Track] = {}

    def track_of(key: tuple[int, int]) -> Track:
        return tracks.setdefault(key, Track(recording.number, *key, None, 0, {}))

    for (number, pid, tid), thread in threads.items():
        if number == recording.number:
            track_of((pid, tid)).name = thread.name
    keys = recording.names.tracks.keys
    for lane in _lanes(recording):
        if lane & ROLE <= ERROR:
            track = track_of(keys[lane >> TRACK_SHIFT])
            track.lanes = max(track.lanes, (lane & DEPTH) + 1)
    states_ns: Counter[tuple[int, int]] = Counter()
    for part in recording.read_parts("samples"):
        states_ns.update(part.states_ns)
    for (number, label), time_ns in states_ns.most_common():
        track_of(keys[number]).states_ns[recording.names.labels.keys[label][1]] = time_ns
    return list(tracks.values())


def _streams(recording: IndexedRecording) -> list[Stream]:
    keys = recording.names.tracks.keys
    found = [keys[lane >> TRACK_SHIFT] for lane in _lanes(recording) if lane & ROLE == STREAM]
    return [Stream(recording.number, *key) for key in sorted(found, key=lambda k: int(k[1]))]
