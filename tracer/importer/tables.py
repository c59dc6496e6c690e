"""The rows of a recording's tables of events, from one trace."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tracer.correlate.columns import Array, batch, ids, texts
from tracer.importer import labels
from tracer.importer.events import Trace
from tracer.importer.nesting import at
from tracer.importer.processes import Owners
from tracer.importer.spans import Spans
from tracer.model import kinds
from tracer.store.frees import EVENT, LiveAllocations

_BATCH_ROWS = 131_072
_SAMPLES = 20_000  # for each thread, unless they would be closer or further apart than these
_SAMPLE_INTERVALS_NS = 1_000, 10_000_000
_MAX_SAMPLES = 1_000_000
_MEMORY_READINGS = 2_000  # for each device
_OPTIMIZER_STEP = "Optimizer.step#"

Batches = Iterator[tuple[str, pa.RecordBatch]]


class Tables:
    """Makes the batches of each table."""

    def __init__(self, trace: Trace, spans: Spans, owners: Owners, first_id: int) -> None:
        self._trace, self._spans, self._owners, self._first_id = trace, spans, owners, first_id
        self._sampled = self._sample()
        memory = trace.memory = trace.memory[np.argsort(trace.memory["start"], kind="stable")]
        self._memory_stacks = spans.stack_at(memory["thread"], memory["start"])

    def stack_ids(self) -> list[int]:
        """Those that some row names."""
        used = self._spans.stack_ids, self._sampled["stack_id"], self._memory_stacks
        return [each for column in used for each in np.unique(column).tolist()]

    def batches(self, first_step: dict[int, int]) -> Batches:
        """`first_step` has, by pid, the index for the next step that has no number of its own."""
        yield from self._steps(first_step)
        yield from self._allocations()
        yield from self._readings()
        yield from self._device_activity()
        yield from self._samples()
        yield from self._span_rows()

    def _span_rows(self) -> Batches:
        spans, meanings = self._spans, self._trace.call_labels.meanings
        rows, self_ns = spans.rows, spans.self_times()
        for part in _in_batches(np.lexsort([-spans.nesting.depths, rows["end"]])):
            numbers, picks = np.unique(rows["label"][part], return_inverse=True)
            used = [meanings[number] for number in numbers.tolist()]
            same = np.zeros(len(part), np.int32)
            columns = {
                **self._owners.columns(rows["thread"][part]),
                "id": part + self._first_id,
                "parent": self._ids(spans.parents[part]),
                "link": self._ids(spans.links[part]),
                "depth": spans.nesting.depths[part],
                "kind": texts([label.kind for label in used], picks),
                "name": texts([label.name for label in used], picks),
                "attrs": texts([label.attrs for label in used], picks),
                "start_ns": rows["start"][part],
                "end_ns": rows["end"][part],
                "self_ns": self_ns[part],
                "first_on_stack": spans.is_first[part],
                "status": texts(["ok"], same),
                "tier": texts([kinds.WINDOWED], same),
                "stack_id": ids(spans.stack_ids[part]),
                "link_stack_id": ids(spans.link_stack_ids[part]),
            }
            yield "spans", batch("spans", len(part), columns)

    def _ids(self, positions: Array) -> Any:
        return ids(np.where(positions < 0, 0, positions.astype(np.int64) + self._first_id))

    def _device_activity(self) -> Batches:
        rows, meanings = self._trace.device, self._trace.device_labels.meanings
        for part in _in_batches(np.argsort(rows["end"], kind="stable")):
            numbers, picks = np.unique(rows["label"][part], return_inverse=True)
            used = [meanings[number] for number in numbers.tolist()]
            columns = {
                **self._owners.columns(self._spans.launch_threads[part]),
                "start_ns": rows["start"][part],
                "end_ns": rows["end"][part],
                "launch_ns": ids(self._spans.launch_times[part]),
                "correlation": _unless_negative(rows["number"][part]),
            }
            for name in ("kind", "name", "attrs"):
                columns[name] = texts([getattr(label, name) for label in used], picks)
            for name in ("device", "stream", "bytes"):
                kind = pa.int32() if name == "device" else pa.int64()
                columns[name] = pa.array([getattr(each, name) for each in used], kind).take(picks)
            yield "device_activity", batch("device_activity", len(part), columns)

    def _steps(self, first_step: dict[int, int]) -> Batches:
        """The profiler's own steps, or else from one step of the busiest optimizer to the next."""
        rows, numbering = self._spans.rows, self._trace.call_labels
        indices = numbering.column(_step_number, np.int64)[rows["label"]]
        steps, marker = rows[indices >= 0], labels.STEP
        indices = indices[indices >= 0]
        if not len(steps):
            is_marker = numbering.column(lambda label: label.name.startswith(_OPTIMIZER_STEP))
            steps = rows[is_marker[rows["label"]] & self._spans.is_first]
            if len(steps) < 2:
                return
            for column in ("label", "thread"):
                steps = steps[steps[column] == np.bincount(steps[column]).argmax()]
            # An optimizer that calls its base class's `step` has the range twice.
            steps = steps[np.append(True, steps["start"][1:] >= steps["end"][:-1])]
            marker, pid = numbering.meanings[steps["label"][0]].name, self._owners.main.pid
            steps["end"][:-1] = steps["start"][1:]
            steps = steps[:-1]
            indices = np.arange(len(steps)) + first_step.get(pid, 0)
            first_step[pid] = first_step.get(pid, 0) + len(steps)
        same = np.zeros(len(steps), np.int32)
        columns = {
            **self._owners.columns(steps["thread"]),
            "index": indices,
            "start_ns": steps["start"],
            "end_ns": steps["end"],
            "traced": same == 0,
            "slowed": same != 0,  # no more than any other
            "marker": texts([marker], same),
            "marker_kind": texts(["imported"], same),
        }
        yield "steps", batch("steps", len(steps), columns)

    def _sample(self) -> dict[str, Array]:
        """Read the Python stack, at even intervals, of each thread that calls the framework."""
        python, calls = self._trace.python, self._spans.rows
        threads = np.unique(python["thread"])
        if len(calls):
            threads = np.intersect1d(threads, calls["thread"][~self._spans.is_of(["gc"])])
        start_ns, length_ns = self._owners.start_ns, self._owners.end_ns - self._owners.start_ns
        interval_ns = max(
            int(np.clip(length_ns // _SAMPLES, *_SAMPLE_INTERVALS_NS)),
            length_ns * len(threads) // _MAX_SAMPLES,
        )
        count = length_ns // interval_ns if len(threads) else 0
        times = np.repeat(start_ns + interval_ns * np.arange(1, count + 1), len(threads))
        threads = np.tile(threads, count)
        stack_ids = self._spans.stack_at(threads, times)
        columns = {"thread": threads, "time_ns": times, "stack_id": stack_ids}
        columns["weight_ns"] = np.full(len(times), interval_ns)
        return {name: column[stack_ids > 0] for name, column in columns.items()}

    def _samples(self) -> Batches:
        for part in _in_batches(np.arange(len(self._sampled["thread"]))):
            columns: dict[str, Any] = {name: each[part] for name, each in self._sampled.items()}
            columns |= self._owners.columns(columns["thread"])
            columns["state"] = texts(["unknown"], np.zeros(len(part), np.int32))
            yield "samples", batch("samples", len(part), columns)

    def _allocations(self) -> Batches:
        rows, spans = self._trace.memory, self._spans
        names = [None, *(label.name for label in self._trace.call_labels.meanings)]
        inside = spans.nesting.around(rows["thread"], rows["start"])
        operators = at(spans.rows["label"], at(spans.operators, inside, -1), -1) + 1
        stack_ids = np.where(self._memory_stacks, self._memory_stacks, at(spans.stack_ids, inside))
        link_stack_ids = at(spans.node_stack_ids, inside)
        live = [LiveAllocations() for _ in self._trace.memory_devices.meanings]
        for whole in _in_batches(np.arange(len(rows))):
            for device in np.unique(rows["label"][whole]).tolist():
                part = whole[rows["label"][whole] == device]
                events = np.zeros(len(part), EVENT)
                events["address"], events["bytes"] = rows["address"][part], rows["size"][part]
                events["time_ns"], events["operator"] = rows["start"][part], operators[part]
                events["stack_id"], events["link_stack_id"] = stack_ids[part], link_stack_ids[part]
                events, allocated_ns = live[device].pair(events)
                for name in ("operator", "stack_id", "link_stack_id"):
                    events[name][(events["bytes"] <= 0) & (allocated_ns == 0)] = 0
                numbers, picks = np.unique(events["operator"], return_inverse=True)
                columns = {
                    **self._owners.columns(rows["thread"][part]),
                    **{name: ids(events[name]) for name in ("bytes", "stack_id", "link_stack_id")},
                    "time_ns": events["time_ns"],
                    "device": texts(self._trace.memory_devices.meanings, rows["label"][part]),
                    "allocated_ns": ids(allocated_ns),
                    "operator": texts([names[number] for number in numbers.tolist()], picks),
                    "stretch": np.zeros(len(part), np.int64),
                }
                yield "allocations", batch("allocations", len(part), columns)

    def _readings(self) -> Batches:
        """The allocator's totals: the highest in each short stretch of time, and the last."""
        rows, devices = self._trace.memory, self._trace.memory_devices
        # The CPU's total is only of what was allocated while the profiler ran.
        rows = rows[(rows["allocated"] >= 0) & devices.column("cpu".__ne__)[rows["label"]]]
        if not len(rows):
            return
        stretch_ns = (self._owners.end_ns - self._owners.start_ns) // _MEMORY_READINGS + 1
        cells = (rows["start"] - self._owners.start_ns) // stretch_ns << 32 | rows["label"]
        order = np.lexsort([-rows["allocated"], cells])
        highest = order[np.unique(cells[order], return_index=True)[1]]
        last = len(rows) - 1 - np.unique(rows["label"][::-1], return_index=True)[1]
        rows = rows[np.union1d(highest, last)]
        columns = {
            **self._owners.columns(rows["thread"]),
            "time_ns": rows["start"],
            "device": texts(devices.meanings, rows["label"]),
            "at_step": np.zeros(len(rows), bool),
            "allocated_bytes": rows["allocated"],
            "reserved_bytes": _unless_negative(rows["reserved"]),
        }
        yield "memory", batch("memory", len(rows), columns)


def _step_number(label: labels.Call) -> int:
    return int(json.loads(label.attrs).get("step", -1)) if label.name == labels.STEP else -1


def _unless_negative(values: Array) -> Any:
    return pa.array(np.ascontiguousarray(values), mask=values < 0)


def _in_batches(positions: Array) -> Iterator[Array]:
    for start in range(0, len(positions), _BATCH_ROWS):
        yield positions[start : start + _BATCH_ROWS]
