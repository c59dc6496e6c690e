"""Running totals of steps: a histogram of their times, their stages, and the latest slow ones."""

import bisect
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median_low
from typing import Any

import numpy as np

from tracer.analysis.common.stages import STAGES, Mark, mark_of, stage_of_marks
from tracer.correlate.columns import Array, filled
from tracer.correlate.recent import Recent
from tracer.correlate.totals_sampled import Ranks
from tracer.store.activity import MIN_SLOW_FACTOR, STEP_BOUNDS_NS, SlowStep, StepTotal
from tracer.store.frames import Frame
from tracer.store.manifest import Manifest

_REMEMBERED = 40_000
_RECENT_STEPS, _MIN_RECENT_STEPS = 100, 10
_MIN_TRACED_STEPS = 3
_MIN_UNSLOWED_SHARE = 0.2  # as in reports
_MAX_SLOW_STEPS = 10
_MAX_WAITING_SAMPLES = 200_000
_SAMPLE = np.dtype([("tid", "i4"), ("time_ns", "i8"), ("weight_ns", "i8"), ("stage", "i1")])
_OTHER, _UNKNOWN = STAGES.index("other"), len(STAGES)


@dataclass
class _History:
    """The latest steps of one process, since its marker last changed."""

    series: str
    slowed: deque[bool] = field(default_factory=lambda: deque(maxlen=_RECENT_STEPS))
    durations_ns: deque[int] = field(default_factory=lambda: deque(maxlen=_RECENT_STEPS))
    traced_ns: deque[int] = field(default_factory=lambda: deque(maxlen=_RECENT_STEPS))

    def typical_ns(self, is_counted: bool) -> int | None:
        """The median step, if it is known. One that tracing slowed is judged by traced ones."""
        if len(self.durations_ns) < _MIN_RECENT_STEPS:
            return None
        if is_counted:
            return median_low(self.durations_ns)
        if len(self.traced_ns) < _MIN_TRACED_STEPS:
            return None
        return max(median_low(self.durations_ns), median_low(self.traced_ns))

    @property
    def is_mostly_slowed(self) -> bool:
        seen = len(self.slowed)
        return seen >= _MIN_RECENT_STEPS and self.slowed.count(False) < _MIN_UNSLOWED_SHARE * seen


