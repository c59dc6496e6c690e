"""What follows from the gaps: the windows between them, and untraced time that none records."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tracer.analysis.timeline.bins import TRACK_SHIFT, Array, joined, union
from tracer.analysis.timeline.span_index import IndexedRecording

_ROUNDING_NS = 1_000_000
_FOREVER_NS = 2**63 - 1


def implied_gaps(indexed: IndexedRecording) -> Iterator[tuple[int, int, int, str]]:
    """Pid, start, end and reason. Left blank, these would pass for idle time."""
    recording = indexed.reader.stored[indexed.number]
    dropped_ns = recording.manifest.dropped_before_ns
    if dropped_ns is not None:
        for process in recording.manifest.processes:
            if process.started_ns < dropped_ns:
                yield process.pid, process.started_ns, min(dropped_ns, process.until_ns), "dropped"
        return
    parts = indexed.read_parts("spans")
    if recording.state == "finished" or len(parts) < len(indexed.parts["spans"]):
        return
    gaps = joined([part.gaps for part in parts])
    pids = indexed.pids_of(gaps)
    for process in recording.manifest.processes:
        # A gap is written when it ends. What no gap accounts for is the one going on.
        own = gaps.pick(pids == process.pid)
        accounted_ns = process.started_ns + process.traced_ns + int(own.longest.sum())
        since_ns = max(int(own.end.max(initial=0)), accounted_ns)
        if process.until_ns - since_ns > _ROUNDING_NS:
            yield process.pid, since_ns, process.until_ns, "ongoing"


def traced_windows(indexed: IndexedRecording) -> Iterator[tuple[int, int]]:
    """From the first span to the last between two gaps of a process."""
    parts = indexed.read_parts("spans")
    gaps = joined([part.gaps for part in parts])
    is_loss = np.array([what == "lost" for _, what in indexed.names.tracks.keys], bool)
    gaps = gaps.pick(~is_loss[gaps.lane >> TRACK_SHIFT])
    pids = indexed.pids_of(gaps)
    active: defaultdict[int, list[tuple[Array, Array]]] = defaultdict(list)
    for part in parts:
        for pid, stretches in part.active.items():
            active[pid].append(stretches)
    for pid, found in active.items():
        starts, ends = map(np.concatenate, zip(*found, strict=True))
        starts, ends = union(starts, ends)
        closes, opens = union(gaps.start[pids == pid], gaps.end[pids == pid])
        opens, closes = np.append(np.int64(0), opens), np.append(closes, _FOREVER_NS)
        first, last = np.searchsorted(ends, opens, "right"), np.searchsorted(starts, closes) - 1
        held = first <= last
        yield from zip(
            np.maximum(starts[first[held]], opens[held]).tolist(),
            np.minimum(ends[last[held]], closes[held]).tolist(),
            strict=True,
        )
