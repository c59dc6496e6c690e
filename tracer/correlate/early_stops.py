"""Tells calls that were stopped on purpose from calls that failed.

A framework may end a call with an exception once it has what it needs, as checkpointing does
while it recomputes. A real failure there, such as running out of memory, leaves an error inside.
"""

from collections.abc import Sequence

import numpy as np

from tracer.capture.abi import const
from tracer.correlate.columns import Array, distinct
from tracer.correlate.labels import Columns
from tracer.correlate.stacks import Stacks

_REMEMBERED_ERRORS = 1024  # an error is sent before the calls around it, perhaps a batch earlier


class EarlyStops:
    """Finds the raised spans of each batch that did not fail."""

    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self._errors: Array = np.empty((0, 2), np.int64)  # thread and time

    def find(
        self, spans: Array, stack_ids: Array, labels: Sequence[Columns], picks: Array
    ) -> Array:
        """The numbers of their rows."""
        if any(is_error := [label.kind == "error" for label in labels]):
            errors = spans[np.array(is_error)[picks]]
            new = np.column_stack([errors["tid"], errors["start_ns"]]).astype(np.int64)
            self._errors = np.concatenate([self._errors[-_REMEMBERED_ERRORS:], new])
        rows: Array = np.flatnonzero(spans["status"] == const.STATUS_RAISED)
        if len(rows):
            ids, among = distinct(stack_ids[rows])
            around = map(self._stacks.surroundings.get, ids)
            rows = rows[np.array([bool(each and each.stops_early) for each in around])[among]]
        has_failed = np.zeros(len(rows), bool)
        tids, starts_ns, ends_ns = (
            spans[column][rows].astype(np.int64) for column in ("tid", "start_ns", "end_ns")
        )
        for tid in np.intersect1d(tids, self._errors[:, 0]).tolist():
            times_ns = np.sort(self._errors[self._errors[:, 0] == tid, 1])
            inside = times_ns.searchsorted(ends_ns, "right") - times_ns.searchsorted(starts_ns)
            has_failed |= (tids == tid) & (inside > 0)
        found: Array = rows[~has_failed]
        return found
