"""Tells which forked children do no work, such as a pool of compile workers.

Putting one probe site in costs time for every process that maps the file. So if all forks were
probed, the cost would grow with the square of their number.
"""

from collections.abc import Callable

_WORK_NS = 20 * 10**6  # of CPU time; a fork takes less than this to settle down
_STIRRING = 0.002  # the share of a CPU that an idle process's timers may take
_YOUNG_NS = 10**9
_YOUNG_LOOK_NS, _LOOK_NS = 40 * 10**6, 200 * 10**6


class WorkMeter:
    """Watches the CPU time of a process for the first sign of work."""

    def __init__(self, cpu_ns: Callable[[], int | None], now: int) -> None:
        self._cpu_ns = cpu_ns
        self._first_ns = self._last_ns = cpu_ns() or 0
        self._began_ns = self._looked_ns = now
        self._work_ns = 0.0

    @property
    def has_run(self) -> bool:
        """Whether it has been on a CPU for more than a moment, which is a hint after any time."""
        return (self._cpu_ns() or 0) - self._first_ns > _WORK_NS / 10

    def is_young(self, now: int) -> bool:
        return now - self._began_ns < _YOUNG_NS

    def has_worked(self, now: int) -> bool:
        cpu_ns = self._cpu_ns() or self._last_ns
        used_ns = cpu_ns - self._last_ns - _STIRRING * (now - self._looked_ns)
        self._work_ns = max(self._work_ns + used_ns, 0)
        self._last_ns, self._looked_ns = cpu_ns, now
        return self._work_ns >= _WORK_NS


class IdleForks:
    """The forks of a session that have not worked yet, by pid."""

    def __init__(self) -> None:
        self.meters: dict[int, WorkMeter] = {}
        self._looked_ns = 0
        self._wait_ns = _YOUNG_LOOK_NS

    def watch(self, pid: int, cpu_ns: Callable[[], int | None], now: int) -> None:
        self.meters[pid], self._wait_ns = WorkMeter(cpu_ns, now), _YOUNG_LOOK_NS

    def forget(self, pid: int) -> None:
        self.meters.pop(pid, None)

    def due_ns(self, is_urgent: bool) -> int | None:
        """When to wake up for `take_workers`. Unless it is urgent, old forks can wait until the
        event loop turns for another reason."""
        is_wanted = self.meters and (is_urgent or self._wait_ns == _YOUNG_LOOK_NS)
        return self._looked_ns + self._wait_ns if is_wanted else None

    def take_workers(self, now: int) -> list[int]:
        """Those that have begun to work, which are then forgotten."""
        if now < self._looked_ns + self._wait_ns:
            return []
        workers = [pid for pid, meter in self.meters.items() if meter.has_worked(now)]
        for pid in workers:
            del self.meters[pid]
        has_young = any(meter.is_young(now) for meter in self.meters.values())
        self._looked_ns, self._wait_ns = now, _YOUNG_LOOK_NS if has_young else _LOOK_NS
        return workers
