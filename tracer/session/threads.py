"""Keeps the `threads` table current: names, and delays from taskstats."""

from collections.abc import Iterable
from typing import Any

from tracer.target.delays import Delays
from tracer.target.process import Process

_MAX_THREADS = 512
_INTERVAL_NS = 2 * 10**9
_INTERVAL_PER_THREAD_NS = 250 * 10**6  # asking costs 0.5 ms, so this keeps it to 0.2% of a core

_Delays = tuple[int | None, int | None]


class ThreadWatch:
    """Polls threads for their names and delays, the less often the more there are."""

    def __init__(self, delays: Delays) -> None:
        self._delays = delays
        self._at_start: dict[int, _Delays] | None = None
        self._written: dict[int, dict[str, Any]] = {}
        self.due_ns = 0

    def poll(self, processes: Iterable[Process], now: int, offset_ns: int) -> list[dict[str, Any]]:
        """Rows for the threads that have changed."""
        threads = [(p, tid) for p in processes for tid in p.thread_ids()][:_MAX_THREADS]
        self.due_ns = now + max(_INTERVAL_NS, len(threads) * _INTERVAL_PER_THREAD_NS)
        totals = {tid: self._delays.of_thread(tid) for _, tid in threads}
        known = totals if self._at_start is None else self._at_start
        self._at_start = {tid: known.get(tid, (0, 0)) for tid in totals}
        current = {}
        for process, tid in threads:
            cpu, io = (
                None if total is None else max(total - (start or 0), 0)
                for total, start in zip(totals[tid], self._at_start[tid], strict=True)
            )
            if (name := process.thread_name(tid)) is not None:
                row = {"pid": process.pid, "tid": tid, "name": name}
                current[tid] = {**row, "cpu_delay_ns": cpu, "io_delay_ns": io}
        changed = [row for tid, row in current.items() if row != self._written.get(tid)]
        self._written = current
        return [{**row, "time_ns": now + offset_ns} for row in changed]
