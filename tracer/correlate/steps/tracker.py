"""Feeds each process's step finder, and makes rows of the steps that they find."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tracer.analysis.common.stages import mark_of
from tracer.capture.abi import const, struct
from tracer.correlate.columns import Array, distinct
from tracer.correlate.labels import Columns
from tracer.correlate.steps.finder import Step, StepFinder
from tracer.correlate.steps.markers import Markers
from tracer.correlate.steps.numbering import Numbering
from tracer.correlate.steps.sightings import SIGHTING, Candidate
from tracer.model import kinds
from tracer.model.step_rule import StepRule
from tracer.spec import Call, Interval, Probe
from tracer.store.frames import Frame

_INCIDENTAL = frozenset(kinds.having(kinds.Trait.INCIDENTAL))
_NOT_STEPS = ("import", "data", "compile")  # however evenly their loops run
_SETTLING_NS = 100 * 10**6  # for the supervisor to say that a window has closed
_MAX_REMEMBERED = 100_000


class Spans(NamedTuple):
    """A batch of the kernel's records, with what the correlator has made of them."""

    records: Array
    labels: list[Columns]  # each is of one function and one stack
    picks: Array
    stack_ids: Array


class Mark(NamedTuple):
    """One hit of a marker."""

    record: struct.mark_record
    label: Columns
    stack_id: int


@dataclass
class _Process:
    finder: StepFinder
    marks: list[tuple[int, ...]] = field(default_factory=list)
    unjudged: dict[tuple[int, int], Candidate] = field(default_factory=dict)  # by label and stack
    steps: list[Step] = field(default_factory=list)
    busy: Counter[int] = field(default_factory=Counter)  # by thread: busy samples, less the blocked