class StepTotals:
    """Adds steps to the manifest's totals. Those that tracing slowed count only if nearly all do.

    A sample waits until the step that it fell in has ended. Its stage is told by its stack alone.
    """

    def __init__(self, manifest: Manifest, ranks: Ranks) -> None:
        self._manifest = manifest
        self._ranks = ranks
        self._marks: Recent[int, Mark] = Recent(_REMEMBERED)  # by frame
        self._stages: Recent[int, int] = Recent(_REMEMBERED)  # by stack, as a position in STAGES
        self._histories: dict[int, _History] = {}  # by pid
        self._threads: dict[int, set[int]] = {}  # by pid, those that have had a step
        self._waiting: deque[Array] = deque()
        self._waiting_count = 0

    def define(
        self, frames: Sequence[Mapping[str, Any]], stacks: Sequence[Mapping[str, Any]]
    ) -> None:
        for row in frames:
            fields = (row[name] for name in ("file", "line", "function", "user", "source"))
            if mark := mark_of(Frame(*fields)):
                self._marks.put(row["frame_id"], mark)
        for stack in stacks:
            marks = filter(None, map(self._marks.get, reversed(stack["frame_ids"])))
            stage = stage_of_marks(tuple(marks))
            if stage or stack.get("module_classes"):
                self._stages.put(stack["stack_id"], STAGES.index(stage or "forward"))
            elif stack.get("doubt") and not stack["frame_ids"]:
                self._stages.put(stack["stack_id"], _UNKNOWN)
        for table in (self._marks, self._stages):
            if table.is_full:
                table.turn()

    def add_samples(self, samples: Mapping[str, Any]) -> None:
        """Columns of the `samples` table. Until a thread has had a step, it must be a main one."""
        tids = samples["tid"]
        stepping = [tid for threads in self._threads.values() for tid in threads]
        is_wanted = np.isin(tids, stepping) | (tids == samples["pid"])
        if not (count := int(np.count_nonzero(is_wanted))):
            return
        stack_ids = filled(samples["stack_id"])[is_wanted]
        stack_ids, picks = np.unique(stack_ids, return_inverse=True)
        stages = map(self._stages.get, stack_ids.tolist())
        kept = np.empty(count, _SAMPLE)
        for name in ("tid", "time_ns", "weight_ns"):
            kept[name] = samples[name][is_wanted]
        kept["stage"] = np.array([_OTHER if stage is None else stage for stage in stages])[picks]
        self._waiting.append(kept)
        self._waiting_count += count
        while self._waiting_count > _MAX_WAITING_SAMPLES:
            self._waiting_count -= len(self._waiting.popleft())

    def add_steps(self, pid: int, rows: Sequence[Mapping[str, Any]]) -> None:
        """Rows of the `steps` table, in the order in which they ended."""
        activity = self._manifest.activity
        total = activity.steps = activity.steps or StepTotal([0] * (len(STEP_BOUNDS_NS) + 1))
        self._ranks.of(pid).steps += len(rows)
        history = self._history(pid, rows[-1])
        history.slowed.extend(row["slowed"] for row in rows)
        counts_slowed = self._manifest.budget_percent is None or history.is_mostly_slowed
        counted = [row for row in rows if counts_slowed or not row["slowed"]]
        durations_ns = [_duration_ns(row) for row in counted]
        for duration_ns in durations_ns:
            total.buckets[bisect.bisect_left(STEP_BOUNDS_NS, duration_ns)] += 1
        total.duration_ns += sum(durations_ns)
        left_out = [row for row in rows if row["slowed"] and not counts_slowed]
        for group, is_counted in ((counted, True), (left_out, False)):
            if group and (typical_ns := history.typical_ns(is_counted)) is not None:
                _note_if_slow(total.slow, max(group, key=_duration_ns), typical_ns)
        history.durations_ns.extend(durations_ns)
        history.traced_ns.extend(_duration_ns(row) for row in rows if row["traced"])
        self._add_stages(total, rows, counted)
        if len(threads := self._threads.setdefault(pid, set())) < _RECENT_STEPS:
            threads.update(row["tid"] for row in rows)

    def forget(self, pid: int) -> None:
        self._histories.pop(pid, None)
        self._threads.pop(pid, None)

    def _history(self, pid: int, row: Mapping[str, Any]) -> _History:
        series = row["marker"] if row["marker_place"] else ""
        if pid not in self._histories or self._histories[pid].series != series:
            self._histories[pid] = _History(series)
        return self._histories[pid]

    def _add_stages(
        self,
        total: StepTotal,
        rows: Sequence[Mapping[str, Any]],
        counted: Sequence[Mapping[str, Any]],
    ) -> None:
        if not self._waiting:
            return
        waiting = np.concatenate(self._waiting)
        stretches = defaultdict(list)
        for row in counted:
            stretches[row["tid"]].append((row["start_ns"], row["end_ns"]))
        for tid, pairs in stretches.items():
            own = waiting[waiting["tid"] == tid]
            starts, ends = np.array(sorted(pairs)).T
            at = np.searchsorted(starts, own["time_ns"], "right") - 1
            inside = own[(at >= 0) & (own["time_ns"] < ends[at])]
            sums = np.bincount(inside["stage"], inside["weight_ns"], len(STAGES))[:_UNKNOWN]
            for stage, ns in zip(STAGES, sums.tolist(), strict=True):
                total.stages_ns[stage] = total.stages_ns.get(stage, 0) + int(ns)
        for tid, end_ns in {row["tid"]: row["end_ns"] for row in rows}.items():
            waiting = waiting[(waiting["tid"] != tid) | (waiting["time_ns"] >= end_ns)]
        # Processes without steps, such as a loader's workers, must not make samples pile up.
        is_stepping = np.isin(waiting["tid"], [t for own in self._threads.values() for t in own])
        waiting = waiting[is_stepping | (waiting["time_ns"] >= rows[0]["start_ns"])]
        self._waiting, self._waiting_count = deque([waiting]), len(waiting)


def _duration_ns(row: Mapping[str, Any]) -> int:
    return int(row["end_ns"] - row["start_ns"])


def _note_if_slow(slow: list[SlowStep], row: Mapping[str, Any], typical_ns: int) -> None:
    """Keep the worst step of each of the latest seconds that had a slow one."""
    step = SlowStep(row["index"], row["rank"], row["start_ns"], row["end_ns"], max(typical_ns, 1))
    if step.factor < MIN_SLOW_FACTOR:
        return
    if slow and slow[-1].end_ns // 10**9 == step.end_ns // 10**9:
        slow[-1] = max(slow[-1], step, key=lambda each: each.factor)
    else:
        slow[:] = [*slow, step][-_MAX_SLOW_STEPS:]
