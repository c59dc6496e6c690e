"""How long the event loop waits between two drains of the rings."""

_SECOND = 10**9
_BUSY_WAIT_NS, _CALM_WAIT_NS = 80_000_000, 320_000_000
_LONGEST_WAIT_NS = 4 * _SECOND  # a recording that is silent for 10 s is taken for dead
_START_NS = 4 * _SECOND  # finding a step takes several drains
_SHARE = 0.2  # of the budget


class DrainPace:
    """A drain and a flush cost much the same however little has come. So where our CPU time is
    the job's loss, they are spaced out until they fit a part of the budget."""

    def __init__(self) -> None:
        self._cost_ns = 0.0  # of a drain and what follows it, smoothed
        self._cpu_ns: int | None = None
        self._hurry_until_ns = 0
        self.is_spaced = False

    def hurry(self, now: int) -> None:
        """Keep the usual pace for a while, as after a process has begun."""
        self._hurry_until_ns = now + _START_NS

    def wait_ns(self, now: int, cpu_ns: int, is_busy: bool, budget: float | None) -> int:
        """Call it after each drain, with our CPU time so far. `budget` is the smallest among the
        jobs that share a CPU with us, as a ratio; None if none does."""
        if self._cpu_ns is not None:
            self._cost_ns += (cpu_ns - self._cpu_ns - self._cost_ns) / 3
        self._cpu_ns = cpu_ns
        self.is_spaced = budget is not None and not is_busy and now >= self._hurry_until_ns
        if budget is None or not self.is_spaced:
            return _BUSY_WAIT_NS if is_busy else _CALM_WAIT_NS
        return int(min(max(self._cost_ns / (_SHARE * budget), _CALM_WAIT_NS), _LONGEST_WAIT_NS))
