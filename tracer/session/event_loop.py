"""The main loop, and what sessions share: one supervisor, one set of maps, one catalog of plans."""

import contextlib
import itertools
import logging
import time
from collections.abc import Iterator, Sequence
from typing import Protocol

from tracer.binary.elf import demangler
from tracer.capture import messages
from tracer.capture.abi import const, struct
from tracer.capture.client import BpfClient
from tracer.capture.sites import SiteTable
from tracer.correlate.correlator import Correlator
from tracer.linux.heap import release_heap
from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.session import demux
from tracer.session.catalog import Plans
from tracer.session.cpu_limit import cpu_limit
from tracer.session.drain_pace import DrainPace
from tracer.session.process_table import ProcessTable
from tracer.session.quotas import Quotas
from tracer.session.slots import Slots
from tracer.store.manifest import Manifest
from tracer.target.delays import Delays
from tracer.target.process import Process

_log = logging.getLogger(__name__)

_SECOND = 10**9
_WAKE_NS = _SECOND // 2
_TIDYING_NS, _SPACED_TIDYING_NS = 1_600_000_000, 30 * _SECOND


class Served(Protocol):
    """A session, as its event loop sees it."""

    manifest: Manifest
    tracees: ProcessTable
    correlator: Correlator
    failure: Exception | None

    def take_stop(self, event: struct.stop_event) -> None: ...

    def forget_if_full(self) -> bool: ...

    def flush_if_due(self, now: int) -> None: ...


