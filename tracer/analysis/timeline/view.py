"""Draws up the timeline of a range, at a size that is bounded however many spans there are."""

from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tracer.analysis.timeline.bins import (
    DEPTH,
    GAP,
    STREAM,
    TRACK_SHIFT,
    Bins,
    coarser,
    resolution_for,
    run_starts,
)
from tracer.analysis.timeline.implied_gaps import implied_gaps
from tracer.analysis.timeline.nesting import Step
from tracer.analysis.timeline.row_groups import Numbering
from tracer.analysis.timeline.span_filter import EVERYTHING, SpanFilter
from tracer.analysis.timeline.span_index import BinCache, IndexedRecording, SpanIndex
from tracer.analysis.timeline.types import (
    LABEL_LENGTH,
    Gap,
    Label,
    StreamTimeline,
    Timeline,
    TrackTimeline,
)
from tracer.model.selection import Frames
from tracer.store.reader import Reader

_MAX_ROWS = 40_000  # each of spans and samples
_COARSENINGS = 4
_REMEMBERED_RECORDINGS = 8  # besides those of the query at hand
_MAX_NAMES = 500_000


class Indexes:
    """Keeps the indexes of the recordings that were last asked about."""

    def __init__(self) -> None:
        self._cache = BinCache()
        self._indexes: OrderedDict[tuple[Path, int], SpanIndex] = OrderedDict()

    def empty_caches(self) -> None:
        with self._cache.lock:
            self._cache.empty()

    def open(self, reader: Reader) -> list[IndexedRecording]:
        indexes = []
        with self._cache.lock:
            for recording in reader.stored:
                key = recording.path, recording.manifest.started_ns  # a folder may be used again
                index = self._indexes.pop(key, None)
                if index is None or len(index.names.labels.keys) > _MAX_NAMES:
                    index = SpanIndex()
                self._indexes[key] = index
                indexes.append(index)
            while len(self._indexes) > len(indexes) + _REMEMBERED_RECORDINGS:
                self._indexes.popitem(last=False)
        return [IndexedRecording(reader, *pair, self._cache) for pair in enumerate(indexes)]


def timeline(
    recordings: list[IndexedRecording],
    start_ns: int,
    end_ns: int,
    buckets: int,
    wanted: SpanFilter,
    frames: Frames,
    sampled: SpanFilter = EVERYTHING,
) -> Timeline:
    resolution_ns = resolution_for(end_ns - start_ns, buckets)
    spans = [r.bins("spans", start_ns, end_ns, resolution_ns, wanted) for r in recordings]
    samples = [r.bins("samples", start_ns, end_ns, resolution_ns, sampled) for r in recordings]
    for _ in range(_COARSENINGS):
        if _fit(spans):
            break
        resolution_ns *= 2
        spans = [coarser(bins, resolution_ns) for bins in spans]
    # Most threads stand still, and their samples join into few runs.
    for doubling in range(_COARSENINGS + 1):
        runs = [_runs(coarser(bins, resolution_ns << doubling)) for bins in samples]
        if _fit(runs):
            break
    assembly = _Assembly(start_ns, resolution_ns, complete=_fit(spans) and _fit(runs))
    share = _MAX_ROWS if assembly.timeline.complete else _MAX_ROWS // len(recordings)
    for recording, own_spans, own_runs in zip(recordings, spans, runs, strict=True):
        assembly.add(recording, _outermost(own_spans, share), _outermost(own_runs, share), frames)
        assembly.timeline.gaps += [
            Gap(recording.number, pid, first_ns - start_ns, last_ns - start_ns, reason, None, 1)
            for pid, first_ns, last_ns, reason in implied_gaps(recording)
            if first_ns <= end_ns and last_ns >= start_ns
        ]
    return assembly.timeline


def _fit(parts: list[Bins]) -> bool:
    return sum(bins.size for bins in parts) <= _MAX_ROWS


def _outermost(bins: Bins, most: int) -> Bins:
    if bins.size <= most:
        return bins
    return bins.pick(np.sort(np.lexsort((bins.start, bins.lane & DEPTH))[:most]))


