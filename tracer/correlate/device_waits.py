"""Finds where the host waits for a GPU. CUDA's driver spins, so the kernel takes that for work."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.analysis.common.launch_queue import LaunchQueues, Meaning, Role, meaning_of
from tracer.capture.abi import const
from tracer.correlate import columns
from tracer.correlate.columns import Array, filled
from tracer.correlate.recent import Recent
from tracer.correlate.steps.tracker import Spans
from tracer.correlate.views import Views
from tracer.probes.cuda.driver import FILE_PREFIX

_STATES = ("running", "device", "queue")
_RUNNING, _DEVICE, _QUEUE = range(3)
_CALLED_WHILE_SPINNING = re.compile(r"_*(clock_gettime|sched_yield)")
_MAX_WEIGHT_NS = 1_000_000  # of a launch, so that one that lost the CPU does not outweigh the rest
_STILL_SAMPLES = 10  # in a row. A loop of launches leaves the driver far sooner.


class _Calls(NamedTuple):
    """The CUDA calls of one batch."""

    tid: Array
    start_ns: Array
    end_ns: Array
    state: Array


class DeviceWaits:
    """Marks the launches that blocked, and gives a spinning thread's samples their true state."""

    def __init__(self, views: Views) -> None:
        self._views = views
        self._queues: Recent[int, LaunchQueues] = Recent(256)  # by pid
        self._followed_ns: Recent[int, int] = Recent(256)
        # By thread and stack: the time of its traced CUDA calls in each state, mostly the recent.
        self._habits: Recent[tuple[int, int], Array] = Recent(20_000)
        # By thread: the stack at which it has been in the driver, and for how many samples.
        self._stays: Recent[int, tuple[int, int]] = Recent(1024)
        self._calls: _Calls | None = None
        self._has_seen_cuda = False

    def find_blocked(self, spans: Spans) -> Array:
        """Which of the spans waited for room in a queue. Call it before `judge`."""
        records, labels, picks, stack_ids = spans
        blocked = np.zeros(len(picks), bool)
        meanings = [meaning_of(label.kind, label.name, label.attrs) for label in labels]
        roles = np.array([meaning.role for meaning in meanings], np.int8)[picks]
        rows = np.flatnonzero(roles)
        if not len(rows := rows[records["status"][rows] == const.STATUS_OK]):
            return blocked
        self._has_seen_cuda = True
        rows = rows[np.argsort(records["start_ns"][rows], kind="stable")]
        start_ns, end_ns = (records[name][rows].astype(np.int64) for name in ("start_ns", "end_ns"))
        pids, durations_ns = records["pid"][rows], end_ns - start_ns
        for pid in np.unique(pids).tolist():
            own = pids == pid
            blocked[rows[own]] = self._follow(
                pid, meanings, picks[rows[own]], start_ns[own], durations_ns[own]
            )
        states = np.where(roles[rows] >= Role.WAITS, _DEVICE, blocked[rows] * _QUEUE)
        self._calls = _Calls(records["tid"][rows], start_ns, end_ns, states)
        weights_ns = np.where(
            states == _DEVICE, durations_ns, durations_ns.clip(max=_MAX_WEIGHT_NS)
        )
        self._learn(self._calls.tid, stack_ids[rows], states, weights_ns)
        return blocked

    def _follow(
        self, pid: int, meanings: Sequence[Meaning], picks: Array, start_ns: Array, ns: Array
    ) -> Array:
        """One window at a time, since the queues may fill unseen between two."""
        if (queues := self._queues.get(pid)) is None:
            self._queues.put(pid, queues := LaunchQueues())
        view, parts, at = self._views(pid), [], 0
        followed_ns = self._followed_ns.get(pid) or int(start_ns[0])
        self._followed_ns.put(pid, int(start_ns[-1]), weight=0)
        while at < len(picks):
            gap_ns = view and view.disarmed_after(const.TIER_CALLS, followed_ns)
            if gap_ns and gap_ns < start_ns[at]:
                queues.forget_backlogs()
                followed_ns = int(start_ns[at])
                continue
            stop = int(np.searchsorted(start_ns, gap_ns, "right")) if gap_ns else len(picks)
            parts.append(queues.find_blocked(meanings, picks[at:stop], ns[at:stop]))
            at = stop
        if self._queues.is_full:
            self._queues.turn()
            self._followed_ns.turn()
        return np.concatenate(parts)

    def _learn(self, tids: Array, stack_ids: Array, states: Array, durations_ns: Array) -> None:
        places, firsts, picks = _places(tids, stack_ids)
        times_ns = np.bincount(picks * 3 + states, durations_ns, 3 * len(firsts)).reshape(-1, 3)
        for place, own_ns in zip(places, times_ns, strict=True):
            before_ns = self._habits.get(place)
            is_new = before_ns is None
            self._habits.put(place, own_ns + (0 if before_ns is None else before_ns / 2), is_new)
        if self._habits.is_full:
            self._habits.turn()

    def judge(self, samples: dict[str, Any], clock_offset_ns: int) -> None:
        """Change the `state` among these columns of samples."""
        calls, self._calls = self._calls, None
        in_driver = _matches(samples["library"], lambda name: name.startswith(FILE_PREFIX))
        self._has_seen_cuda |= bool(in_driver.any())
        if not self._has_seen_cuda:
            return
        runs = _matches(samples["state"], "running".__eq__)
        # The vDSO is in no library.
        may_spin = in_driver | (filled(samples["library"].indices, -1) < 0)
        may_spin = runs & (may_spin | _matches(samples["function"], _CALLED_WHILE_SPINNING.match))
        tids, stack_ids = samples["tid"], filled(samples["stack_id"])
        states = np.zeros(len(tids), np.int64)
        if len(rows := np.flatnonzero(may_spin)):
            places, _, picks = _places(tids[rows], stack_ids[rows])
            states[rows] = np.array(list(map(self._usual_state, places)))[picks]
        for tid in np.unique(tids[runs]).tolist():
            own = np.flatnonzero(runs & (tids == tid))
            is_still = self._stands_still(tid, stack_ids[own], may_spin[own], in_driver[own])
            states[own[is_still & (states[own] == _RUNNING)]] = _DEVICE
            if calls and (its := calls.tid == tid).any():
                time_ns = samples["time_ns"][own] - clock_offset_ns
                at = np.searchsorted(calls.start_ns[its], time_ns, "right") - 1
                inside = (at >= 0) & (time_ns < calls.end_ns[its][at])
                states[own[inside]] = calls.state[its][at[inside]]
        if states.any():
            known = samples["state"].dictionary.to_pylist()
            picks = np.where(states, len(known) + states, samples["state"].indices.to_numpy())
            samples["state"] = columns.texts([*known, *_STATES], picks)

    def _usual_state(self, place: tuple[int, int]) -> int:
        """Of the driver's time at a stack, for when its calls are not traced."""
        times_ns = self._habits.get(place)
        return _RUNNING if times_ns is None else int(times_ns.argmax())

    def _stands_still(self, tid: int, stack_ids: Array, may_spin: Array, in_driver: Array) -> Array:
        """Which of a thread's samples are of a long stay in the driver, as in a job that hangs."""
        stack_id, count = self._stays.get(tid) or (0, 0)
        if not (count or in_driver.any()):
            return np.zeros(len(stack_ids), bool)
        keys = np.where(may_spin, stack_ids, -1)
        stays = np.cumsum(keys != np.concatenate([[stack_id if count else -1], keys[:-1]]))
        lengths, drivers = np.bincount(stays), np.bincount(stays, in_driver)
        lengths[0] += count
        drivers[0] += count
        lengths[drivers == 0] = 0
        self._stays.put(tid, (int(keys[-1]), int(lengths[stays[-1]]) if may_spin[-1] else 0))
        if self._stays.is_full:
            self._stays.turn()
        is_still: Array = may_spin & (lengths[stays] >= _STILL_SAMPLES)
        return is_still


def _places(tids: Array, stack_ids: Array) -> tuple[list[tuple[int, int]], Array, Array]:
    """The distinct pairs of thread and stack, a row of each, and each row's index among them."""
    stacks = np.unique(stack_ids, return_inverse=True)[1]
    keys = (stacks.astype(np.int64) << 32) + tids
    _, firsts, picks = np.unique(keys, return_index=True, return_inverse=True)
    return list(zip(tids[firsts].tolist(), stack_ids[firsts].tolist(), strict=True)), firsts, picks


def _matches(column: Any, test: Any) -> Array:
    """Which rows of a dictionary column pass the test. A null does not."""
    passes = np.array([*(bool(test(text)) for text in column.dictionary.to_pylist()), False])
    result: Array = passes[filled(column.indices, -1)]
    return result
