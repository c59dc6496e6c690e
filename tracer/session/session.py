"""The tracing of some processes and their children, into one recording."""

import contextlib
import os
import socket
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tracer import __version__
from tracer.capture import messages
from tracer.capture.abi import struct
from tracer.correlate import columns
from tracer.correlate.correlator import Correlator
from tracer.correlate.coverage import Gap
from tracer.correlate.steps.tracker import StepTracker
from tracer.linux.clock import clock_error_ns
from tracer.model import notes
from tracer.session import caller
from tracer.session.access_policy import AccessPolicy
from tracer.session.catalog import Catalog
from tracer.session.counts_and_stops import Count, Stop, counts_of
from tracer.session.device import DeviceCollector
from tracer.session.event_loop import EventLoop
from tracer.session.gpus import GpuWatch
from tracer.session.memory_watch import MemoryWatch
from tracer.session.patience import Patience
from tracer.session.process_table import ProcessTable
from tracer.session.rates import RateMeter, Rates
from tracer.session.settings import Settings, as_ratio
from tracer.session.step_markers import LiveMarkers
from tracer.session.threads import ThreadWatch
from tracer.session.tracee import Tracee
from tracer.session.view import LiveView
from tracer.store.folder import Readers
from tracer.store.manifest import Manifest, ProcessInfo
from tracer.store.writer import RecordingWriter
from tracer.target.process import Process
from tracer.target.rank import Ranking

_SECOND = 10**9
_FLUSH_NS = 1_600_000_000  # with the loop's longest wait, segments close within 2 s
_PLANS_LOOK_S = 0.05
_MAX_NOTES = 50
_MAX_UNTRACED = 65_536  # more files than a process may map by default
_MAX_LISTED = 1000
_UNOWNED_COUNTERS = ("definitions_lost", "events_lost", "children_untracked")


