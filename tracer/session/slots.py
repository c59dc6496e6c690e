"""The kernel's table of processes, which all sessions share."""

from collections import deque
from typing import Generic, TypeVar

from tracer.capture.abi import const
from tracer.session.quotas import Quotas

Holder = TypeVar("Holder")


class Slots(Generic[Holder]):
    """Hands out the entries of that table, within the quotas."""

    def __init__(self, quotas: Quotas) -> None:
        self._quotas = quotas
        self._free = deque(range(const.MAX_PROCESSES))
        self._users: dict[int, int] = {}  # by slot
        self.holders: dict[int, Holder] = {}

    def take(self, holder: Holder, user: int | None = None) -> int | None:
        """`user` is who asked a daemon for it, unless that was root or a rule."""
        quotas, own = self._quotas, sum(each == user for each in self._users.values())
        if user is not None and (
            own >= quotas.processes_each_user or len(self._users) >= quotas.processes_all_users
        ):
            return None
        held = sum(each is holder for each in self.holders.values())
        reserved = quotas.processes_kept_for_newcomers if held else 0
        if held >= quotas.processes_each or len(self._free) <= reserved:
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
