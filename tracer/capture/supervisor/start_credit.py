"""The credit on which a job's new processes get their first probes."""

import threading

from tracer.capture.supervisor.budget import Bucket

_ADVANCE_NS = 40 * 10**6  # about what discovery probes and a first window cost
_ADVANCES = 16  # so that the ranks of a launcher all start at once
_SHARE = 0.25  # of the budget


class StartCredit:
    """Belongs to the job, so that short-lived workers cannot each start anew.

    A process that lives long enough to earn its own start gives the advance back.
    """

    def __init__(self, budget: float, now: int) -> None:
        self._bucket = Bucket(budget * _SHARE, _ADVANCES * _ADVANCE_NS, now)
        self._lock = threading.Lock()

    def lend(self, now: int) -> float:
        """Returns the advance, or 0 if the job has none to give."""
        with self._lock:
            self._bucket.settle(now, 0)
            advance = _ADVANCE_NS if self._bucket.credit >= _ADVANCE_NS else 0
            self._bucket.credit -= advance
            return advance

    def settle(self, now: int, cost: float) -> None:
        with self._lock:
            self._bucket.settle(now, cost)
