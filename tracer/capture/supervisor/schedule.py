"""Says when a job's next step window is due, so that all of its ranks trace the same steps.

On one host the ranks share a `JobSchedule`. Hosts share only a clock, so each picks its times from
one fixed sequence of wall-clock instants. A longer interval picks a subset of what a shorter one
picks, so hosts that disagree on the interval still share the sparser one's windows.
"""

import math
import threading
import time
from dataclasses import dataclass

from tracer.capture.abi import struct

_SLOT_NS = 250 * 10**6
# Multiples of the golden ratio are spread evenly and never repeat, so no period of a job's is
# always met or always missed.
_GOLDEN = 0x9E3779B97F4A7C15
_LONG_INTERVAL_NS = 3 * 10**9
_LONGEST_INTERVAL_NS = 3600 * 10**9
_MAX_SKEW = 0.6  # of a step; near 1, a late rank could pass for an early one for good
_JOINING_NS = 400 * 10**6  # the ranks' markers are chosen within one drain of each other
_MAX_WAIT_FOR_RANKS_NS = 5 * 10**9


def next_instant(after_ns: int, interval_ns: float) -> int:
    """The first wall-clock time from `after_ns` on, of a sequence with this mean interval."""
    interval_ns = min(max(interval_ns, _SLOT_NS), _LONGEST_INTERVAL_NS)
    slot = -(-after_ns // _SLOT_NS)
    while slot * _GOLDEN % 2**64 >= 2**64 * _SLOT_NS / interval_ns:
        slot += 1
    return slot * _SLOT_NS


@dataclass(frozen=True)
class Needs:
    """What one process's budget asks of the next window."""

    interval_ns: float = 0  # between windows, on average; 0 for as soon as may be
    not_before_ns: int = 0
    steps: int = 1


class JobSchedule:
    """One window after another, for the processes of one job. Each has a thread of its own.

    A member asks for `due_ns`, calls `prepare`, puts its probes in, and then calls `wait_ready`
    until its window opens. It calls `finish` however the window ends.
    """

    def __init__(self, state: struct.job, clock_offset_ns: int, has_ranks: bool) -> None:
        self._state = state
        self._clock_offset_ns = clock_offset_ns
        self.has_ranks = has_ranks
        self._lock = threading.Lock()
        self._needs: dict[object, Needs] = {}
        self._busy: set[object] = set()
        self._ready: dict[object, int] = {}  # since when
        self._due_ns: int | None = None
        self._is_released = False
        state.open_after_ns = state.until_round = 0

    @property
    def steps(self) -> int:
        return self._state.window_steps

    @property
    def has_begun(self) -> bool:
        """Whether some rank is putting its probes in for the window that is due."""
        return bool(self._busy)

    def join(self, member: object, needs: Needs, now: int, step_ns: int) -> None:
        """Take part in the windows from now on, unless it does already."""
        with self._lock:
            self._state.skew_ns = int(_MAX_SKEW * step_ns)
            if member not in self._needs:
                not_before_ns = max(needs.not_before_ns, now + _JOINING_NS * self.has_ranks)
                self._needs[member] = Needs(needs.interval_ns, not_before_ns, needs.steps)
                if not self._busy:
                    self._due_ns = None

    def leave(self, member: object) -> None:
        with self._lock:
            self._needs.pop(member, None)

    def due_ns(self, now: int) -> int | None:
        """None while the last window is ending on some rank."""
        with self._lock:
            if self._due_ns is None and not self._busy and self._needs:
                self._plan(now)
            return self._due_ns

    def prepare(self, member: object) -> None:
        with self._lock:
            self._busy.add(member)

    def wait_ready(self, member: object, now: int) -> bool:
        """Let the window open once all have their probes in. False if it was called off."""
        with self._lock:
            if self._due_ns is None:
                return False
            self._ready.setdefault(member, now)
            has_waited = now - min(self._ready.values()) > _MAX_WAIT_FOR_RANKS_NS
            if not self._is_released and (has_waited or self._ready.keys() >= self._needs.keys()):
                self._is_released = True
                self._state.open_after_ns = self._due_ns
            return True

    def finish(self, member: object, needs: Needs) -> None:
        with self._lock:
            self._busy.discard(member)
            if member in self._needs:
                self._needs[member] = needs
            self._state.open_after_ns = 0
            self._due_ns = None

    def _plan(self, now: int) -> None:
        needs = self._needs.values()
        interval_ns = max(each.interval_ns for each in needs)
        due_ns = max(now, *(each.not_before_ns for each in needs))
        if interval_ns > _LONG_INTERVAL_NS and not self.has_ranks:
            # With no other host to agree with, a long wait need not vary as much.
            due_ns = max(due_ns, now + int(interval_ns * (0.75 + now * _GOLDEN % 2**64 / 2**65)))
        elif interval_ns:
            if self.has_ranks:  # so that hosts with nearly the same costs agree exactly
                interval_ns = 2 ** (round(2 * math.log2(interval_ns)) / 2)
            offset_ns = self._clock_offset_ns
            due_ns = next_instant(due_ns + offset_ns, interval_ns) - offset_ns
        self._state.until_round = 0
        self._state.window_steps = max(each.steps for each in needs)
        self._ready.clear()
        self._due_ns, self._is_released = due_ns, False


class Schedules:
    """Gives out the kernel's `struct job`s: one to the ranks of a job, or to a lone process."""

    def __init__(self, control: struct.control) -> None:
        self._control = control
        self._lock = threading.Lock()
        self._taken: dict[int, tuple[int | None, int, JobSchedule]] = {}  # by slot: job and index

    def take(self, slot: int, job: int | None) -> tuple[int, JobSchedule]:
        with self._lock:
            self._taken.pop(slot, None)
            shared = (each for each in self._taken.values() if job is not None and each[0] == job)
            if (found := next(shared, None)) is None:
                indices = {index for _, index, _ in self._taken.values()}
                index = min(set(range(len(indices) + 1)) - indices)
                offset_ns = time.time_ns() - time.monotonic_ns()
                found = (
                    job,
                    index,
                    JobSchedule(self._control.jobs[index], offset_ns, job is not None),
                )
            self._taken[slot] = found
            return found[1:]

    def give_back(self, slot: int) -> None:
        with self._lock:
            self._taken.pop(slot, None)
