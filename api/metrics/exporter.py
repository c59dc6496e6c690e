"""Prometheus metrics, from the manifests alone. docs/reference/metrics.md lists them."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from tracer import __version__
from tracer.api.metrics.public import PublicView
from tracer.api.metrics.source import BUCKETS, LABEL_LENGTH, Growth, Source, add
from tracer.api.metrics.targets import Target
from tracer.api.metrics.text import Family, Sample, render
from tracer.model.kinds import KINDS
from tracer.store.activity import OTHER
from tracer.store.manifest import DURATION_BOUNDS_NS, Manifest
from tracer.store.recording import Recording

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MAX_NAMES = 200
MAX_TARGETS = 64
EXPIRY_NS = 300 * 10**9

_MAX_KINDS = 32
_MAX_REASONS = 64
_MAX_NAMES_OF_KIND = {kind.name: kind.max_series for kind in KINDS.values() if kind.max_series}

_SPANS = Family("spans_total", "Spans observed while probes were in.", ("kind", "name"))
_DURATIONS = Family(
    "span_duration_seconds", "Host time of observed spans.", ("kind", "name"), DURATION_BOUNDS_NS
)
_COVERAGE = (
    Family("lost_events_total", "Events that the tracer missed."),
    Family("followed_seconds_total", "Time for which processes were followed, summed."),
    Family("traced_seconds_total", "Time for which they were traced with every probe in, summed."),
    Family("overhead_seconds_total", "Time for which they were slowed, as estimated, summed."),
)
_SHORTFALLS = Family("shortfalls_total", "What the tracer could not do, by reason.", ("reason",))
_LIVE = Family("live_recordings", "Recordings being written.")
_PROCESSES = Family("processes", "Processes being followed.")
_OVERHEAD = Family("overhead_ratio", "Estimated recent slowdown of the worst process.")
_TRACED = Family("traced_ratio", "Recent share of time with probes in, for the worst process.")
_BUDGET = Family("budget_ratio", "The most slowdown allowed.")
_LAST_FLUSH = Family("last_flush_timestamp_seconds", "When the tracer last wrote to a recording.")
_BUILD = Family("build_info", "The server's version.", ("version",))
_UNREADABLE = Family("unreadable_recordings", "Recordings whose manifest cannot be read.")
_CAPTURE_CPU = Family("capture_cpu_seconds_total", "CPU time of the process that captures.")
_CAPTURE_MEMORY = Family("capture_resident_bytes", "Resident memory of the process that captures.")


class _Admitted:
    """The first few values to ask get series of their own, for good."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._values: set[object] = set()

    def admits(self, value: object) -> bool:
        if len(self._values) < self._most:
            self._values.add(value)
        return value in self._values


class _Overall:
    """The counters without a `target` label. They keep what dead targets added."""

    def __init__(self) -> None:
        self._names = _Admitted(MAX_NAMES)
        self._names_of_kind = {kind: _Admitted(most) for kind, most in _MAX_NAMES_OF_KIND.items()}
        self._kinds = _Admitted(_MAX_KINDS)
        self._reasons = _Admitted(_MAX_REASONS)
        self._spans: dict[tuple[str, str], list[int]] = {}
        self._shortfalls: Counter[str] = Counter()
        self._coverage = [0, 0, 0, 0]

    def add(self, growths: list[Growth]) -> None:
        rows = [row for growth in growths for row in growth.spans]
        for (kind, name), numbers in sorted(rows, key=lambda row: -row[1][1]):
            kind = kind if self._kinds.admits(kind) else OTHER
            own_limit = self._names_of_kind.get(kind)
            fits = (not own_limit or own_limit.admits(name)) and self._names.admits((kind, name))
            key = (kind, name if fits else OTHER)
            add(self._spans.setdefault(key, [0] * (2 + BUCKETS)), numbers)
        for growth in growths:
            add(self._coverage, growth.coverage)
            for reason, (count,) in growth.shortfalls:
                self._shortfalls[reason if self._reasons.admits(reason) else OTHER] += count

    def samples(self) -> Iterator[Sample]:
        for labels, numbers in sorted(self._spans.items()):
            yield _SPANS, labels, numbers[0]
            yield _DURATIONS, labels, numbers[1:]
        for family, number in zip(_COVERAGE, self._coverage, strict=True):
            yield family, (), number
        for reason, count in sorted(self._shortfalls.items()):
            yield _SHORTFALLS, (reason,), count