def _runs(samples: Bins) -> Bins:
    """Stretches of one state and stack. A bucket shows one of its samples, whatever its state."""
    if not samples.size:
        return samples
    # Samples come unevenly, so each reaches back to the one before unless that is far.
    before = np.roll(samples.end, 1)
    adjoins = ~run_starts(samples.lane) & (samples.start - before <= 2 * samples.longest)
    adjoins &= before <= samples.end
    firsts = np.flatnonzero(run_starts(samples.label, samples.stack) | ~adjoins)
    runs = samples._replace(start=np.where(adjoins, before, samples.start)).pick(firsts)
    return runs._replace(end=np.maximum.reduceat(samples.end, firsts))


class _Assembly:
    def __init__(self, start_ns: int, resolution_ns: int, complete: bool) -> None:
        self._start_ns = start_ns
        self._labels: Numbering[Label] = Numbering()
        self._steps: dict[Step, int] = {}
        self.timeline = Timeline(str(start_ns), resolution_ns, [], [], self._labels.keys, complete)

    def add(self, recording: IndexedRecording, bins: Bins, runs: Bins, frames: Frames) -> None:
        number, names = recording.number, recording.names
        spans = bins.of_threads()
        stack_ids = {*runs.stack.tolist(), *(spans.stack.tolist() if frames != "none" else ())}
        stacks = recording.nesting.find(recording.reader, number, stack_ids, frames)
        steps = {stack_id: self._step(step) for stack_id, (step, _) in stacks.items()}
        labels = {}
        for label in set(bins.label[bins.lane & GAP != GAP].tolist()):
            kind, name = names.labels.keys[label]
            short = names.short_names.get(label, "")[:LABEL_LENGTH] or None
            labels[label] = self._labels.of(Label(kind, name[:LABEL_LENGTH], short=short))
        tracks: dict[tuple[int, int], TrackTimeline] = {}
        for (pid, tid), own in _by_track(recording, spans):
            track = tracks[pid, tid] = TrackTimeline(number, pid, tid, self._rows(own, labels))
            if frames != "none":
                track.span_steps = [steps[stack_id] for stack_id in own.stack.tolist()]
            linked = own.pick((own.link != 0) & (own.number == 1))
            track.links = list(zip(linked.id.tolist(), linked.link.tolist(), strict=True))
        for key, own in _by_track(recording, runs):
            track = tracks.setdefault(key, TrackTimeline(number, *key))
            for start, end, state, stack_id in self._timed(own, own.label, own.stack):
                site = stacks[stack_id][1]
                line = self._labels.of(site) if site else None
                stack = str(stack_id) if stack_id else None
                track.samples.append((start, end, names.labels.keys[state][1], line, stack))
                track.sample_steps.append(steps[stack_id])
        self.timeline.tracks += tracks.values()
        for (pid, stream), own in _by_track(recording, bins.with_role(STREAM)):
            self.timeline.streams.append(
                StreamTimeline(number, pid, stream, self._rows(own, labels))
            )
        for (pid, reason), own in _by_track(recording, bins.with_role(GAP)):
            self.timeline.gaps += [
                Gap(number, pid, start, end, reason[:LABEL_LENGTH], lost or None, count)
                for start, end, lost, count in self._timed(own, own.busy, own.number)
            ]

    def _rows(self, bins: Bins, labels: dict[int, int]) -> list[Any]:
        times = bins.start - self._start_ns, bins.end - self._start_ns
        columns = bins.lane & DEPTH, *times, bins.number, bins.busy, bins.flags, bins.id
        named = map(labels.__getitem__, bins.label.tolist())
        return list(zip(*(column.tolist() for column in columns), named, strict=True))

    def _timed(self, bins: Bins, *more: Any) -> Iterator[Any]:
        columns = bins.start - self._start_ns, bins.end - self._start_ns, *more
        return zip(*(column.tolist() for column in columns), strict=True)

    def _step(self, step: Step) -> int:
        if step.parent is None or step.label is None:
            return -1
        if step not in self._steps:
            parent = self._step(step.parent)
            self._steps[step] = len(self.timeline.steps)
            self.timeline.steps.append((parent, self._labels.of(step.label)))
        return self._steps[step]


def _by_track(recording: IndexedRecording, bins: Bins) -> Iterator[tuple[Any, Bins]]:
    tracks = bins.lane >> TRACK_SHIFT
    firsts = np.flatnonzero(run_starts(tracks)).tolist()
    for first, after in zip(firsts, [*firsts[1:], bins.size], strict=False):
        own = Bins(*(column[first:after] for column in bins))
        yield recording.names.tracks.keys[tracks[first]], own