class Session:
    """Traces processes into one recording, on an event loop that other sessions may share."""

    def __init__(
        self,
        loop: EventLoop,
        settings: Settings,
        tell: Callable[[notes.Note], None],
        policy: AccessPolicy | None = None,
    ) -> None:
        offset_ns = time.time_ns() - (now := time.monotonic_ns())
        self.manifest = Manifest(
            host=socket.gethostname(),
            started_ns=now + offset_ns,
            clock_offset_ns=offset_ns,
            tracer_version=__version__,
            detail=settings.options.detail,
            budget_percent=settings.options.budget_percent,
            clock_error_ns=clock_error_ns(),
        )
        self.bpf = loop.bpf
        self._loop = loop
        self._settings = settings
        self._tell = tell
        # By library, and complete even when the manifest has no room for more notes.
        self.untraced: dict[str, notes.LibraryNotTraced] = {}
        policy = policy or AccessPolicy()
        self._catalog = Catalog(
            loop.plans,
            settings.plan_options,
            self.note,
            policy.uid is not None,
            settings.options.own,
        )
        children = settings.options.children
        self.tracees = ProcessTable(
            loop.bpf,
            loop.slots,
            loop.table_of,
            self._catalog,
            policy,
            self.manifest,
            children,
            self._wind_up,
            self._record_missed,
            spares_idle=settings.choose is None,  # `reach` and `break` must miss no call
        )
        self.correlator = Correlator(
            self.manifest,
            loop.sites.probes,
            self.code_of,
            self._append,
            settings.options.source_files,
        )
        self._steps = self.correlator.steps = StepTracker(
            settings.options.step, loop.sites.probes, self._markers, self.correlator.totals.place_of
        )
        self.correlator.memory.follows_all = settings.options.memory
        self._threads = ThreadWatch(loop.delays)
        self._gpus = GpuWatch(self.manifest, self._append, self.note)
        self._device = DeviceCollector(self.manifest, self.tracees, self._append, self.note)
        self._memory = MemoryWatch(self.manifest.host, offset_ns)
        self._meter = RateMeter(now)
        self.writer: RecordingWriter | None = None
        self._listed: set[int] = set()  # the ids of the entries in `manifest.processes`
        self._flush_due_ns = now
        self._saw_python = False
        self.has_begun = False  # until then no probe is in, and nothing is written
        self._stopped_ns: int | None = None
        self._unowned_before = self._unowned()
        self.rates = Rates()
        self.failure: Exception | None = None  # whoever opened the session then closes it
        # Each gets every batch of rows as it is made; frames and stacks come before their use.
        self.listeners: list[Callable[[str, Any], None]] = []
        self.stops: list[Stop] = []  # whoever asked for stops takes them from here
        self.counts: list[Count] = []  # of the processes that have been wound up
        loop.sessions.append(self)

    @property
    def path(self) -> Path | None:
        return self.writer.path if self.writer else None

    @property
    def is_applied(self) -> bool:
        return not any(tracee.unapplied or tracee.is_planning for tracee in self.tracees)

    @property
    def is_live(self) -> bool:
        """Whether it has processes, and their probes are in."""
        return bool(self.tracees.by_pid) and self.is_applied

    @property
    def spans_per_second(self) -> float:
        return self.rates.spans_per_second

    def traces_any(self, pids: Sequence[int]) -> bool:
        return not self.tracees.by_pid.keys().isdisjoint(pids)

    def ranking_of(self, process: Process) -> Ranking:
        """What is known already, so that nobody need keep the rings waiting to find it out."""
        tracee = self.tracees.by_pid.get(process.pid)
        return tracee.rank.ranking if tracee else Ranking()

    def code_of(self, pid: int) -> LiveView | None:
        tracee = self.tracees.by_pid.get(pid)
        return tracee.view if tracee else None

    def busy(self) -> contextlib.AbstractContextManager[None]:
        """See `BpfClient.busy`."""
        return self.bpf.busy()

    @property
    def description(self) -> str:
        """What is traced, and how. There must be a process."""
        first, *others = self.tracees
        info, budget = first.info, self.manifest.budget_percent
        what = ", ".join(filter(None, [info.name, info.python and f"Python {info.python}"]))
        line = f"{info.pid} ({what})" + (f" and {len(others)} more" if others else "")
        if functions := max(tracee.functions for tracee in self.tracees):
            line += f": {functions:,} function" + ("s" if functions > 1 else "")
        return line + (", every call" if budget is None else f", budget {budget:g}%")

    def note(self, note: notes.Note) -> None:
        """Record a note and tell the user, once."""
        note = note.masked()
        if isinstance(note, notes.LibraryNotTraced) and len(self.untraced) < _MAX_UNTRACED:
            self.untraced.setdefault(note.library, note)
        recorded = self.manifest.notes
        if note not in recorded and len(recorded) >= _MAX_NOTES:
            note = notes.TooManyNotes(_MAX_NOTES)
        if note not in recorded:
            recorded.append(note)
            if note.is_shown:
                self._tell(note)

    def attach(self, processes: Sequence[Process]) -> None:
        patience = Patience(self._settings.options, self._loop.plans.quotas)
        has_budget = self.manifest.budget_percent is not None
        for process in processes:
            self.tracees.add_with_children(process, lambda: self._await_plans(patience))
        self._loop.await_supervisor()
        now = self._begin()
        for probe in () if self.tracees.is_planning else self._catalog.unmatched:
            self._tell(notes.LibraryAwaited(probe.library))
        for tracee in self.tracees:
            tracee.begin(now, self.manifest.clock_offset_ns, in_stages=has_budget)
            tracee.apply(idle=False)
            tracee.info.is_root = any(tracee.process.pid == each.pid for each in processes)
            self._list(tracee.info)
        self._note_if_no_python()

    def _await_plans(self, patience: Patience) -> None:
        """Until they are ready, or until it is better to begin without them."""
        while self.tracees.is_planning and not patience.has_run_out():
            if self._catalog.planner.wait(_PLANS_LOOK_S):
                for tracee in self.tracees:
                    if tracee.is_planning:
                        tracee.scan()
            self._loop.drain()  # for the other sessions
            self.bpf.heartbeat()

    def launch(self, command: Sequence[str]) -> "subprocess.Popen[bytes]":
        """The kernel stops it as its exec completes, and reports that like any other."""
        self._loop.await_supervisor()
        caller.require_runnable(command[0])
        self._begin()
        self.tracees.has_launched = True
        added = {}
        if self._settings.times_device:
            added = self._device.start(caller.caller_environment())
            self.listeners.append(self._device.watch_rows)
        self.bpf.send(messages.ParentNext(True))
        self._loop.await_reply(messages.ParentNext)
        child = caller.start_as_caller(command, added)
        self._device.only_pid = None if self._settings.options.children else child.pid
        self.bpf.send(messages.ParentNext(False))
        self._loop.await_reply(messages.ParentNext)
        return child

    def turn(self, wake_fd: int, until_ns: int | None = None) -> None:
        """Turn the event loop once, and raise this session's failure if it has one."""
        self._loop.turn([wake_fd], until_ns)
        if self.failure:
            raise self.failure
        self._device.poll()

    def stop_recording(self) -> None:
        """Make this the end, for a session that has the loop to itself. `close` does the rest.

        Any thread or signal handler may call it.
        """
        if self._stopped_ns is None:
            self.bpf.stop_recording()
            self._stopped_ns = time.monotonic_ns()

    @property
    def follows_memory(self) -> bool:
        return self._settings.options.memory

    def set_budget(self, percent: float | None) -> None:
        if percent == (before := self.manifest.budget_percent):
            return
        self.manifest.budget_percent = percent
        old, new = ("off" if each is None else f"{each:g}%" for each in (before, percent))
        elapsed_s = (time.time_ns() - self.manifest.started_ns) / _SECOND
        self.note(notes.BudgetChanged(round(elapsed_s), old, new))
        for tracee in self.tracees:
            self.bpf.send(messages.SetBudget(tracee.slot, as_ratio(percent)))

    def take_stop(self, event: struct.stop_event) -> None:
        if tracee := self.tracees.by_pid.get(event.event.pid):
            probe = self._loop.sites.probes[event.function]
            stack_id = self.correlator.stack_id(event.stack)
            label = self.correlator.label(event.label)
            self.stops.append(Stop(self.bpf, tracee, event, probe, stack_id, label))

    def forget_if_full(self) -> bool:
        """Bound what is remembered of stacks. After True, the kernel must define them anew."""
        if (is_full := self.correlator.forget_if_full()) and self.writer:
            self.writer.forget_unused_stacks()
        return is_full

    def flush_if_due(self, now: int) -> None:
        if self._stopped_ns is not None:
            return
        if self.writer and (rows := self._memory.poll(list(self.tracees), now)):
            self._append("memory", columns.rows("memory", rows))
        if now >= self._flush_due_ns:
            self._flush()

    def settle(self) -> None:
        """Write all that is known up to now, with the gaps that are still going on."""
        self._loop.scan_and_drain()
        for tracee in self.tracees:
            tracee.coverage.finish(time.monotonic_ns())
        self._flush()

    def _flush(self) -> None:
        if self.writer is None:
            return
        now = time.monotonic_ns()
        self._flush_due_ns = now + _FLUSH_NS
        for tracee in self.tracees:
            self._bring_up_to_date(tracee, now)
        if now >= self._threads.due_ns:
            self._poll_threads(now)
        self._gpus.poll(self.tracees, now)
        self._update_counters()
        listed = [tracee.info for tracee in self.tracees if id(tracee.info) in self._listed]
        self.rates = self._meter.measure(now, self.correlator.totals.count, listed)
        self.manifest.recent_overhead_ratio = self.rates.overhead_ratio
        self.manifest.recent_traced_ratio = self.rates.traced_ratio
        self.manifest.activity.memory = self._memory.totals(self.correlator.memory.device_totals)
        self.writer.flush()

    def close(self) -> None:
        """Have the probes taken out, and save all that they recorded."""
        end_ns, known_failure = self._stopped_ns or time.monotonic_ns(), self.failure
        with self._loop.blaming(self):
            self._end_tracing(end_ns)
        for tracee in self.tracees:
            with self._loop.blaming(self):
                self.tracees.retire(tracee, end_ns, disown=True)
        with self._loop.blaming(self):
            self._device.close(end_ns)
        self._loop.sessions.remove(self)
        self._catalog.close()
        if self.writer:
            self._note_if_no_python()
            for probe in self._catalog.unmatched:
                self.note(notes.NoLibraryMatches(probe.library, probe.glob))
            rule = self._settings.options.step
            if rule.kind not in ("auto", "off") and not self._steps.has_found:
                self.note(notes.NoStepFound(str(rule)))
            self._update_counters()
            self.manifest.ended_ns = end_ns + self.manifest.clock_offset_ns
            self.writer.close()
        if self.failure and not known_failure:
            raise self.failure

    def _end_tracing(self, end_ns: int) -> None:
        if self.tracees.by_pid:
            self.bpf.forget_off_cpu()
        for tracee in self.tracees:
            tracee.view.libraries.refresh()  # the last records may name one that is new
        if self._threads.due_ns:
            self._poll_threads(end_ns)
        for reply in self.bpf.last_replies():
            self._loop.pass_on(reply)

    def _begin(self) -> int:
        settings, now = self._settings, time.monotonic_ns()
        self.has_begun = True
        self.manifest.started_ns = now + self.manifest.clock_offset_ns
        self._catalog.strict = False
        self._catalog.wait_s = self._loop.plans.quotas.planning_wait_s
        group = settings.reading_group
        self.writer = RecordingWriter(
            settings.output,
            self.manifest,
            caller.caller_ids() if group is None else Readers(group),
            settings.max_disk_bytes,
            settings.max_age_s,
        )
        self._flush_due_ns = now + _SECOND
        return now

    def _note_if_no_python(self) -> None:
        if not self._saw_python and not any(tracee.is_python for tracee in self.tracees):
            self.note(notes.NoPython())

    def _markers(self, pid: int) -> LiveMarkers | None:
        if (tracee := self.tracees.by_pid.get(pid)) is None:
            return None
        return LiveMarkers(tracee, self.bpf, id(self), self.manifest)

    def _append(self, table: str, batch: Any) -> None:
        if self.writer:
            self.writer.append(table, batch)
        for listener in self.listeners:
            listener(table, batch)

    def _poll_threads(self, now: int) -> None:
        processes = [tracee.process for tracee in self.tracees if tracee.matters]
        # The first poll imports a library, which a slow host's watchdog would take for a stall.
        with contextlib.nullcontext() if self._threads.due_ns else self.bpf.busy():
            rows = self._threads.poll(processes, now, self.manifest.clock_offset_ns)
        if rows:
            self._append("threads", columns.rows("threads", rows))

    def _update_counters(self) -> None:
        counts = sum((tracee.shortfalls for tracee in self.tracees), self.tracees.shortfalls)
        self.manifest.counters.update(counts + (self._unowned() - self._unowned_before))

    def _unowned(self) -> Counter[str]:
        """The losses that the kernel ascribes to no process. Any session may have had them."""
        totals = self.bpf.losses()
        return Counter({name: totals[name] for name in _UNOWNED_COUNTERS})

    def _record_missed(self, info: ProcessInfo, gap: Gap) -> None:
        self._list(info)
        self.correlator.add_gaps(info.pid, [gap])

    def _list(self, info: ProcessInfo) -> None:
        if id(info) not in self._listed:
            self._listed.add(id(info))
            self.manifest.processes.append(info)
        if len(self.manifest.processes) > _MAX_LISTED:
            self._unlist_oldest()

    def _unlist_oldest(self) -> None:
        """The manifest is written whole at every flush. The process's spans stay."""
        if oldest := next((info for info in self.manifest.processes[1:] if info.exited), None):
            self.manifest.processes.remove(oldest)
            self._listed.discard(id(oldest))
            self.note(notes.ProcessesUnlisted(_MAX_LISTED))

    def _bring_up_to_date(self, tracee: Tracee, now: int, is_last: bool = False) -> None:
        tracee.update_info(now, self.manifest.clock_offset_ns)
        self._saw_python |= tracee.is_python
        tracee.info.is_root |= self.tracees.has_launched and tracee.info.parent == os.getpid()
        if tracee.matters or tracee.info.parent == os.getpid():
            self._list(tracee.info)
        if id(tracee.info) in self._listed:
            self.correlator.add_gaps(tracee.process.pid, tracee.coverage.take_gaps())
        self.correlator.add_steps(tracee.process.pid, now, is_last)

    def _wind_up(self, tracee: Tracee, end_ns: int) -> None:
        self._loop.drain(wholly=True)
        self.correlator.take([], self.bpf.take_open_spans(tracee.process.pid, end_ns), b"")
        shared = tracee.shared
        self.correlator.end_memory(tracee.process.pid, shared.allocations_lost, shared.killed_ns)
        if self._settings.choose:  # nothing else plans call counters
            probes = self._loop.sites.probes
            self.counts += counts_of(self.bpf, tracee, probes, self.correlator.stack_id)
        tracee.coverage.finish(end_ns)
        self._bring_up_to_date(tracee, end_ns, is_last=True)
