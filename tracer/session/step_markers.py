"""Passes on what the step finder of a live process tells the kernel and the supervisor."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from tracer.capture import messages
from tracer.capture.abi import const
from tracer.capture.client import BpfClient
from tracer.correlate.steps.markers import Pace
from tracer.session.tracee import Tracee
from tracer.store.manifest import Manifest


@dataclass
class LiveMarkers:
    """Fills the `Markers` protocol. `job` is the same for all the processes of one session."""

    _tracee: Tracee
    _bpf: BpfClient
    _job: int
    _manifest: Manifest

    @property
    def rank(self) -> int | None:
        return self._tracee.view.rank

    @property
    def traces_every_call(self) -> bool:
        return self._manifest.budget_percent is None

    @property
    def cues(self) -> int:
        return self._tracee.shared.cues

    @property
    def lost_spans(self) -> int:
        return self._tracee.shared.lost

    def was_traced(self, start_ns: int, end_ns: int) -> bool:
        return not self._tracee.coverage.has_gap(start_ns, end_ns)

    def was_slowed(self, start_ns: int, end_ns: int) -> bool:
        return self._tracee.undisturbed.has_gap(start_ns, end_ns)

    def watch(self, functions: Mapping[int, bool], is_chosen: bool) -> None:
        shared = self._tracee.shared
        shared.marker_salt, shared.step_ns = int.from_bytes(os.urandom(8), "little"), 0
        for function, needs_reading in functions.items():
            if not needs_reading:
                self._judge(function, const.VERDICT_UNREAD)
        numbers = frozenset(function % const.MAX_FUNCTIONS for function in functions)
        job = None if self.rank is None else self._job
        self._bpf.send(messages.SetMarkers(self._tracee.slot, numbers, is_chosen, job))

    def ignore(self, label: int) -> None:
        self._judge(label, const.VERDICT_IGNORED)

    def set_boundary(self, label: int, stack: int) -> None:
        self._judge(label + 3 * stack, const.VERDICT_BOUNDARY)

    def set_pace(self, pace: Pace) -> None:
        shared = self._tracee.shared
        if pace.last_boundary_ns > shared.boundary_ns:  # the kernel had no verdict on it yet
            shared.boundary_ns = pace.last_boundary_ns
        shared.wants_cue, shared.step_overlap = pace.wants_cue, pace.overlap
        shared.step_ns = pace.step_ns

    def _judge(self, subject: int, verdict: int) -> None:
        """Under the key that `has_verdict` in steps.bpf.c looks for."""
        self._bpf.define(((self._tracee.shared.marker_salt ^ subject % 2**64) + verdict) % 2**64)