class Metrics:
    """Turns the manifests of recordings into scrapes whose counters never go down."""

    def __init__(self, paths: Iterable[Path]) -> None:
        """`paths` is iterated anew at each scrape, so recordings may come and go."""
        self._paths = paths
        self._sources: dict[Path, Source] = {}
        self._overall = _Overall()
        self._targets: dict[str, Target] = {}
        self._labels: dict[Path, str] = {}  # of the sources whose series have not expired
        self._rules: set[str] = set()  # the labels that are names of a daemon's rules
        self._public = PublicView()
        self._listed: dict[Path, None] = {}
        self._capture_cpu_ns: Counter[int] = Counter()  # by pid
        self._lock = threading.Lock()
        self._server = CollectorRegistry()
        ProcessCollector(registry=self._server)

    def skip_the_past(self) -> None:
        """Count from now on. To Prometheus, what an earlier server counted would be a spike."""
        with self._lock:
            for path in self._paths:
                self._sources.setdefault(path, Source(path))
            self._read()

    def render(self, is_public: bool = False) -> bytes:
        """The text of a scrape. If it `is_public`, nothing in it names a user's code."""
        with self._lock:
            self._refresh(time.time_ns())
            samples = self._samples(is_public)
            if is_public:
                samples = self._public.samples(samples, self._rules)
            return render(samples) + generate_latest(self._server)

    def _refresh(self, now: int) -> None:
        self._listed = dict.fromkeys(self._paths)
        for path in self._listed.keys() - self._sources.keys():
            self._sources[path] = Source(path)
        # One that is no longer listed is read until it expires, for its last seconds.
        growths = self._read()
        self._overall.add([growth for growth in growths.values() if growth])
        self._expire(now)
        by_target = defaultdict(list)
        for path, growth in growths.items():
            if growth and (recording := self._unexpired(path, now)):
                by_target[self._label(path, recording, now)].append(growth)
        for label, own in by_target.items():
            self._targets[label].add(own, now)

    def _read(self) -> dict[Path, Growth | None]:
        """Copies of a recording count as one, under the path that was counted first."""
        owners = {
            source.recording.manifest.identity: path
            for path, source in self._sources.items()
            if source.recording
        }
        changed: defaultdict[Path, list[Recording]] = defaultdict(list)
        for path, source in sorted(self._sources.items()):
            if recording := source.read():
                changed[owners.setdefault(recording.manifest.identity, path)].append(recording)
        return {
            path: self._sources[path].count(max(copies, key=lambda copy: copy.manifest.recency))
            for path, copies in changed.items()
        }

    def _unexpired(self, path: Path, now: int) -> Recording | None:
        recording = self._sources[path].recording if path in self._sources else None
        return recording if recording and now - recording.manifest.updated_ns < EXPIRY_NS else None

    def _expire(self, now: int) -> None:
        for path in [path for path in self._sources if not self._unexpired(path, now)]:
            self._labels.pop(path, None)
            if path not in self._listed:
                del self._sources[path]
        for label in self._targets.keys() - self._labels.values():
            del self._targets[label]
            self._rules.discard(label)

    def _label(self, path: Path, recording: Recording, now: int) -> str:
        if path not in self._labels:
            label = (recording.manifest.target or recording.name)[:LABEL_LENGTH]
            if label not in self._targets and len(self._targets) >= MAX_TARGETS:
                label = OTHER
            self._labels[path] = label
            if recording.manifest.target_is_rule:
                self._rules.add(label)
            self._targets.setdefault(label, Target(now))
        return self._labels[path]

    def _samples(self, is_public: bool) -> Iterator[Sample]:
        recordings = {path: s.recording for path, s in self._sources.items() if s.recording}
        live = [r.manifest for r in recordings.values() if r.state == "live"]
        yield from self._overall.samples()
        yield from _gauges([recording.manifest for recording in recordings.values()], live)
        yield from self._health(live)
        for name, target in sorted(self._targets.items()):
            own = [recordings[path] for path, label in self._labels.items() if label == name]
            yield from target.samples(name, own, is_public)

    def _health(self, live: list[Manifest]) -> Iterator[Sample]:
        yield _BUILD, (__version__,), 1
        yield _UNREADABLE, (), sum(not self._sources[path].is_readable for path in self._listed)
        oldest_first = sorted(live, key=lambda manifest: manifest.updated_ns)
        latest = {usage.pid: usage for m in oldest_first if (usage := m.activity.capture)}
        for pid, usage in latest.items():
            self._capture_cpu_ns[pid] = max(usage.cpu_ns, self._capture_cpu_ns[pid])
        yield _CAPTURE_CPU, (), self._capture_cpu_ns.total()
        if latest:
            yield _CAPTURE_MEMORY, (), sum(usage.resident_bytes for usage in latest.values())


def _gauges(manifests: list[Manifest], live: list[Manifest]) -> Iterator[Sample]:
    yield _LIVE, (), len(live)
    yield _PROCESSES, (), sum(not p.exited for manifest in live for p in manifest.processes)
    if recent := live or manifests:
        yield _OVERHEAD, (), max(manifest.recent_overhead_ratio for manifest in recent)
        yield _TRACED, (), min(manifest.recent_traced_ratio for manifest in recent)
        if budgets := [m.budget_percent for m in recent if m.budget_percent is not None]:
            yield _BUDGET, (), max(budgets) / 100
        yield _LAST_FLUSH, (), max(manifest.updated_ns for manifest in manifests)
