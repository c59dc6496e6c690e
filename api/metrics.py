"""Prometheus metrics, from the manifests alone."""

import contextlib
import itertools
import threading
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from tracer.errors import TracerError
from tracer.store.manifest import DURATION_BOUNDS_NS, Manifest
from tracer.store.recording import Recording, open_recording

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MOST_NAMES = 200
OTHER = "(other)"

_MOST_KINDS = 32
_MOST_REASONS = 64
_LABEL_LENGTH = 200
_BOUNDS = [*(repr(bound / 1e9) for bound in DURATION_BOUNDS_NS), "+Inf"]


class _Admitted:
    """The first few values to ask get series of their own, for good.

    If a value could gain or lose one later, it would take its count out of a counter.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._values: set[object] = set()

    def admits(self, value: object) -> bool:
        if len(self._values) < self._most:
            self._values.add(value)
        return value in self._values


class Metrics:
    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths
        self._recordings: dict[Path, Recording] = {}
        self._names = _Admitted(MOST_NAMES)
        self._kinds = _Admitted(_MOST_KINDS)
        self._reasons = _Admitted(_MOST_REASONS)
        self._highest: dict[object, int] = {}
        self._lock = threading.Lock()
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def render(self) -> bytes:
        with self._lock:
            for path in self._paths:
                # While a manifest is unreadable, its last values stand.
                with contextlib.suppress(TracerError):
                    if (recording := open_recording(path)).has_manifest:
                        self._recordings[path] = recording
            return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        manifests = [recording.manifest for recording in self._recordings.values()]
        yield from self._span_metrics(manifests)
        yield from self._counters(manifests)
        yield from self._gauges(manifests)

    def _span_metrics(self, manifests: list[Manifest]) -> Iterator[Metric]:
        series: dict[tuple[str, str], list[int]] = {}  # count, duration, then the buckets
        totals = [total for manifest in manifests for total in manifest.totals]
        for total in sorted(totals, key=lambda total: -total.duration_ns):
            kind, name = total.kind[:_LABEL_LENGTH], total.name[:_LABEL_LENGTH]
            kind = kind if self._kinds.admits(kind) else OTHER
            name = name if self._names.admits((kind, name)) else OTHER
            sums = series.setdefault((kind, name), [0] * (2 + len(_BOUNDS)))
            values = [total.count, total.duration_ns, *total.buckets[: len(_BOUNDS)]]
            for index, value in enumerate(values):
                sums[index] += value

        spans = CounterMetricFamily(
            "tracer_spans", "Spans observed while probes were in.", labels=["kind", "name"]
        )
        durations = HistogramMetricFamily(
            "tracer_span_duration_seconds", "Durations of observed spans.", labels=["kind", "name"]
        )
        for labels, sums in sorted(series.items()):
            count, duration_ns, *buckets = (
                self._never_lower((labels, index), value) for index, value in enumerate(sums)
            )
            spans.add_metric(labels, count)
            cumulative = list(zip(_BOUNDS, itertools.accumulate(buckets), strict=True))
            durations.add_metric(labels, cumulative, duration_ns / 1e9)
        yield spans
        yield durations

    def _counters(self, manifests: list[Manifest]) -> Iterator[Metric]:
        processes = [process for manifest in manifests for process in manifest.processes]
        lost = self._never_lower("lost", sum(process.lost_events for process in processes))
        yield CounterMetricFamily("tracer_lost_events", "Events that the tracer missed.", lost)
        for name, meaning, values_ns in (
            ("followed", "followed", [p.until_ns - p.started_ns for p in processes]),
            ("traced", "traced with every probe in", [p.traced_ns for p in processes]),
            ("overhead", "slowed, as estimated", [p.overhead_ns for p in processes]),
        ):
            yield CounterMetricFamily(
                f"tracer_{name}_seconds",
                f"Time for which processes were {meaning}, summed.",
                self._never_lower(name, sum(values_ns)) / 1e9,
            )

        reasons: Counter[str] = Counter()
        for manifest in manifests:
            for reason, count in manifest.counters.items():
                reason = reason[:_LABEL_LENGTH]
                reasons[reason if self._reasons.admits(reason) else OTHER] += count
        shortfalls = CounterMetricFamily(
            "tracer_shortfalls", "What the tracer could not do, by reason.", labels=["reason"]
        )
        for reason, count in sorted(reasons.items()):
            shortfalls.add_metric([reason], self._never_lower(("reason", reason), count))
        yield shortfalls

    def _gauges(self, manifests: list[Manifest]) -> Iterator[Metric]:
        live = [r.manifest for r in self._recordings.values() if r.state == "live"]
        yield GaugeMetricFamily("tracer_live_recordings", "Recordings being written.", len(live))
        yield GaugeMetricFamily(
            "tracer_processes",
            "Processes being followed.",
            sum(not process.exited for manifest in live for process in manifest.processes),
        )
        if not manifests:
            return
        recent = live or manifests
        yield GaugeMetricFamily(
            "tracer_overhead_ratio",
            "Estimated recent slowdown of the worst process.",
            max(manifest.recent_overhead_ratio for manifest in recent),
        )
        yield GaugeMetricFamily(
            "tracer_traced_ratio",
            "Recent share of time with probes in, for the worst process.",
            min(manifest.recent_traced_ratio for manifest in recent),
        )
        if budgets := [m.budget_percent for m in recent if m.budget_percent is not None]:
            yield GaugeMetricFamily(
                "tracer_budget_ratio", "The most slowdown allowed.", max(budgets) / 100
            )
        yield GaugeMetricFamily(
            "tracer_last_flush_timestamp_seconds",
            "When the tracer last wrote to a recording.",
            max(manifest.updated_ns for manifest in manifests) / 1e9,
        )

    def _never_lower(self, series: object, value: int) -> int:
        self._highest[series] = max(value, self._highest.get(series, 0))
        return self._highest[series]
