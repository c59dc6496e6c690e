"""What follows from the gaps: the windows between them, and untraced time that none records."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tracer.analysis.timeline.bins import TRACK_SHIFT, Array, joined, union
from tracer.analysis.timeline.span_index import IndexedRecording
from tracer.store.manifest import ProcessInfo

_ROUNDING_NS = 1_000_000
_FOREVER_NS = 2**63 - 1


def implied_gaps(indexed: IndexedRecording) -> Iterator[tuple[int, int, int, str]]:
    """Pid, start, end and reason. Left blank, these would pass for idle time."""
    recording = indexed.reader.stored[indexed.number]
    dropped_ns = recording.manifest.dropped_before_ns
    for process in recording.manifest.processes:
        if dropped_ns is not None and process.started_ns < dropped_ns:
            yield process.pid, process.started_ns, min(dropped_ns, process.until_ns), "dropped"
    for process, since_ns in _ongoing_gaps(indexed):
        yield process.pid, since_ns, process.until_ns, "ongoing"


def _ongoing_gaps(indexed: IndexedRecording) -> Iterator[tuple[ProcessInfo, int]]:
    """The start of each gap that is not written yet, which happens only when it ends."""
    recording = indexed.reader.stored[indexed.number]
    parts = indexed.read_parts("spans")
    gaps = joined([part.gaps for part in parts])
    pids = indexed.pids_of(gaps)
    # Format 1 does not give the start. With all gaps at hand, it is what they do not account for.
    can_infer = (
        recording.state != "finished"
        and recording.manifest.dropped_before_ns is None
        and len(parts) == len(indexed.parts["spans"])
    )
    for process in recording.manifest.processes:
        if (since_ns := process.gap_since_ns) is None and can_infer:
            own = gaps.pick(pids == process.pid)
            accounted_ns = process.started_ns + process.traced_ns + int(own.longest.sum())
            since_ns = max(int(own.end.max(initial=0)), accounted_ns)
        if since_ns is not None and process.until_ns - since_ns > _ROUNDING_NS:
            yield process, since_ns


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
    # The probes that stay in make spans in a gap too, and those are no part of a window.
    ongoing = {process.pid: since_ns for process, since_ns in _ongoing_gaps(indexed)}
    for pid, found in active.items():
        starts, ends = map(np.concatenate, zip(*found, strict=True))
        starts, ends = union(starts, ends)
        closes, opens = union(gaps.start[pids == pid], gaps.end[pids == pid])
        opens = np.append(np.int64(0), opens)
        closes = np.append(closes, _FOREVER_NS).clip(max=ongoing.get(pid, _FOREVER_NS))
        first, last = np.searchsorted(ends, opens, "right"), np.searchsorted(starts, closes) - 1
        held = (first <= last) & (opens < closes)
        yield from zip(
            np.maximum(starts[first[held]], opens[held]).tolist(),
            np.minimum(ends[last[held]], closes[held]).tolist(),
            strict=True,
        )
