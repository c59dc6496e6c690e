"""The series that carry a `target` label."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from tracer.api.metrics.gpus import gpu_gauges
from tracer.api.metrics.public import is_stock_name
from tracer.api.metrics.source import LABEL_LENGTH, Growth, Numbers, add
from tracer.api.metrics.text import Family, Labels, Sample
from tracer.model import kinds
from tracer.model.kinds import Stage, Trait
from tracer.store.activity import OTHER, STEP_BOUNDS_NS, MemoryTotal
from tracer.store.busiest import Busiest
from tracer.store.recording import Recording

MAX_OPERATORS = 20
MAX_LINES = 20
MAX_RANKS = 64
_MAX_DEVICE_SERIES = 64
_MAX_MEMORY_SERIES = 3 * MAX_RANKS
_DEVICE_NAME = re.compile(r"[a-z]{3,16}(:[0-9]{1,3})?")
_OPERATOR_KINDS = frozenset(kinds.having(Trait.OPERATOR))
_STATES = frozenset({"running", "gil", "blocked", "runnable", "device", "queue"})
_STAGES = frozenset(get_args(Stage))
_PLACE_SHOWN_AFTER_NS = 10 * 10**9  # sooner, a healthy job would make a series of every line


def _family(name: str, meaning: str, *labels: str) -> Family:
    return Family(name, meaning, ("target", *labels))


_COVERAGE = (
    _family("target_lost_events_total", "Events that the tracer missed."),
    _family("target_followed_seconds_total", "Time for which processes were followed, summed."),
    _family("target_traced_seconds_total", "Time with every probe in, summed over processes."),
    _family("target_overhead_seconds_total", "Estimated time lost to tracing, summed likewise."),
)
_OPERATORS = (
    _family("operator_calls_total", "Calls observed, for the busiest operators.", "kind", "name"),
    _family("operator_seconds_total", "Their host time, with the calls inside.", "kind", "name"),
)
_LINES = (_family("line_seconds_total", "Sampled time, for the busiest lines.", "line", "state"),)
_RANKS = (
    _family("rank_spans_total", "Spans observed.", "rank"),
    _family("rank_peer_wait_seconds_total", "Time blocked until a collective was done.", "rank"),
    _family("rank_steps_total", "Steps that have ended, also those that tracing slowed.", "rank"),
)
_STEPS = Family(
    "step_duration_seconds", "Steps that tracing did not slow.", ("target",), STEP_BOUNDS_NS
)
_STEP_STAGES = (_family("step_stage_seconds_total", "Sampled time in those steps.", "stage"),)
_COLLECTIVE = ("operation", "backend")
# By kind of span: its count, bytes and duration.
_DEVICE = {
    "launch": (
        _family("launches_total", "Kernel launches and graph replays observed.", "type"),
        None,
        _family("launch_host_seconds_total", "Host time spent launching, not GPU time.", "type"),
    ),
    "memcpy": (
        _family("copies_total", "Copies observed.", "direction"),
        _family("copied_bytes_total", "Bytes in the copies observed.", "direction"),
        _family("copy_host_seconds_total", "Host time spent in calls that copy.", "direction"),
    ),
    "alloc": (
        _family("allocations_total", "Allocations and frees observed.", "action"),
        _family("allocated_bytes_total", "Bytes in the allocations observed.", "action"),
        _family("allocation_host_seconds_total", "Host time spent in them.", "action"),
    ),
    "sync": (
        _family("syncs_total", "Synchronisations observed.", "waits_for"),
        None,
        _family("sync_host_seconds_total", "Host time spent waiting for the GPU.", "waits_for"),
    ),
    "collective": (
        _family("collectives_total", "Collectives observed.", *_COLLECTIVE),
        _family("collective_bytes_total", "Bytes in the collectives observed.", *_COLLECTIVE),
        _family("collective_host_seconds_total", "Host time spent enqueueing.", *_COLLECTIVE),
    ),
}
_UP = _family("target_up", "1 while its recording is written, 0 if that stopped unfinished.")
_PROCESSES = _family("target_processes", "Processes being followed.")
_OVERHEAD = _family("target_overhead_ratio", "Estimated recent slowdown of the worst process.")
_TRACED = _family("target_traced_ratio", "Recent share of time with probes in, at worst.")
_BUDGET = _family("target_budget_ratio", "The most slowdown allowed.")
_JOBS = _family("rank_jobs", "Live recordings of this name that have the rank.", "rank")
_STALLED = _family("rank_stalled_seconds", "Time since a call ended or a thread moved.", "rank")
_STALLED_AT = _family("rank_stalled_line_info", "Where a stalled rank stands.", "rank", "line")
_OOMS = (_family("out_of_memory_total", "Failed allocations, and processes killed.", "type"),)
_ON_DEVICE = ("rank", "device")
_HELD = _family("memory_bytes", "Resident on the CPU, or allocated on a device.", *_ON_DEVICE)
_RESERVED = _family("memory_reserved_bytes", "Reserved by a device's allocator.", *_ON_DEVICE)
_LIMIT = _family("memory_limit_bytes", "The limit of the cgroup with the least room.")
_AVAILABLE = _family("memory_available_bytes", "Left until that limit, or on the host.")


class Target:
    """The counters of all recordings with one name.

    What grows is added to its own series if it has one at that moment, and else to OTHER, so
    nothing ever moves between series.
    """

    def __init__(self, now: int) -> None:
        self._added_ns = now
        self._coverage = [0] * len(_COVERAGE)
        self._operators: dict[Labels, list[int]] = {}
        self._lines: dict[Labels, list[int]] = {}
        self._ranks: dict[Labels, list[int]] = {}
        self._device: dict[Labels, list[int]] = {}
        self._steps: dict[Labels, list[int]] = {}
        self._stages: dict[Labels, list[int]] = {}
        self._ooms: dict[Labels, list[int]] = {("failed",): [0], ("killed",): [0]}
        self._busiest_operators: Busiest[Labels] = Busiest(MAX_OPERATORS)
        self._busiest_lines: Busiest[str] = Busiest(MAX_LINES)

    def add(self, growths: Sequence[Growth], now: int) -> None:
        elapsed_ns, self._added_ns = now - self._added_ns, now
        self._add_operators([row for growth in growths for row in growth.spans], elapsed_ns)
        self._add_lines([row for growth in growths for row in growth.lines], elapsed_ns)
        for growth in growths:
            add(self._coverage, growth.coverage)
            for rank, numbers in growth.ranks:
                fits = (rank,) in self._ranks or len(self._ranks) < MAX_RANKS
                _add_to(self._ranks, (rank if fits else OTHER,), numbers)
            for (kind, name), (count, *_) in growth.spans:
                if kind == "oom":
                    _add_to(self._ooms, ("killed" if name == kinds.KILLED else "failed",), [count])
            if growth.steps:
                _add_to(self._steps, (), growth.steps)
            for stage, numbers in growth.stages:
                _add_to(self._stages, (stage if stage in _STAGES else "other",), numbers)
            for key, numbers in growth.device:
                fits = key in self._device or len(self._device) < _MAX_DEVICE_SERIES
                if key[0] in _DEVICE:
                    _add_to(self._device, key if fits else (key[0], OTHER, ""), numbers)

    def _add_operators(self, rows: list[tuple[tuple[str, str], Numbers]], elapsed_ns: int) -> None:
        rows = [row for row in rows if row[0][0] in _OPERATOR_KINDS]
        weights: Counter[Labels] = Counter()
        for key, numbers in rows:
            if key[1] != OTHER:
                weights[key] += numbers[1]
        self._busiest_operators.update(weights, elapsed_ns)
        for key, numbers in rows:
            is_chosen = key in self._busiest_operators.chosen
            _add_to(self._operators, key if is_chosen else (key[0], OTHER), numbers[:2])

    def _add_lines(self, rows: list[tuple[tuple[str, str], Numbers]], elapsed_ns: int) -> None:
        weights: Counter[str] = Counter()
        for (place, _), (time_ns,) in rows:
            if place != OTHER:
                weights[place] += time_ns
        self._busiest_lines.update(weights, elapsed_ns)
        for (place, state), numbers in rows:
            if state in _STATES:
                is_chosen = place in self._busiest_lines.chosen
                _add_to(self._lines, (place if is_chosen else OTHER, state), numbers)

    def samples(
        self, name: str, recordings: Sequence[Recording], is_public: bool
    ) -> Iterator[Sample]:
        for family, labels, value in (*self._counters(is_public), *self._gauges(recordings)):
            yield family, (name, *labels), value

    def _counters(self, is_public: bool) -> Iterator[Sample]:
        """A sum of hidden series includes those that are no longer chosen, or it would go down."""
        yield from _samples(_COVERAGE, (), self._coverage)
        for key, numbers in self._operators.items():
            is_hidden = is_public and not is_stock_name(*key)
            if is_hidden or key[1] == OTHER or key in self._busiest_operators.chosen:
                yield from _samples(_OPERATORS, key, numbers)
        for key, numbers in self._lines.items():
            if is_public or key[0] == OTHER or key[0] in self._busiest_lines.chosen:
                yield from _samples(_LINES, key, numbers)
        for key, numbers in self._ranks.items():
            yield from _samples(_RANKS, key, numbers)
        for key, numbers in self._steps.items():
            yield _STEPS, key, numbers
        for key, numbers in self._stages.items():
            yield from _samples(_STEP_STAGES, key, numbers)
        for key, numbers in self._ooms.items():
            yield from _samples(_OOMS, key, numbers)
        for key, numbers in self._device.items():
            yield from _samples(_DEVICE[key[0]], key[1:], numbers)

    def _gauges(self, recordings: Sequence[Recording]) -> Iterator[Sample]:
        live = [recording.manifest for recording in recordings if recording.state == "live"]
        if not live:
            if max(recordings, key=lambda r: r.manifest.updated_ns).state == "interrupted":
                yield _UP, (), 0
            return
        yield _UP, (), 1
        yield from gpu_gauges(live)
        yield _PROCESSES, (), sum(not p.exited for manifest in live for p in manifest.processes)
        yield _OVERHEAD, (), max(manifest.recent_overhead_ratio for manifest in live)
        yield _TRACED, (), min(manifest.recent_traced_ratio for manifest in live)
        budgets = [manifest.budget_percent for manifest in live]
        if None not in budgets:
            yield _BUDGET, (), max(budget or 0 for budget in budgets) / 100
        yield from self._memory([total for manifest in live for total in manifest.activity.memory])
        ranks = [rank for manifest in live for rank in manifest.activity.judged(manifest.processes)]
        ranks.sort(key=lambda rank: rank.stalled_ns or 0)
        labels = [rank.rank if (rank.rank,) in self._ranks else OTHER for rank in ranks]
        for label, rank in dict(zip(labels, ranks, strict=True)).items():  # the worst of each
            yield _JOBS, (label,), labels.count(label)
            stalled_ns = rank.stalled_ns or 0
            yield _STALLED, (label,), stalled_ns
            if stalled_ns >= _PLACE_SHOWN_AFTER_NS:
                yield _STALLED_AT, (label, (rank.place or "")[:LABEL_LENGTH]), 1

    def _memory(self, totals: Sequence[MemoryTotal]) -> Iterator[Sample]:
        sums: Counter[tuple[Family, Labels]] = Counter()
        for total in totals:
            rank = total.rank if (total.rank,) in self._ranks else OTHER
            device = total.device if _DEVICE_NAME.fullmatch(total.device) else OTHER
            sums[_HELD, (rank, device)] += total.held_bytes
            if total.reserved_bytes is not None:
                sums[_RESERVED, (rank, device)] += total.reserved_bytes
        yield from ((*key, size) for key, size in list(sums.items())[:_MAX_MEMORY_SERIES])
        if known := [total for total in totals if total.available_bytes is not None]:
            tightest = min(known, key=lambda total: total.available_bytes or 0)
            yield _AVAILABLE, (), tightest.available_bytes or 0
            if tightest.limit_bytes:
                yield _LIMIT, (), tightest.limit_bytes


def _add_to(series: dict[Labels, list[int]], key: Labels, numbers: Numbers) -> None:
    add(series.setdefault(key, [0] * len(numbers)), numbers)


def _samples(
    families: Sequence[Family | None], labels: Labels, numbers: Numbers
) -> Iterator[Sample]:
    for family, number in zip(families, numbers, strict=True):
        if family:
            yield family, labels[: len(family.labels) - 1], number
