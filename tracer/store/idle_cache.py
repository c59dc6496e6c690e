"""A cache for facts about files that come and go, as a live recording's segments do."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

_IDLE_S = 600
_ALWAYS_KEPT = 2000

Key = TypeVar("Key")
Value = TypeVar("Value")


class IdleCache(Generic[Key, Value]):
    """As new entries come, it forgets those that have not been used for ten minutes."""

    def __init__(self, limit: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._limit = limit
        self._clock = clock
        self._lock = threading.Lock()
        self._entries: OrderedDict[Key, tuple[float, Value]] = OrderedDict()  # the oldest use first

    def get(self, key: Key) -> Value | None:
        with self._lock:
            if (entry := self._entries.pop(key, None)) is None:
                return None
            self._entries[key] = self._clock(), entry[1]
            return entry[1]

    def put(self, key: Key, value: Value) -> None:
        with self._lock:
            entries, now_s = self._entries, self._clock()
            entries[key] = now_s, value
            # Two at a time, so that the first new file after a pause does not cost all the others.
            for _ in range(2):
                is_idle = now_s - next(iter(entries.values()))[0] > _IDLE_S
                if len(entries) > (_ALWAYS_KEPT if is_idle else self._limit):
                    entries.popitem(last=False)
