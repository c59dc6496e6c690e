"""Turns the kernel's memory events into rows of `allocations`, `page_faults` and `memory`."""

import itertools
import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tracer.capture.abi import const, struct
from tracer.correlate import columns
from tracer.correlate.columns import Array
from tracer.correlate.labels import Labels
from tracer.correlate.stacks import Stacks
from tracer.spec import Allocator, Probe
from tracer.store.frees import EVENT, LiveAllocations

Rows = tuple[str, dict[str, Any]]  # a table, and its columns

_TOTALS_NS = 50 * 10**6  # a device's totals are kept at their lowest, highest and last in this time


@dataclass
class _Stretch:
    """Events of one process between which none was missed."""

    key: int  # the kernel's
    number: int
    last_ns: int = 0
    live: LiveAllocations = field(default_factory=LiveAllocations)


class MemoryEvents:
    """Decodes one session's memory events, and pairs each free with its allocation."""

    def __init__(
        self, probes: Sequence[Probe | None], stacks: Stacks, labels: Labels, clock_offset_ns: int
    ) -> None:
        self._probes = probes
        self._stacks = stacks
        self._labels = labels
        self._clock_offset_ns = clock_offset_ns
        self._stretches: dict[int, _Stretch] = {}  # the current one, by pid
        self._numbers = itertools.count(1)
        self._operators: dict[str | None, int] = {None: 0}
        # By pid and device, the latest allocated and reserved bytes.
        self.device_totals: dict[int, dict[str, tuple[int, int]]] = {}
        self.follows_all = False  # the probes are to stay in, so a process begins with stretch 0

    def decode(self, raw: bytes) -> list[Rows]:
        if not raw:
            return []
        events = columns.records(raw, struct.memory_event)
        is_fault = events["allocator"] == 0
        found = [self._faults(events[is_fault])] if is_fault.any() else []
        events = events[~is_fault]
        if not len(events):
            return found
        devices, picks = self._devices(events)
        is_named = np.array([name is not None for name in devices])[picks]
        for pid in np.unique(events["pid"][is_named]).tolist():
            rows = np.flatnonzero(is_named & (events["pid"] == pid))
            for run in np.split(rows, np.flatnonzero(np.diff(events["stretch"][rows])) + 1):
                found.append(self._allocations(events[run], devices, picks[run]))
            found += self._totals(events[rows], devices, picks[rows])
        return found

    def at_steps(self, marks: Sequence[struct.mark_record]) -> list[Rows]:
        """The sizes that step markers have read."""
        if not (raw := b"".join(bytes(mark) for mark in marks if mark.is_boundary)):
            return []
        read = np.frombuffer(raw, np.dtype(struct.mark_record))
        cpu, gpu = read[read["anonymous_pages"] > 0], read[read["gpu_reserved"] > 0]
        anonymous = cpu["anonymous_pages"] * mmap.PAGESIZE
        of_cpu = {
            "device": columns.texts(["cpu"], np.zeros(len(cpu), np.int8)),
            "resident_bytes": anonymous + np.maximum(cpu["file_pages"], 0) * mmap.PAGESIZE,
            "anonymous_bytes": anonymous,
        }
        found = [("memory", self._reading(cpu, at_step=True) | of_cpu)] if len(cpu) else []
        if len(gpu):
            indices, picks = columns.distinct(gpu["gpu"])
            of_gpu = {
                "device": columns.texts([f"cuda:{index}" for index in indices], picks),
                "allocated_bytes": gpu["gpu_allocated"],
                "reserved_bytes": gpu["gpu_reserved"],
            }
            found.append(("memory", self._reading(gpu, at_step=True) | of_gpu))
        return found

    def _reading(self, records: Array, *, at_step: bool) -> dict[str, Any]:
        time_ns = records["time_ns"].astype(np.int64) + self._clock_offset_ns
        return {
            "time_ns": time_ns,
            "pid": records["pid"],
            "at_step": np.full(len(records), at_step),
        }

    def end(self, pid: int, lost: int) -> list[Rows]:
        """Forget a process. If events were `lost` after its last, a row without a size says so."""
        stretch = self._stretches.pop(pid, None)
        self.device_totals.pop(pid, None)
        if stretch is None or stretch.number or stretch.key % 2**32 == lost % 2**32:
            return []
        values = {"time_ns": stretch.last_ns + 1, "pid": pid, "stretch": next(self._numbers)}
        return [("allocations", {name: np.array([value]) for name, value in values.items()})]

    def _faults(self, events: Array) -> Rows:
        return "page_faults", {
            "time_ns": events["time_ns"].astype(np.int64) + self._clock_offset_ns,
            "pid": events["pid"],
            "tid": events["tid"],
            "address": events["address"],
            "bytes": np.full(len(events), const.FAULT_SAMPLE_BYTES),
            "stack_id": columns.ids(self._stacks.ids_of(events["stack"])),
            "stretch": events["stretch"],
        }

    def _devices(self, events: Array) -> tuple[list[str | None], Array]:
        keys, picks = columns.distinct(
            events["allocator"].astype(np.int64) << 16 | events["device"]
        )
        probes = (self._probes[key >> 16] for key in keys)
        return [
            probe.device(key & 0xFFFF) if isinstance(probe, Allocator) else None
            for key, probe in zip(keys, probes, strict=True)
        ], picks

    def _allocations(self, events: Array, devices: list[str | None], picks: Array) -> Rows:
        stretch = self._stretch(int(events["pid"][0]), int(events["stretch"][0]))
        plain = np.empty(len(events), EVENT)
        plain["address"], plain["bytes"] = events["address"], events["bytes"]
        plain["time_ns"] = time_ns = events["time_ns"].astype(np.int64) + self._clock_offset_ns
        plain["operator"] = self._operator_numbers(events)
        plain["stack_id"] = self._stacks.ids_of(events["stack"])
        plain["link_stack_id"] = self._stacks.ids_of(events["link_stack"])
        paired, allocated_ns = stretch.live.pair(plain)
        stretch.last_ns = int(time_ns.max())
        return "allocations", {
            "time_ns": time_ns,
            "pid": events["pid"],
            "tid": events["tid"],
            "device": columns.texts(devices, picks),
            "bytes": columns.ids(paired["bytes"]),
            "allocated_ns": columns.ids(allocated_ns),
            "operator": columns.texts(list(self._operators), paired["operator"]),
            "stack_id": columns.ids(paired["stack_id"]),
            "link_stack_id": columns.ids(paired["link_stack_id"]),
            "stretch": np.full(len(events), stretch.number),
        }

    def _stretch(self, pid: int, key: int) -> _Stretch:
        stretch = self._stretches.get(pid)
        if stretch is None or stretch.key != key:
            number = 0 if stretch is None and self.follows_all else next(self._numbers)
            stretch = self._stretches[pid] = _Stretch(key, number)
        return stretch

    def _operator_numbers(self, events: Array) -> Array:
        labels, picks = columns.distinct(events["label"])
        functions = np.empty(len(labels), np.int64)
        functions[picks] = events["operator"]
        names = (
            self._labels.of(label, function, None).name if function else None
            for label, function in zip(labels, functions.tolist(), strict=True)
        )
        numbers = [self._operators.setdefault(name, len(self._operators)) for name in names]
        found: Array = np.array(numbers)[picks]
        return found

    def _totals(self, events: Array, devices: list[str | None], picks: Array) -> Iterator[Rows]:
        for pick in np.unique(picks[events["reserved"] > 0]).tolist():
            own = events[picks == pick]
            latest = self.device_totals.setdefault(int(own["pid"][0]), {})
            latest[devices[pick] or ""] = int(own["allocated"][-1]), int(own["reserved"][-1])
            bins = own["time_ns"] // _TOTALS_NS
            by_size, by_time = np.lexsort((own["allocated"], bins)), np.argsort(bins, kind="stable")
            firsts = np.flatnonzero(np.diff(bins[by_time].astype(np.int64), prepend=-1))
            lasts = np.append(firsts[1:], len(own)) - 1
            kept = own[np.unique(np.concatenate([by_size[firsts], by_size[lasts], by_time[lasts]]))]
            values = {
                **self._reading(kept, at_step=False),
                "device": columns.texts(devices, np.full(len(kept), pick)),
                "allocated_bytes": kept["allocated"],
                "reserved_bytes": kept["reserved"],
            }
            yield "memory", values