class EventLoop:
    """Hands the kernel's records and events, and the supervisor's replies, to their sessions.

    What goes wrong in one session's work becomes its `failure`, and the others go on.
    """

    def __init__(self, bpf: BpfClient, quotas: Quotas) -> None:
        self.bpf = bpf
        self.sites = SiteTable(bpf.maps, quotas.function_numbers)
        self.plans = Plans(self.sites, quotas)
        self.slots: Slots[ProcessTable] = Slots(quotas)
        self._quotas = quotas
        self.delays = Delays()
        self.sessions: list[Served] = []
        self._has_started = False
        self._pace = DrainPace()
        self._seen_functions = 0
        self._drain_due_ns = self._tidying_due_ns = time.monotonic_ns()

    def table_of(self, pid: int) -> ProcessTable | None:
        """The process table of the session that has the process."""
        return next((each.tracees for each in self.sessions if each.tracees.has(pid)), None)

    def await_supervisor(self) -> None:
        if not self._has_started:
            self.await_reply(messages.Started)
            self._has_started = True

    def await_reply(self, kind: type) -> None:
        while True:
            self.bpf.wait(1, replies_only=True)
            self.bpf.heartbeat()
            for reply in self.bpf.replies():
                if isinstance(reply, kind):
                    return
                self.pass_on(reply)

    def turn(self, wake_fds: Sequence[int], until_ns: int | None = None) -> None:
        """Wait for something to do, or for one of `wake_fds`, and do it."""
        due = (self._drain_due_ns, until_ns, *(s.tracees.next_due_ns() for s in self.sessions))
        pidfds = [each.process.pidfd for session in self.sessions for each in session.tracees]
        timeout_ns = min(time_ns for time_ns in due if time_ns is not None) - time.monotonic_ns()
        fds = [*wake_fds, *pidfds, self.plans.bell.fd]
        ready = self.bpf.wait(min(timeout_ns, _WAKE_NS) / _SECOND, fds)
        self.bpf.heartbeat()
        for reply in self.bpf.replies():
            self.pass_on(reply)
        now = time.monotonic_ns()
        for session in self.sessions:
            with self.blaming(session):
                session.tracees.retire_exited(ready, now)
        self._handle_events(self.bpf.events(), now)
        if has_new_plans := self.plans.bell.fd in ready:
            self.plans.bell.clear()
        if self.bpf.is_filling() or now >= self._drain_due_ns or has_new_plans:
            is_busy = self.scan_and_drain() or self._traces_every_call()
            self._drain_due_ns = now + self._wait_after_drain(now, is_busy)
        elif self._pace.is_spaced:
            # A marker's stack may have got a new key. Until we judge it, no window opens or closes.
            if not ready and self._has_step_window():
                self.drain()
            return
        for session in self.sessions:
            with self.blaming(session):
                session.flush_if_due(now)
        if now >= self._tidying_due_ns:
            # What is given back must be made again, and a job on our CPU pays for that.
            self._tidying_due_ns = now + (
                _SPACED_TIDYING_NS if self._pace.is_spaced else _TIDYING_NS
            )
            self.plans.drop_unused()
            demangler.rest()
            if not self._traces_every_call():  # at full rate it would all be wanted again at once
                release_heap()

    def _wait_after_drain(self, now: int, is_busy: bool) -> int:
        functions = max((each.functions for s in self.sessions for each in s.tracees), default=0)
        if functions > self._seen_functions:  # a framework has appeared, and steps may follow
            self._pace.hurry(now)
        self._seen_functions = functions
        percents = [
            percent
            for session in self.sessions
            if (percent := session.manifest.budget_percent)
            and any(tracee.shared.shares_our_cpu for tracee in session.tracees)
        ]
        # Each of several sessions pays only its part.
        budget = min(percents) / 100 * len(self.sessions) if percents else None
        return self._pace.wait_ns(now, time.process_time_ns(), is_busy, budget)

    def scan_and_drain(self) -> bool:
        """A record may name code in a library that was loaded just now."""
        for session in self.sessions:
            with self.blaming(session):
                session.tracees.scan()
        return self.drain()

    def drain(self, *, wholly: bool = False) -> bool:
        """Decode what is in the rings, and tell whether so much came that the next drain should be
        soon. A process's last drain is done `wholly`, since later its records have no owner."""
        volume, limit_s = 0, self._quotas.decoding_cpu_s
        for batch in self.bpf.batches_to_now() if wholly else self.bpf.batches():
            owners = {pid: each for each in self.sessions for pid in each.tracees.by_pid}
            for session, part in demux.split(batch, owners):
                with self.blaming(session), cpu_limit(limit_s, "Decoding its records"):
                    session.correlator.take(part.definitions, part.spans, part.samples, part.memory)
            self.bpf.heartbeat()
            volume += sum(map(len, (batch.spans, batch.samples, batch.memory, *batch.definitions)))
        if sum(session.forget_if_full() for session in self.sessions):
            self.bpf.redefine_all()
        return volume > (1 << 23 if self._pace.is_spaced else 1 << 19)

    def pass_on(self, reply: object) -> None:
        if isinstance(reply, messages.Unwatched):
            self.slots.give_back(reply.slot)
        if not isinstance(reply, messages.AboutProcess):
            return
        tracees = self.slots.holders.get(reply.slot)
        for session in self.sessions:
            if session.tracees is tracees:
                with self.blaming(session):
                    session.tracees.handle_reply(reply)

    @contextlib.contextmanager
    def blaming(self, session: Served) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            _log.debug("a session failed", exc_info=True)
            session.failure = session.failure or error

    def close(self) -> None:
        """When this returns, no probe is left."""
        self.delays.close()
        self.bpf.close()

    def _has_step_window(self) -> bool:
        return any(each.shared.window for session in self.sessions for each in session.tracees)

    def _traces_every_call(self) -> bool:
        return any(session.manifest.budget_percent is None for session in self.sessions)

    def _handle_events(
        self, events: Sequence[struct.event | struct.stop_event], read_ns: int
    ) -> None:
        if any(isinstance(e, struct.stop_event) or e.type == const.EVENT_SCOPE for e in events):
            self.drain()
        for event in events:
            plain = event.event if isinstance(event, struct.stop_event) else event
            pid = plain.parent if plain.type == const.EVENT_FORK else plain.pid
            session = self._concerned_with(pid)
            if session is None and plain.type == const.EVENT_EXEC and self.bpf.has_lost_events():
                session = self._concerned_with_parent(pid)
            if session is None:
                self.bpf.disown(plain.kernel_pid)
                continue
            with self.blaming(session):
                if isinstance(event, struct.stop_event):
                    session.take_stop(event)
                else:
                    session.tracees.handle_event(event)
        for session in self.sessions:
            with self.blaming(session):
                session.tracees.follow_due_forks()
                session.tracees.forget_departed(read_ns)
        self.bpf.release_unannounced()

    def _concerned_with(self, pid: int) -> Served | None:
        """The session that has the process, or else had it a moment ago."""
        current = (session for session in self.sessions if session.tracees.has(pid))
        late = (session for session in self.sessions if session.tracees.had(pid))
        return next(itertools.chain(current, late), None)

    def _concerned_with_parent(self, pid: int) -> Served | None:
        """With the ring of events full, a fork goes unannounced."""
        with ignoring(_log, TracerError), Process(pid) as process:
            return self._concerned_with(process.parent_pid() or 0)
        return None
