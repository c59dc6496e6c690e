"""Running totals, for the manifest and so for the metrics. Python runs per distinct key."""

import functools
import json
import mmap
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tracer.capture.abi import const
from tracer.correlate.columns import Array, distinct
from tracer.correlate.labels import Columns
from tracer.correlate.totals_named import NamedTotals
from tracer.correlate.totals_sampled import Ranks, SampledTotals, shorten
from tracer.correlate.totals_steps import StepTotals
from tracer.correlate.views import Views
from tracer.model import kinds
from tracer.model.kinds import Trait
from tracer.store.activity import OTHER, DeviceTotal, Usage
from tracer.store.manifest import Manifest

MAX_DEVICE_TOTALS = 64
_NO_PROGRESS = frozenset(kinds.having(Trait.NO_PROGRESS))
_MAX_BYTES = 1 << 44  # more in one call is a misread argument


class _Meaning(NamedTuple):
    """What the spans with one label count as."""

    name: str
    device: tuple[str, str, str] | None = None  # kind, variety and backend
    bytes: int = 0
    waits_for_peers: bool = False


class Totals:
    """Keeps the manifest's totals of spans and samples up to date."""

    def __init__(self, manifest: Manifest, views: Views) -> None:
        self._manifest = manifest
        self._named = NamedTotals(manifest.totals)
        self._device: dict[tuple[str, str, str], DeviceTotal] = {}
        self._ranks = Ranks(manifest.activity.ranks, views)
        self._sampled = SampledTotals(manifest, self._ranks)
        self.steps = StepTotals(manifest, self._ranks)
        self.place_of = self._sampled.place_of
        self._usage_due_ns = 0
        self.count = 0

    def define(
        self, frames: Sequence[Mapping[str, Any]], stacks: Sequence[Mapping[str, Any]]
    ) -> None:
        """New rows of those tables, before the samples that name them."""
        self._sampled.define(frames, stacks)
        self.steps.define(frames, stacks)

    def add_samples(self, samples: Mapping[str, Any]) -> None:
        self._sampled.add(samples)
        self.steps.add_samples(samples)
        if (now := time.monotonic_ns()) >= self._usage_due_ns:
            self._usage_due_ns = now + 10**9
            self._manifest.activity.capture = _own_usage()

    def add_spans(
        self, spans: Array, labels: Sequence[Columns], picks: Array, durations_ns: Array
    ) -> None:
        """`spans` are the kernel's records; `labels[pick]` is the label of each."""
        self.count += len(picks)
        meanings = [_meaning(label) for label in labels]
        names = [
            (label.kind, meaning.name) for label, meaning in zip(labels, meanings, strict=True)
        ]
        self._named.add(names, picks, durations_ns)
        if any(meaning.device for meaning in meanings):
            self._add_device(meanings, picks, durations_ns, spans["status"] != const.STATUS_RAISED)
        has_ended = (spans["status"] == const.STATUS_OK) | (spans["status"] == const.STATUS_RAISED)
        is_work = np.array([label.kind not in _NO_PROGRESS for label in labels])[picks]
        is_wait = np.array([meaning.waits_for_peers for meaning in meanings])[picks]
        ends_ns = np.where(has_ended & is_work, spans["end_ns"], 0)
        pids, owners = distinct(spans["pid"])
        for index, pid in enumerate(pids):
            own, rank = owners == index, self._ranks.of(pid)
            rank.spans += int(np.count_nonzero(own))
            rank.peer_wait_ns += int(durations_ns[own & is_wait].sum())
            if end_ns := int(ends_ns[own].max()):
                end_ns += self._manifest.clock_offset_ns
                rank.progress_ns = max(rank.progress_ns or 0, end_ns)
                rank.watched_ns = max(rank.watched_ns or 0, end_ns)

    def add_moment(self, kind: str, name: str) -> None:
        """Count a span of no length that no probe made."""
        self._named.add([(kind, name)], np.zeros(1, np.int64), np.zeros(1, np.int64))

    def _add_device(
        self, meanings: list[_Meaning], picks: Array, durations_ns: Array, succeeded: Array
    ) -> None:
        """A call that failed, as an allocation may before it is retried, adds only its time."""
        counts = np.bincount(picks[succeeded], minlength=len(meanings)).tolist()
        sums = np.bincount(picks, durations_ns, len(meanings)).tolist()
        for meaning, count, duration_ns in zip(meanings, counts, sums, strict=True):
            if (key := meaning.device) is None:
                continue
            if key not in self._device and len(self._device) >= MAX_DEVICE_TOTALS:
                key = (key[0], OTHER, "")
            if key not in self._device:
                self._device[key] = DeviceTotal(*key)
                self._manifest.activity.device.append(self._device[key])
            total = self._device[key]
            total.count += count
            total.bytes += count * meaning.bytes
            total.duration_ns += int(duration_ns)


def _own_usage() -> Usage:
    resident_pages = int(Path("/proc/self/statm").read_bytes().split()[1])
    return Usage(os.getpid(), time.process_time_ns(), resident_pages * mmap.PAGESIZE)


def _meaning(label: Columns) -> _Meaning:
    if kinds.of(label.kind).variety:
        return _device_meaning(label)
    return _Meaning(shorten(label.name))


@functools.lru_cache(maxsize=2048)
def _device_meaning(label: Columns) -> _Meaning:
    kind, attrs = label.kind, json.loads(label.attrs)
    name = shorten(str(attrs.get("short_name") or label.name))
    # A collective may have three spans. It counts once, where it is handed over.
    if attrs.get("graph") == "captured" or attrs.get("phase", "enqueue") != "enqueue":
        return _Meaning(name, waits_for_peers=attrs.get("phase") == "wait")
    variety = attrs.get(kinds.of(kind).variety)
    if kind == "launch":
        variety = "graph" if variety == "replay" else "kernel"
    elif kind == "alloc":
        variety = attrs.get("mapping") or ("free" if variety else "allocate")
    size = attrs.get("bytes")
    return _Meaning(
        name,
        (kind, shorten(str(variety or "unknown")), shorten(str(attrs.get("backend") or ""))),
        size if isinstance(size, int) and 0 <= size < _MAX_BYTES else 0,
    )
