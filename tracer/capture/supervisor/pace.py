"""How often a process is sampled: less often, where that would take too much of its budget."""

import math

from tracer.capture.abi import const

_SECOND = 10**9
# Of its share. At twice the rate it would still be well under that, so the rate does not swing.
_AMPLE = 0.4
_CALM_ROUNDS = 5
_LONGEST_PERIOD_NS = 32 * const.SAMPLE_PERIOD_NS


class Pace:
    """The period is the usual one times a power of two. Each round lasts a second or more."""

    def __init__(self, now: int) -> None:
        self._round_from_ns = now
        self._cost = 0
        self._calm_rounds = 0

    def charge(self, cost: int) -> None:
        self._cost += cost

    def period_after(self, period_ns: int, now: int, share: float) -> int:
        """`share` is the part of the process's time that sampling may take."""
        elapsed_ns = now - self._round_from_ns
        if elapsed_ns < _SECOND:
            return period_ns
        used = self._cost / (share * elapsed_ns)
        self._round_from_ns, self._cost = now, 0
        self._calm_rounds = self._calm_rounds + 1 if used < _AMPLE else 0
        if used > 1:
            doublings = math.ceil(math.log2(used))
            return int(min(period_ns << doublings, _LONGEST_PERIOD_NS))
        if self._calm_rounds >= _CALM_ROUNDS:
            self._calm_rounds = 0
            return int(max(period_ns // 2, const.SAMPLE_PERIOD_NS))
        return period_ns
