"""The end of a server that lives only as long as its recording is written."""

import contextlib
import threading
from collections.abc import Iterator


class Ending:
    """Counts the pages that want the final data. Any thread may use it."""

    def __init__(self) -> None:
        self.is_announced = False
        self.watchers = 0
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    def announce_and_wait(self) -> None:
        """Tell the watchers that the recording is closed, and return when all have left."""
        with self._changed:
            self.is_announced = True
            self._changed.wait_for(lambda: not self.watchers)

    def _count(self, change: int) -> None:
        with self._changed:
            self.watchers += change
            self._changed.notify_all()
