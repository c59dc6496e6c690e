"""Turns sample records into rows."""

from typing import Any

import numpy as np

from tracer.capture import abi
from tracer.capture.abi import const, struct
from tracer.correlate import columns
from tracer.correlate.columns import Array
from tracer.correlate.recent import Recent
from tracer.correlate.stacks import Stacks
from tracer.correlate.views import Views
from tracer.spec import NativeFrame

_STATES = abi.names("STATE_")
_NOWHERE = NativeFrame(None, None, None)
_MAX_READS_PER_BATCH = 128


class Samples:
    """Decodes samples, and reads the stack of a thread that blocked before tracing began."""

    def __init__(self, views: Views, stacks: Stacks) -> None:
        self._views = views
        self._stacks = stacks
        # Stack id, address and whether it wants the GIL, by thread and its count of switches.
        self.waits: Recent[tuple[int, int], tuple[int, int, bool]] = Recent(10_000)

    def decode(self, raw: bytes, clock_offset_ns: int) -> dict[str, Any]:
        samples = columns.records(raw, struct.sample).copy()
        stack_ids = self._stacks.ids_of(samples["stack"])
        self._fill_in_waits(samples, stack_ids)
        natives, native_picks = self._natives(samples)
        return {
            "time_ns": samples["time_ns"].astype(np.int64) + clock_offset_ns,
            "pid": samples["pid"],
            "tid": samples["tid"],
            "weight_ns": samples["weight_ns"].astype(np.int64),
            "state": columns.texts(_STATES, samples["state"]),
            "stack_id": columns.ids(stack_ids),
            "function": columns.texts([frame.function for frame in natives], native_picks),
            "library": columns.texts([frame.library for frame in natives], native_picks),
        }

    def _fill_in_waits(self, samples: Array, stack_ids: Array) -> None:
        """A thread that fell asleep unseen, as one that hung before we came, is read from here."""
        is_unseen = samples["stack"] == const.STACK_UNKNOWN
        unseen = np.flatnonzero(is_unseen & (samples["state"] != const.STATE_RUNNING))
        tids = samples["tid"][unseen]
        reads = 0
        for tid in np.unique(tids).tolist():
            own = unseen[tids == tid]
            view = self._views(int(samples["pid"][own[0]]))
            if view is None:
                continue
            if view.python_version is None:
                stack_ids[own] = 0
            first, last = samples["switches"][own[[0, -1]]].tolist()
            # Only the latest sleep can still be going on.
            if self.waits.get((tid, last)) is None and reads < _MAX_READS_PER_BATCH:
                reads += 1
                if found := view.waiting(tid, last):
                    stack_id = self._stacks.id_of_read(view, found.stack)
                    self.waits.put((tid, last), (stack_id, found.address, found.wants_gil))
            for switches in {first, last}:
                if wait := self.waits.get((tid, switches)):
                    rows = own[samples["switches"][own] == switches]
                    stack_ids[rows], samples["address"][rows], wants_gil = wait
                    blocked = rows[samples["state"][rows] == const.STATE_BLOCKED]
                    samples["state"][blocked] = (
                        const.STATE_GIL if wants_gil else const.STATE_BLOCKED
                    )

    def _natives(self, samples: Array) -> tuple[list[NativeFrame], Array]:
        natives: list[NativeFrame] = []
        picks = np.zeros(len(samples), np.int64)
        for pid in np.unique(samples["pid"]).tolist():
            rows, view = samples["pid"] == pid, self._views(pid)
            addresses, own_picks = columns.distinct(samples["address"][rows])
            picks[rows] = own_picks + len(natives)
            natives += [view.frame_at(address) if view else _NOWHERE for address in addresses]
        return natives, picks
