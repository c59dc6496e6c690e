"""The kernel's table of processes, which all sessions share."""

from collections import deque
from typing import Generic, TypeVar

from tracer.capture.abi import const

Holder = TypeVar("Holder")

# Where there are several sessions, one that forks without end must leave room for the others.
_MAX_EACH = const.MAX_PROCESSES // 2
_MAX_EACH_USER, _MAX_ALL_USERS = const.MAX_PROCESSES * 3 // 8, const.MAX_PROCESSES // 2
_KEPT_FOR_NEWCOMERS = const.MAX_PROCESSES // 8


class Slots(Generic[Holder]):
    def __init__(self, is_shared: bool) -> None:
        self._is_shared = is_shared
        self._free = deque(range(const.MAX_PROCESSES))
        self._users: dict[int, int] = {}  # by slot
        self.holders: dict[int, Holder] = {}

    def take(self, holder: Holder, user: int | None = None) -> int | None:
        """`user` is who asked a daemon for it, unless that was root or a rule."""
        own = sum(each == user for each in self._users.values())
        if user is not None and (own >= _MAX_EACH_USER or len(self._users) >= _MAX_ALL_USERS):
            return None
        held = sum(each is holder for each in self.holders.values()) if self._is_shared else 0
        if held >= _MAX_EACH or len(self._free) <= _KEPT_FOR_NEWCOMERS * bool(held):
            return None
        slot = self._free.popleft()
        self.holders[slot] = holder
        if user is not None:
            self._users[slot] = user
        return slot

    def give_back(self, slot: int) -> None:
        """Only once the supervisor is done with it."""
        del self.holders[slot]
        self._users.pop(slot, None)
        self._free.append(slot)
