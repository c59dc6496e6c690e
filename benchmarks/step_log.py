"""The job's own clock: files that it writes and the benchmark maps too.

One has the end of each step. The other has the core's speed: every few milliseconds the job times
small, fixed pieces of work that no probe is on.
"""

import itertools
import signal
import time

import numpy as np

_CAPACITY = 1 << 23
_READING_S = 0.004
_PIECES = 4


class _Rows:
    def __init__(self, path, width):
        words = np.memmap(path, np.int64, "r+" if path.exists() else "w+", shape=1 + _CAPACITY)
        self._words, self._width = memoryview(words), width

    def append(self, *row):
        words = self._words
        for at, word in enumerate(row, 1 + words[0]):
            words[at] = word
        words[0] += self._width

    def __len__(self):
        return self._words[0] // self._width

    def read(self):
        return np.array(self._words[1 : 1 + self._words[0]]).reshape(-1, self._width)


def _pieces():
    """Work that is bound by small calls, by arithmetic, by memory and by the shared cache. Each
    makes few calls from Python, since a profiler slows those."""
    shorts, square, product = [np.ones(3)] * 40, np.ones((96, 96), "f"), np.ones((96, 96), "f")
    maxima = map(np.maximum.reduce, itertools.cycle(np.ones((1024, 1 << 16), "f")))
    scattered, places = np.ones(1 << 20, "f"), np.random.default_rng(0).integers(0, 1 << 20, 1500)
    return (
        lambda: [*map(np.ndarray.copy, map(np.add, shorts, shorts))],
        lambda: np.dot(square, square, out=product),
        lambda: next(maxima),
        lambda: scattered.take(places),
    )


class StepLog:
    def __init__(self, folder):
        self._steps = _Rows(folder / "steps", 1)
        self._readings = _Rows(folder / "readings", 2 + _PIECES)

    def run(self, step):
        """In the job: run and log steps, for good."""
        pieces = _pieces()

        def read_speed(*_):
            pieces[0](), pieces[1]()  # what we did to the caches must not count as the core's speed
            times = [time.thread_time_ns()]
            for piece in pieces:
                piece()
                times.append(time.thread_time_ns())
            taken = (after - before for before, after in itertools.pairwise(times))
            self._readings.append(time.monotonic_ns(), times[-1], *taken)
            signal.setitimer(signal.ITIMER_REAL, _READING_S)

        signal.signal(signal.SIGALRM, read_speed)
        read_speed()
        while True:
            step()
            self._steps.append(time.monotonic_ns())

    def wait_for_steps(self, count):
        """Until that many more have ended."""
        wanted = len(self._steps) + count
        while len(self._steps) < wanted:
            time.sleep(0.02)

    def read(self):
        """The ends of the steps, the times of the readings, and what each piece took in them."""
        readings = self._readings.read()
        return self._steps.read()[:, 0], readings[:, 0], readings[:, 2:]
