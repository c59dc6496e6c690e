"""How often a process is sampled: less often, where that would take too much of its budget."""

import math

from tracer.capture.abi import const

_SECOND = 10**9
_MAX_SHARE = 0.3  # of the budget
# At twice the rate it would still be well under the most, so the rate does not swing.
_AMPLE_SHARE = 0.12
_CALM_ROUNDS = 5
_LONGEST_PERIOD_NS = 32 * const.SAMPLE_PERIOD_NS


class Pace:
    """The period is the usual one times a power of two. Each round lasts a second or more."""

    def __init__(self, budget: float, now: int) -> None:
        self._budget = budget
        self._round_from_ns = now
        self._cost = 0
        self._calm_rounds = 0

    def charge(self, cost: int) -> None:
        self._cost += cost

    def period_after(self, period_ns: int, now: int) -> int:
        elapsed_ns = now - self._round_from_ns
        if elapsed_ns < _SECOND:
            return period_ns
        share = self._cost / (self._budget * elapsed_ns)
        self._round_from_ns, self._cost = now, 0
        self._calm_rounds = self._calm_rounds + 1 if share < _AMPLE_SHARE else 0
        if share > _MAX_SHARE:
            doublings = math.ceil(math.log2(share / _MAX_SHARE))
            return int(min(period_ns << doublings, _LONGEST_PERIOD_NS))
        if self._calm_rounds >= _CALM_ROUNDS:
            self._calm_rounds = 0
            return int(max(period_ns // 2, const.SAMPLE_PERIOD_NS))
        return period_ns
