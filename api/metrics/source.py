"""One recording as the metrics see it: by how much its totals have grown since the last look."""

import dataclasses
import logging
import operator
import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tracer.model.errors import TracerError
from tracer.store.activity import STEP_BOUNDS_NS, Activity, DeviceTotal
from tracer.store.manifest import DURATION_BOUNDS_NS, Manifest
from tracer.store.manifest_file import MANIFEST_NAME
from tracer.store.recording import Recording, open_recording

LABEL_LENGTH = 200
BUCKETS = len(DURATION_BOUNDS_NS) + 1
STEP_BUCKETS = len(STEP_BOUNDS_NS) + 1

Numbers = Sequence[int]

_log = logging.getLogger(__name__)


@dataclass
class Growth:
    """How much each total has grown. Labels are cut to length, so a key may come twice."""

    # By kind and name: count, duration, then the buckets. Only those that grew.
    spans: list[tuple[tuple[str, str], Numbers]] = field(default_factory=list)
    lines: list[tuple[tuple[str, str], Numbers]] = field(default_factory=list)  # place, state
    ranks: list[tuple[str, Numbers]] = field(default_factory=list)  # spans, peer waits, steps
    steps: Numbers | None = None  # duration, then the buckets
    stages: list[tuple[str, Numbers]] = field(default_factory=list)
    # By kind, variety and backend: count, bytes, duration.
    device: list[tuple[tuple[str, ...], Numbers]] = field(default_factory=list)
    shortfalls: list[tuple[str, Numbers]] = field(default_factory=list)
    coverage: Numbers = (0, 0, 0, 0)  # lost events; time followed, traced and lost to overhead


class Source:
    """Reads one recording's manifest whenever it has changed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._signature: tuple[int, int, int] | None = None
        self._marks: dict[Hashable, Numbers] = {}
        self._process_marks: dict[Hashable, Numbers] = {}
        self._has_ended = False
        self.recording: Recording | None = None  # as last counted, from here or from a copy
        self._recency = (0, 0)
        self.is_readable = True

    def read(self) -> Recording | None:
        """Return the recording if it has changed. While it is unreadable, its last values stand."""
        if self._has_ended:
            return None
        try:
            status = os.stat(self._path / MANIFEST_NAME)
            if (
                signature := (status.st_ino, status.st_mtime_ns, status.st_size)
            ) == self._signature:
                return None
            recording = open_recording(self._path)
        except (OSError, TracerError):
            _log.debug("cannot read the manifest of %s", self._path, exc_info=True)
            self.is_readable, self._signature = False, None
            return None
        self.is_readable, self._signature = recording.has_manifest, signature
        if not self.is_readable:
            return None
        self._has_ended = recording.manifest.ended_ns is not None
        return recording

    def count(self, recording: Recording) -> Growth | None:
        """Return what this state of the recording, or of a copy of it, adds to those before."""
        manifest, before = recording.manifest, self.recording
        is_same = before is not None and before.manifest.identity == manifest.identity
        if is_same and recording.path != self._path and manifest.recency <= self._recency:
            return None
        self.recording = dataclasses.replace(recording, path=self._path)
        self._recency = manifest.recency
        growth = self._growth(manifest)
        if before and before.manifest.ended_ns is not None:  # the marks went with that copy
            growth = Growth()
        manifest.totals = []
        if manifest.ended_ns is not None:  # a daemon may keep thousands of these
            self._marks, self._process_marks = {}, {}
            manifest.processes, manifest.notes = [], []
            manifest.activity = Activity()
        return growth

    def _growth(self, manifest: Manifest) -> Growth:
        growth, marks, activity = Growth(), self._marks, manifest.activity
        for total in manifest.totals:
            buckets = [*total.buckets, *[0] * BUCKETS][:BUCKETS]
            numbers = [total.count, total.duration_ns, *buckets]
            if any(grown := _advance(marks, ("span", total.kind, total.name), numbers)):
                growth.spans.append(((_cut(total.kind), _cut(total.name)), grown))
        for line in activity.lines:
            for state, time_ns in line.states_ns.items():
                grown = _advance(marks, ("line", line.place, state), [time_ns])
                growth.lines.append(((_cut(line.place), _cut(state)), grown))
        for rank in activity.ranks:
            numbers = [rank.spans, rank.peer_wait_ns, rank.steps]
            growth.ranks.append((_cut(rank.rank), _advance(marks, ("rank", rank.rank), numbers)))
        if steps := activity.steps:
            buckets = [*steps.buckets, *[0] * STEP_BUCKETS][:STEP_BUCKETS]
            growth.steps = _advance(marks, "steps", [steps.duration_ns, *buckets])
            for stage, time_ns in steps.stages_ns.items():
                growth.stages.append((stage, _advance(marks, ("stage", stage), [time_ns])))
        for calls in activity.device:
            key = _device_key(calls)
            grown = _advance(marks, ("device", key), [calls.count, calls.bytes, calls.duration_ns])
            growth.device.append((key, grown))
        for reason, count in manifest.counters.items():
            growth.shortfalls.append((_cut(reason), _advance(marks, ("reason", reason), [count])))
        growth.coverage = self._coverage(manifest)
        return growth

    def _coverage(self, manifest: Manifest) -> Numbers:
        """Process by process, since the oldest leave the manifest."""
        sums, marks = [0, 0, 0, 0], {}
        for info in manifest.processes:
            key: Hashable = (info.pid, info.started_ns)
            followed_ns = info.until_ns - info.started_ns
            numbers = [info.lost_events, followed_ns, info.traced_ns, info.overhead_ns]
            add(sums, _advance(self._process_marks, key, numbers))
            marks[key] = self._process_marks[key]
        self._process_marks = marks
        return sums


def add(sums: list[int], numbers: Numbers) -> None:
    sums[:] = map(operator.add, sums, numbers)


def _advance(marks: dict[Hashable, Numbers], key: Hashable, numbers: Numbers) -> Numbers:
    """How far each number has passed the highest that it has been."""
    before = marks.setdefault(key, zeros := [0] * len(numbers))
    if numbers == before:
        return zeros
    grown = list(map(operator.sub, numbers, before))
    if min(grown) < 0:
        return _advance(marks, key, list(map(max, before, numbers)))
    marks[key] = numbers
    return grown


def _device_key(calls: DeviceTotal) -> tuple[str, ...]:
    return _cut(calls.kind), _cut(calls.variety), _cut(calls.backend)


def _cut(text: str) -> str:
    return text[:LABEL_LENGTH]
