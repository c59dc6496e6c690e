"""Plans files on threads, so that a large or unreadable one holds up only those who need it."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence

from tracer.plan import FilePlan


class Bell:
    """A descriptor that is readable once it has been rung, and stays open for whoever may ring."""

    def __init__(self) -> None:
        self.fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        weakref.finalize(self, os.close, self.fd).atexit = False

    def ring(self) -> None:
        os.eventfd_write(self.fd, 1)

    def clear(self) -> None:
        os.eventfd_read(self.fd)


class Draft:
    """The plan of one file, made once by the first planner that comes to it."""

    def __init__(self, make: Callable[[], FilePlan]) -> None:
        self._make: Callable[[], FilePlan] | None = make
        self._lock = threading.Lock()
        self._outcome: FilePlan | Exception = FilePlan()

    @property
    def is_ready(self) -> bool:
        return self._make is None

    def finish(self) -> None:
        with self._lock:
            try:
                if self._make:
                    self._outcome = self._make()
            except Exception as error:
                self._outcome = error
            self._make = None

    def result(self) -> FilePlan:
        """The plan, once it is ready. Raises what making it raised."""
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome


class Planner:
    """Finishes one session's drafts in order, on a thread that ends when none is left."""

    def __init__(self, bell: Bell) -> None:
        self._bell = bell
        self._lock = threading.Lock()
        self._drafts: deque[Draft] = deque()
        self._is_idle = threading.Event()
        self._is_idle.set()

    def add(self, drafts: Sequence[Draft]) -> None:
        with self._lock:
            self._drafts += drafts
            if drafts and self._is_idle.is_set():
                threading.Thread(target=self._work, name="planner", daemon=True).start()
                self._is_idle.clear()

    def wait(self, seconds: float) -> bool:
        """Whether all drafts are finished within that time."""
        return self._is_idle.wait(seconds)

    def abandon(self) -> None:
        """Drop the drafts that have not been begun."""
        with self._lock:
            self._drafts.clear()

    def _work(self) -> None:
        while draft := self._next():
            draft.finish()
        self._bell.ring()

    def _next(self) -> Draft | None:
        with self._lock:
            if self._drafts:
                return self._drafts.popleft()
            self._is_idle.set()
            return None
