"""How much time a job lost in a stretch, on a core whose own speed keeps changing.

A least-squares fit over untraced stretches says how many steps the job does at each speed of the
core. A stretch's loss is then the time that its steps would not have needed.
"""

import numpy as np

_FIT_BLOCK_NS = 10**8
# Times the usual. Beyond it a piece was interrupted, or a virtual CPU's clock stood still.
_PLAUSIBLE = 2.5


class JobPace:
    def __init__(self, ends_ns, readings_ns, taken_ns):
        """The arguments are those that `StepLog.read` gives."""
        self._ends_ns = ends_ns
        usual_ns = np.median(taken_ns, axis=0)
        speeds = usual_ns / np.clip(taken_ns, usual_ns / _PLAUSIBLE, usual_ns * _PLAUSIBLE)
        speeds = np.column_stack([np.ones(len(speeds)), speeds])
        lengths_ns = np.diff(readings_ns, prepend=readings_ns[0])[:, None]
        # What the core could have done of each piece by the end of each step.
        sums = np.cumsum(speeds * lengths_ns, axis=0).T
        self._capacity = np.column_stack([np.interp(ends_ns, readings_ns, sum_) for sum_ in sums])

    def fit(self, stretches):
        """Learn the job's pace from these untraced stretches, each a start and an end."""
        edges = [self._edges(*stretch, _FIT_BLOCK_NS) for stretch in stretches]
        capacity = np.concatenate([np.diff(self._capacity[each], axis=0) for each in edges])
        steps = np.concatenate([np.diff(each) for each in edges])
        scale = capacity[:, 0] ** -0.5  # or one stalled block would pull the whole fit
        self._weights = np.linalg.lstsq(capacity * scale[:, None], steps * scale, rcond=None)[0]

    def losses(self, stretches, block_ns):
        """The share of its time that the job lost in each block of about this length."""
        edges = [self._edges(*stretch, block_ns) for stretch in stretches]
        done = [np.diff(each) / np.diff(self._capacity[each] @ self._weights) for each in edges]
        return (1 - np.concatenate(done)).tolist()

    def lost_s(self, start_ns, end_ns):
        first, last = self._ends_ns[self._edges(start_ns, end_ns, end_ns - start_ns)]
        return self.losses([(start_ns, end_ns)], end_ns - start_ns)[0] * (last - first) / 1e9

    def _edges(self, start_ns, end_ns, block_ns):
        """The steps whose ends divide a stretch into blocks."""
        times_ns = np.linspace(start_ns, end_ns, 1 + max(round((end_ns - start_ns) / block_ns), 1))
        return np.unique(np.searchsorted(self._ends_ns, times_ns, "right") - 1)