class StepTracker:
    """The steps of one recording. Python runs once for each mark, and never for each span."""

    def __init__(
        self,
        rule: StepRule,
        probes: Sequence[Probe | None],
        markers_of: Callable[[int], Markers | None],
        place_of: Callable[[int], str | None],
        clock: Callable[[], int] = time.monotonic_ns,
    ) -> None:
        """`markers_of` takes a pid, and `place_of` a stack's id."""
        self._rule = rule
        self._probes = probes
        self._markers_of = markers_of
        self._place_of = place_of
        self._clock = clock
        self._processes: dict[int, _Process] = {}
        self._numbering = Numbering()
        self._frames_at_line: set[int] = set()
        self._stacks_at_line: set[int] = set()
        self._aside: set[int] = set()  # frames and stacks in those; their ids are one series
        self.has_found = False

    def define(
        self, frames: Sequence[Mapping[str, Any]], stacks: Sequence[Mapping[str, Any]]
    ) -> None:
        """Take new rows of those tables, before the marks and spans that name them."""
        for frame in frames:
            if self._rule.kind == "line" and self._rule.is_at(frame["file"], frame["line"]):
                self._frames_at_line.add(frame["frame_id"])
            if mark_of(Frame(frame["file"], None, frame["function"], False, None)) in _NOT_STEPS:
                self._aside.add(frame["frame_id"])
        for stack in stacks:
            for of_frames, into in (
                (self._frames_at_line, self._stacks_at_line),
                (self._aside, self._aside),
            ):
                if len(into) < _MAX_REMEMBERED and not of_frames.isdisjoint(stack["frame_ids"]):
                    into.add(stack["stack_id"])

    def take(self, marks: Sequence[Mark], spans: Spans | None, samples: Any) -> None:
        """Take one batch. `samples` are columns of that table, or None."""
        for mark in marks:
            self._take_mark(*mark)
        if spans:
            self._take_spans(spans)
        if samples:
            self._take_samples(samples)
        self._advance(self._clock())

    def _take_mark(self, mark: struct.mark_record, label: Columns, stack_id: int) -> None:
        if (process := self._process(mark.pid)) is None:
            return
        finder = process.finder
        candidate = self._candidate(mark.function, label, stack_id)
        finder.nominees.count_mark(mark.function)
        if not mark.is_boundary:
            process.unjudged[mark.label, mark.stack] = candidate
        if self._is_wanted(finder, candidate) and not self._comes_as_span(finder, candidate):
            number = finder.candidates.number(candidate)
            process.marks.append((mark.time_ns, mark.tid, number, mark.cues, mark.stretch))

    def _take_spans(self, spans: Spans) -> None:
        pids, owners = distinct(spans.records["pid"])
        for index, pid in enumerate(pids):
            process = self._process(pid)
            if process and self._needs_spans(process.finder):
                self._take_spans_of(process, spans, np.flatnonzero(owners == index))

    def _take_samples(self, samples: Mapping[str, Any]) -> None:
        if all(process.finder.marker for process in self._processes.values()):
            return
        is_blocked = samples["state"].indices.to_numpy() == const.STATE_BLOCKED
        keys = np.column_stack([samples["pid"], samples["tid"], is_blocked])
        rows, counts = np.unique(keys, axis=0, return_counts=True)
        for (pid, tid, blocked), count in zip(rows.tolist(), counts.tolist(), strict=True):
            if (process := self._processes.get(pid)) and len(process.busy) < _MAX_REMEMBERED:
                process.busy[tid] += -count if blocked else count

    def _advance(self, now: int) -> None:
        """Act on all that was taken since the last time."""
        for process in self._processes.values():
            finder = process.finder
            if process.marks:
                finder.add(np.array(process.marks, SIGHTING))
                process.marks.clear()
            process.steps += finder.take_steps(now)
            for (label, stack), candidate in process.unjudged.items():
                if finder.is_marker(candidate):
                    finder.markers.set_boundary(label, stack)
                elif finder.ignores_name(candidate):
                    finder.markers.ignore(label)
            process.unjudged.clear()

    def rows(self, pid: int, now: int, is_last: bool = False) -> list[dict[str, Any]]:
        """The process's new rows of `steps`, in the monotonic clock's time."""
        if (process := self._processes.get(pid)) is None:
            return []
        until_ns = now if is_last else now - _SETTLING_NS
        steps = sorted((s for s in process.steps if s.end_ns <= until_ns), key=lambda s: s.end_ns)
        process.steps = [step for step in process.steps if step.end_ns > until_ns]
        markers = process.finder.markers
        is_rank = markers.rank is not None
        # Ranks wait for each other, so probes in any of them slow all.
        peers = [each.finder.markers for each in self._processes.values()] if is_rank else []
        peers = [peer for peer in peers if peer.rank is not None] or [markers]
        numbers = self._numbering.number(pid, steps, is_rank and self._rule.kind != "range")
        rows = [
            {
                "pid": pid,
                "tid": step.tid,
                "rank": markers.rank,
                "index": index,
                "start_ns": step.start_ns,
                "end_ns": step.end_ns,
                "traced": markers.was_traced(step.start_ns, step.end_ns),
                "slowed": any(peer.was_slowed(step.start_ns, step.end_ns) for peer in peers),
                "marker": step.marker.name,
                "marker_kind": step.marker.kind,
                "marker_place": self._place_of(step.marker.stack_id),
            }
            for index, step in zip(numbers, steps, strict=True)
            if index is not None
        ]
        self.has_found |= bool(rows)
        if is_last:
            del self._processes[pid]
            self._numbering.forget(pid)
        return rows

    def _process(self, pid: int) -> _Process | None:
        if pid not in self._processes:
            if self._rule.kind == "off" or (markers := self._markers_of(pid)) is None:
                return None
            busy: Counter[int] = Counter()
            # A pool's thread that mostly waits for work has no loop, however regular the work.
            finder = StepFinder(
                self._rule, markers, self._stacks_at_line, lambda tid: tid == pid or busy[tid] > 0
            )
            self._processes[pid] = _Process(finder, busy=busy)
        return self._processes[pid]

    def _candidate(self, function: int, label: Columns, stack_id: int) -> Candidate:
        probe = self._probes[function] if function < len(self._probes) else None
        hint = probe.step_hint if isinstance(probe, Call | Interval) else None
        applies = hint and self._rule.kind == "auto" and label.name.startswith(hint.prefix)
        if self._rule.kind in ("range", "op"):
            stack_id = 0  # every such call counts, wherever it is made
        return Candidate(function, label.kind, label.name, stack_id, hint if applies else None)

    def _is_wanted(self, finder: StepFinder, candidate: Candidate) -> bool:
        if self._rule.kind == "auto" and not candidate.priority:
            stack_id = candidate.stack_id
            if not stack_id or stack_id in self._aside or candidate.kind in _INCIDENTAL:
                return False
        return finder.may_choose(candidate)

    def _comes_as_span(self, finder: StepFinder, candidate: Candidate) -> bool:
        is_marked = candidate.priority or self._rule.kind == "range"
        return finder.markers.traces_every_call and not is_marked

    def _needs_spans(self, finder: StepFinder) -> bool:
        if finder.marker is None or self._rule.kind in ("range", "op"):
            return True
        return finder.markers.traces_every_call and not finder.marker.priority

    def _take_spans_of(self, process: _Process, spans: Spans, rows: Array) -> None:
        finder, records, picks = process.finder, spans.records[rows], spans.picks[rows]
        used, firsts = np.unique(picks, return_index=True)
        wanted = {}
        for pick, first in zip(used.tolist(), firsts.tolist(), strict=True):
            function, stack_id = int(records["function"][first]), int(spans.stack_ids[rows[first]])
            candidate = self._candidate(function, spans.labels[pick], stack_id)
            may_mark = not candidate.priority and self._is_wanted(finder, candidate)
            if may_mark and (candidate == finder.marker or finder.candidates.admit(candidate)):
                wanted[pick] = candidate
        is_wanted = np.isin(picks, list(wanted))
        if self._rule.kind == "range":
            is_wanted &= records["tier"] == const.TIER_FREQUENT  # others are seen only in windows
            self._take_ranges(process, records[is_wanted], [wanted[p] for p in picks[is_wanted]])
            return
        if self._rule.kind != "op":
            is_wanted &= records["flags"] & const.SPAN_FIRST_ON_STACK != 0
        if finder.markers.traces_every_call:
            self._sight(finder, records[is_wanted], picks[is_wanted], wanted)
        else:
            self._nominate(finder, records, [wanted[p] for p in np.unique(picks[is_wanted])])

    def _take_ranges(self, process: _Process, ranges: Array, markers: list[Candidate]) -> None:
        columns = (ranges[name].tolist() for name in ("tid", "start_ns", "end_ns", "status"))
        for marker, tid, start_ns, end_ns, status in zip(markers, *columns, strict=True):
            if status in (const.STATUS_OK, const.STATUS_RAISED):
                process.steps.append(Step(tid, start_ns, end_ns, marker))
                process.finder.add_duration(end_ns - start_ns)

    def _sight(
        self, finder: StepFinder, records: Array, picks: Array, wanted: Mapping[int, Candidate]
    ) -> None:
        if not len(records):
            return
        numbers = np.zeros(picks.max() + 1, np.int64)
        for pick in np.unique(picks).tolist():
            numbers[pick] = finder.candidates.number(wanted[pick])
        sightings = np.zeros(len(records), SIGHTING)
        sightings["time_ns"], sightings["tid"] = records["start_ns"], records["tid"]
        sightings["candidate"], sightings["cues"] = numbers[picks], finder.markers.cues
        sightings["stretch"] = -1 - finder.markers.lost_spans
        finder.add(sightings)

    def _nominate(self, finder: StepFinder, records: Array, eligible: list[Candidate]) -> None:
        functions, counts = np.unique(records["function"], return_counts=True)
        for candidate in eligible:
            probe = self._probes[candidate.function]
            # Arguments such as shapes would give one call a new key at every step.
            is_plain = isinstance(probe, Call | Interval) and probe.label.name == candidate.name
            finder.needs_reading[candidate.function] = not is_plain
        finder.nominees.count_spans(
            dict(zip(functions.tolist(), counts.tolist(), strict=True)),
            (candidate.function for candidate in eligible),
            int(records["end_ns"].max()) - int(records["start_ns"].min()),
        )
