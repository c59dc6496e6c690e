"""Measures what a process loses where it has to share its CPU.

Two costs appear there. Our own processes' CPU time is taken from the job. And a probe's hit delays
a thread for longer than it runs, since that thread has only part of a CPU.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_PERIOD_NS = 10**9
_MAX_THREADS = 256
_MAX_STRETCH = 16.0
_SLICE_NS = 10**6  # about the least that the scheduler lets a busy thread run


class Contention(NamedTuple):
    """Since the last look."""

    lost_ns: int = 0  # to our own CPU time
    stretch: float = 1.0  # the delay that a nanosecond of extra work causes
    is_ours: bool = False  # most of our CPU time was the process's loss


class OwnCpu:
    """The CPU time of the tracer and of its children, among them this process and the server."""

    def __init__(self) -> None:
        self._tracer = os.getppid()
        self._lock = threading.Lock()
        self._by_pid: dict[int, int] = {}
        self._total_ns = self._read_at_ns = 0
        self.jobs = 1  # that share the blame

    def share_ns(self) -> int:
        """One job's part, up to now. Only differences mean anything."""
        with self._lock:
            if (now := time.monotonic_ns()) - self._read_at_ns > _PERIOD_NS // 10:
                self._read_at_ns, before, self._by_pid = now, self._by_pid, self._read()
                grown_ns = sum(max(ns - before.get(pid, 0), 0) for pid, ns in self._by_pid.items())
                self._total_ns += grown_ns // max(self.jobs, 1)
            return self._total_ns

    def _read(self) -> dict[int, int]:
        times = {}
        with contextlib.suppress(OSError):  # the tracer has gone, and we are about to
            children = Path(f"/proc/{self._tracer}/task/{self._tracer}/children").read_bytes()
            for pid in (self._tracer, *map(int, children.split())):
                with contextlib.suppress(OSError):  # a helper has ended
                    if pid == self._tracer or self._is_ours(pid):
                        times[pid] = time.clock_gettime_ns(~pid << 3 | 2)  # its CPU clock
        return times

    def _is_ours(self, pid: int) -> bool:
        """The command of `tracer run` is a child too."""
        return pid in self._by_pid or b"\0-m\0tracer." in Path(f"/proc/{pid}/cmdline").read_bytes()


class ContentionMeter:
    """Compares our CPU time with how long one process's busiest thread waited for a CPU."""

    def __init__(self, pid: int, own_cpu_ns: Callable[[], int]) -> None:
        self._pid = pid
        self._own_cpu_ns = own_cpu_ns
        self._last = time.monotonic_ns(), own_cpu_ns(), self._read_threads()
        self._contention = Contention()
        self.is_rank = False

    def look(self) -> Contention:
        """Cheap to call often: between measurements it gives the last, with no new loss."""
        then, cpu_then, threads_then = self._last
        if (now := time.monotonic_ns()) - then < _PERIOD_NS:
            return self._contention._replace(lost_ns=0)
        _, cpu_ns, threads = self._last = now, self._own_cpu_ns(), self._read_threads()
        growths = {
            tid: [new - old for new, old in zip(counts, threads_then[tid], strict=True)]
            for tid, counts in threads.items()
            if tid in threads_then
        }
        busiest = max(growths, key=lambda tid: sum(growths[tid][:2]), default=0)
        ran_ns, waited_ns, turns = growths.get(busiest, [0, 0, 0])
        own_ns = cpu_ns - cpu_then if busiest and _may_share_a_cpu(busiest) else 0
        self._contention = contention_of(now - then, own_ns, ran_ns, waited_ns, turns, self.is_rank)
        return self._contention

    def _read_threads(self) -> dict[int, list[int]]:
        """For each: the time that it has run, the time that it has waited, and its turns."""
        threads = {}
        with contextlib.suppress(OSError):  # it has exited, or the kernel keeps no such times
            for tid in os.listdir(f"/proc/{self._pid}/task")[:_MAX_THREADS]:
                with open(f"/proc/{self._pid}/task/{tid}/schedstat", "rb", buffering=0) as file:
                    threads[int(tid)] = list(map(int, file.read(100).split()))
        return threads


def _may_share_a_cpu(tid: int) -> bool:
    """A thread that is pinned away from us waits for others."""
    try:
        return not os.sched_getaffinity(0).isdisjoint(os.sched_getaffinity(tid))
    except OSError:  # it has ended
        return False


def contention_of(
    elapsed_ns: int, own_cpu_ns: int, ran_ns: int, waited_ns: int, turns: int, is_rank: bool = False
) -> Contention:
    """A thread that never waited lost nothing to us, and one that did, at most our CPU time."""
    # One that mostly sleeps would have been kept waiting in only that part of our time. But a rank
    # that sleeps is waiting for another, which we may be keeping from the CPU.
    busy_share = min((ran_ns + waited_ns) / elapsed_ns, 1)
    lost_ns = int(min(own_cpu_ns * (1 if is_rank else busy_share), waited_ns))
    # One that sleeps before its slice is over waits once a turn, however much we add to the turn.
    preempted_share = min(ran_ns / max(turns, 1) / _SLICE_NS, 1)
    stretch = 1 + busy_share * preempted_share * (waited_ns - lost_ns) / ran_ns if ran_ns else 1
    return Contention(lost_ns, min(stretch, _MAX_STRETCH), lost_ns > own_cpu_ns / 2)
