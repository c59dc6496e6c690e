"""The job's own clock: it writes the end of each step to a file that the benchmark maps too."""

import bisect
import mmap
import time

_CAPACITY = 1 << 23
_COUNT, _HEAD = 0, 1


class StepLog:
    def __init__(self, path):
        with open(path, "a+b") as file:
            file.truncate(8 * _CAPACITY)
            self._words = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")

    def run(self, step):
        """In the job: run and log steps until the log is full."""
        words = self._words
        while (at := _HEAD + words[_COUNT]) < _CAPACITY:
            step()
            words[at] = time.monotonic_ns()
            words[_COUNT] += 1

    def rate(self, start_ns, end_ns):
        """Steps a second. A step that crosses either end counts in part."""
        return (self._done_by(end_ns) - self._done_by(start_ns)) * 1e9 / (end_ns - start_ns)

    def wait_for_steps(self, count):
        while self._words[_COUNT] < count:
            time.sleep(0.1)

    def _done_by(self, time_ns):
        while (ends := self._words[_HEAD : _HEAD + self._words[_COUNT]])[-1] <= time_ns:
            time.sleep(0.01)
        at = bisect.bisect(ends, time_ns)
        return at + (time_ns - ends[at - 1]) / (ends[at] - ends[at - 1])
