"""Batches of kernel records in, batches of table rows out."""

import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tracer.analysis.common.launch_queue import with_queue_wait
from tracer.capture import abi
from tracer.capture.abi import const, struct
from tracer.correlate import columns
from tracer.correlate.columns import Array
from tracer.correlate.coverage import Gap
from tracer.correlate.device_waits import DeviceWaits
from tracer.correlate.early_stops import EarlyStops
from tracer.correlate.labels import Columns, Labels
from tracer.correlate.memory import MemoryEvents
from tracer.correlate.samples import Samples
from tracer.correlate.stacks import Stacks
from tracer.correlate.steps.tracker import Mark, Spans, StepTracker
from tracer.correlate.totals import Totals
from tracer.correlate.views import Views
from tracer.model import kinds, text
from tracer.spec import Label, Probe
from tracer.store.manifest import Manifest

_STATUSES = abi.names("STATUS_")
_TIERS = (kinds.WINDOWED, kinds.ALWAYS)
_STAYS_IN = np.isin(range(256), (const.TIER_RARE, const.TIER_FREQUENT)).astype(np.int8)
_ODD = np.uint64(0x9E3779B97F4A7C15)  # to hash with
_FIRST_GAP_ID = 1 << 52  # the kernel's ids count up from 1


class Correlator:
    """Turns one session's kernel records into rows, and hands each batch to `append`."""

    def __init__(
        self,
        manifest: Manifest,
        probes: Sequence[Probe | None],
        views: Views,
        append: Callable[[str, pa.RecordBatch], None],
        source_files: bool | None = None,
    ) -> None:
        self._manifest = manifest
        self._views = views
        self._append = append
        self._stacks = Stacks(views, source_files)
        self._labels = Labels(probes, views, self._stacks, manifest.counters)
        self._early_stops = EarlyStops(self._stacks)
        self._samples = Samples(views, self._stacks)
        self._device_waits = DeviceWaits(views)
        self.memory = MemoryEvents(probes, self._stacks, self._labels, manifest.clock_offset_ns)
        self._gap_ids = itertools.count(_FIRST_GAP_ID)
        self._threads: list[dict[str, Any]] = []
        self.totals = Totals(manifest, views)
        self.steps: StepTracker | None = None  # set by whoever can put markers in
        self._marks: list[struct.mark_record] = []
        self._definers = {
            const.DEFINES_CODE: self._stacks.define_code,
            const.DEFINES_STACK: self._stacks.define_stack,
            const.DEFINES_FIELDS: self._labels.define_fields,
            const.DEFINES_BACKTRACE: self._labels.define_backtrace,
            const.DEFINES_THREAD: self._define_thread,
            const.DEFINES_MARK: self._keep_mark,
        }

    def take(
        self, definitions: Sequence[bytes], spans: bytes, samples: bytes, memory: bytes = b""
    ) -> None:
        for raw in definitions:
            self._definers[raw[0]](raw)
        self._stacks.end_batch()
        named = self._name_spans(spans) if spans else None
        marks = [self._decode_mark(mark) for mark in self._marks]
        of_memory = self.memory.at_steps(self._marks) + self.memory.decode(memory)
        self._marks.clear()
        decoded = {
            "spans": named and self._decode_spans(named),
            "samples": samples and self._samples.decode(samples, self._manifest.clock_offset_ns),
        }
        self._pass_on_definitions()
        if isinstance(decoded["samples"], dict):
            self._device_waits.judge(decoded["samples"], self._manifest.clock_offset_ns)
            self.totals.add_samples(decoded["samples"])
        if self.steps:
            self.steps.take(marks, named, decoded["samples"] or None)
        for table, values in (*decoded.items(), *of_memory):
            if isinstance(values, dict):
                self._append_columns(table, values)

    def _pass_on_definitions(self) -> None:
        self.totals.define(self._stacks.new_frames, self._stacks.new_stacks)
        if self.steps:
            self.steps.define(self._stacks.new_frames, self._stacks.new_stacks)
        for table, rows in (
            ("sources", self._stacks.sources.new_rows),
            ("frames", self._stacks.new_frames),
            ("stacks", self._stacks.new_stacks),
            ("threads", self._threads),
        ):
            if rows:
                self._append(table, columns.rows(table, rows))
                rows.clear()

    def add_gaps(self, pid: int, gaps: Sequence[Gap]) -> None:
        rows = [
            {
                **self._of_process(pid, "gap", gap.reason, gap.start_ns, gap.end_ns),
                "attrs": json.dumps(
                    {"reason": gap.reason} | ({"lost": gap.lost} if gap.lost else {})
                ),
            }
            for gap in gaps
        ]
        if rows:
            self._append("spans", columns.rows("spans", rows))

    def end_memory(self, pid: int, lost: int, killed_ns: int) -> None:
        """Write what a process's end says: that events were `lost`, or that it was killed."""
        for table, values in self.memory.end(pid, lost):
            self._append_columns(table, values)
        if killed_ns:
            row = self._of_process(pid, "oom", kinds.KILLED, killed_ns, killed_ns)
            row |= {"attrs": json.dumps({"device": "cpu"}), "tier": kinds.ALWAYS}
            self.totals.add_moment("oom", kinds.KILLED)
            self._append("spans", columns.rows("spans", [row]))

    def _of_process(
        self, pid: int, kind: str, name: str, start_ns: int, end_ns: int
    ) -> dict[str, Any]:
        """A row of `spans` that no probe made, and that is about a whole process."""
        offset_ns = self._manifest.clock_offset_ns
        return {
            "id": next(self._gap_ids),
            "host": self._manifest.host,
            "pid": pid,
            "tid": pid,
            "rank": self._rank(pid),
            "depth": 0,
            "kind": kind,
            "name": name,
            "start_ns": start_ns + offset_ns,
            "end_ns": end_ns + offset_ns,
            "self_ns": end_ns - start_ns,
            "first_on_stack": False,
            "status": "ok",
        }

    def add_steps(self, pid: int, now: int, is_last: bool) -> None:
        """Write the steps of a process that have ended by `now`."""
        if self.steps and (rows := self.steps.rows(pid, now, is_last)):
            for row in rows:
                row["host"] = self._manifest.host
                row["start_ns"] += self._manifest.clock_offset_ns
                row["end_ns"] += self._manifest.clock_offset_ns
            self.totals.steps.add_steps(pid, rows)
            self._append("steps", columns.rows("steps", rows))
        if is_last:
            self.totals.steps.forget(pid)

    def label(self, key: int) -> Label | None:
        return self._labels.described(key)

    def stack_id(self, key: int) -> int:
        return self._stacks.id_of(key)

    def forget_if_full(self) -> bool:
        """After True, the kernel must define anew whatever it goes on using."""
        tables = [*self._stacks.tables, *self._labels.tables, self._samples.waits]
        if is_full := any(table.is_full for table in tables):
            for table in tables:
                table.turn()
        return is_full

    def _define_thread(self, raw: bytes) -> None:
        record = struct.thread_record.from_buffer_copy(raw)
        self._threads.append(
            {
                "time_ns": record.time_ns + self._manifest.clock_offset_ns,
                "pid": record.pid,
                "tid": record.tid,
                "name": text.decode(bytes(record.name).partition(b"\0")[0]),
            }
        )

    def _rank(self, pid: int) -> int | None:
        view = self._views(pid)
        return view.rank if view else None

    def _append_columns(self, table: str, values: dict[str, Any]) -> None:
        count = len(values["pid"])
        values["host"] = columns.texts([self._manifest.host], np.zeros(count, np.int8))
        pids, picks = columns.distinct(values["pid"])
        ranks = np.array([-1 if (rank := self._rank(pid)) is None else rank for pid in pids])[picks]
        values["rank"] = pa.array(ranks.astype(np.int32), mask=ranks < 0)
        self._append(table, columns.batch(table, count, values))

    def _keep_mark(self, raw: bytes) -> None:
        self._marks.append(struct.mark_record.from_buffer_copy(raw))

    def _decode_mark(self, mark: struct.mark_record) -> Mark:
        label = self._labels.of(mark.label, mark.function, None)
        return Mark(mark, label, self._stacks.id_of(mark.stack))

    def _name_spans(self, raw: bytes) -> Spans:
        spans = columns.records(raw, struct.span)
        stack_ids = self._stacks.ids_of(spans["stack"])
        return Spans(spans, *self._label(spans, stack_ids), stack_ids)

    def _decode_spans(self, named: Spans) -> dict[str, Any]:
        spans, labels, picks, stack_ids = named
        start_ns = spans["start_ns"].astype(np.int64)
        end_ns, statuses = self._true_ends(spans)
        durations_ns = np.maximum(end_ns - start_ns, 0)
        statuses[self._early_stops.find(spans, stack_ids, labels, picks)] = const.STATUS_OK
        self.totals.add_spans(spans, labels, picks, durations_ns)
        start_ns += self._manifest.clock_offset_ns
        attrs = [label.attrs for label in labels]
        if (blocked := self._device_waits.find_blocked(named)).any():
            attrs += [with_queue_wait(each) for each in attrs]
        return {
            "id": spans["id"],
            "parent": columns.ids(spans["parent"]),
            "link": columns.ids(spans["link"]),
            "link_stack_id": columns.ids(self._link_stacks(spans, labels, picks)),
            "pid": spans["pid"],
            "tid": spans["tid"],
            "depth": spans["depth"],
            "kind": columns.texts([label.kind for label in labels], picks),
            "name": columns.texts([label.name for label in labels], picks),
            "start_ns": start_ns,
            "end_ns": start_ns + durations_ns,
            "self_ns": np.maximum(durations_ns - spans["children_ns"].astype(np.int64), 0),
            "first_on_stack": spans["flags"] & const.SPAN_FIRST_ON_STACK,
            "status": columns.texts(_STATUSES[: const.STATUS_DISARMED], statuses),
            "stack_id": columns.ids(stack_ids),
            "attrs": columns.texts(attrs, picks + blocked * len(labels)),
            "tier": columns.texts(_TIERS, _STAYS_IN[spans["tier"]]),
        }

    def _label(self, spans: Array, stack_ids: Array) -> tuple[list[Columns], Array]:
        """The distinct labels, which depend on the stack too, and each row's index among them."""
        pairs, picks = columns.distinct(spans["label"] + stack_ids.astype(np.uint64) * _ODD)
        rows = np.empty(len(pairs), np.int64)
        rows[picks] = np.arange(len(spans))
        keys, functions = spans["label"][rows].tolist(), spans["function"][rows].tolist()
        around = map(self._stacks.surroundings.get, stack_ids[rows].tolist())
        return list(map(self._labels.of, keys, functions, around)), picks

    def _link_stacks(self, spans: Array, labels: list[Columns], picks: Array) -> Array:
        linked = self._stacks.ids_of(spans["link_stack"])
        if not any(label.origin for label in labels):
            return linked
        origins = np.array([label.origin for label in labels])[picks]
        return np.where(origins, origins, linked)

    def _true_ends(self, spans: Array) -> tuple[Array, Array]:
        """A span that outlasted its probes is known to have run only until they went out."""
        end_ns, statuses = spans["end_ns"].astype(np.int64), spans["status"].copy()
        unfinished = (statuses == const.STATUS_DISARMED) | (statuses == const.STATUS_OPEN)
        for row in np.flatnonzero(unfinished).tolist():
            span = spans[row]
            view = self._views(int(span["pid"]))
            until_ns = view and view.disarmed_after(int(span["tier"]), int(span["start_ns"]))
            if until_ns and until_ns <= end_ns[row]:
                end_ns[row], statuses[row] = until_ns, const.STATUS_INFERRED
            elif statuses[row] == const.STATUS_DISARMED:
                statuses[row] = const.STATUS_OPEN
        return end_ns, statuses
