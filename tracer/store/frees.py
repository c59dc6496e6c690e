"""Pairs each free with its allocation, as the table `allocations` stores them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# `address` must be distinct among all that is live. `operator` is a number of the caller's.
EVENT = np.dtype(
    [
        (name, np.int64)
        for name in ("address", "time_ns", "bytes", "operator", "stack_id", "link_stack_id")
    ]
)
Events = NDArray[Any]


class LiveAllocations:
    """The allocations of one process that have not been freed, in order of address."""

    def __init__(self) -> None:
        self.events: Events = np.empty(0, EVENT)

    def pair(self, events: Events) -> tuple[Events, NDArray[np.int64]]:
        """Take `EVENT`s in order of time, of which the frees have `bytes` of 0 or less.

        Returns them with each free given the size, operator and stacks of its allocation, and the
        time of that allocation for each: 0 for a free that has none, and for an allocation.
        """
        if not len(events):
            return events, np.zeros(0, np.int64)
        live, addresses = self.events, np.unique(events["address"])
        places = np.searchsorted(live["address"], addresses)
        within = places < len(live)
        touched = places[within][live["address"][places[within]] == addresses[within]]
        both = np.concatenate([live[touched], events])
        order = np.argsort(both["address"], kind="stable")
        is_allocation = both["bytes"][order] > 0
        is_repeat = np.diff(both["address"][order]) == 0

        pairs = np.flatnonzero(is_repeat & is_allocation[:-1] & ~is_allocation[1:])
        allocations, frees = order[pairs], order[pairs + 1]
        allocated_ns = np.zeros(len(both), np.int64)
        allocated_ns[frees] = both["time_ns"][allocations]
        both["bytes"][frees] = -both["bytes"][allocations]
        for name in ("operator", "stack_id", "link_stack_id"):
            both[name][frees] = both[name][allocations]

        left = both[order[is_allocation & np.append(~is_repeat, True)]]
        live = np.delete(live, touched)
        self.events = np.insert(live, np.searchsorted(live["address"], left["address"]), left)
        return both[len(touched) :], allocated_ns[len(touched) :]
