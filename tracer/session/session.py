"""The main loop: it moves records from the kernel to the recording, and keeps both informed."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from tracer import __version__
from tracer.capture import abi, messages
from tracer.capture.abi import const, struct
from tracer.capture.kernel import Kernel
from tracer.capture.sites import SiteTable
from tracer.correlate import columns
from tracer.correlate.correlator import Correlator
from tracer.heap import release_heap
from tracer.session import caller
from tracer.session.catalog import Catalog
from tracer.session.clock import clock_error_ns
from tracer.session.followed import Followed
from tracer.session.inquiries import Count, Stop, counts_of
from tracer.session.rates import RateMeter, Rates
from tracer.session.roster import Roster
from tracer.session.settings import Settings
from tracer.session.threads import ThreadWatch
from tracer.session.view import LiveView
from tracer.store.manifest import Manifest
from tracer.store.writer import RecordingWriter
from tracer.target.process import Process

_SECOND = 10**9
_FLUSH_NS = 1_600_000_000  # with the longest wait below, segments close within 2 s
_BUSY_WAIT_NS, _CALM_WAIT_NS = 80_000_000, 320_000_000
_MOST_NOTES = 50
_MOST_LISTED = 1000

Reply = TypeVar("Reply")


class Session:
    def __init__(self, kernel: Kernel, settings: Settings, say: Callable[[str], None]) -> None:
        offset_ns = time.time_ns() - (now := time.monotonic_ns())
        self.manifest = Manifest(
            host=socket.gethostname(),
            started_ns=now + offset_ns,
            clock_offset_ns=offset_ns,
            tracer_version=__version__,
            detail=settings.options.detail,
            budget_percent=settings.budget_percent,
            clock_error_ns=clock_error_ns(),
        )
        self._kernel = kernel
        self._settings = settings
        self._say = say
        self._sites = sites = SiteTable(kernel.maps)
        self._catalog = Catalog(sites, settings.options, self.note)
        self.roster = Roster(
            kernel, self._catalog, self.manifest, settings.follow_children, self.note, self._wind_up
        )
        self._correlator = Correlator(self.manifest, sites.probes, self._view, self._append)
        self._threads = ThreadWatch()
        self._meter = RateMeter(now)
        self._writer: RecordingWriter | None = None
        self._listed: set[int] = set()  # the ids of the entries in `manifest.processes`
        self._drain_due_ns = self._flush_due_ns = now
        self._saw_python = False
        self.rates = Rates()
        # Each gets every batch of rows as it is made; frames and stacks come before their use.
        self.listeners: list[Callable[[str, Any], None]] = []
        self.stops: list[Stop] = []  # whoever asked for stops takes them from here
        self.counts: list[Count] = []  # of the processes that have been wound up

    @property
    def path(self) -> Path | None:
        return self._writer.path if self._writer else None

    @property
    def is_applied(self) -> bool:
        return not any(followed.unapplied for followed in self.roster)

    def note(self, text: str) -> None:
        if text not in self.manifest.notes and len(self.manifest.notes) < _MOST_NOTES:
            self.manifest.notes.append(text)
            self._say(f"note: {text}")

    def attach(self, processes: Sequence[Process]) -> None:
        self._kernel.maps.control.stopped = 1  # no samples until there is a recording
        for process in processes:
            self.roster.add_with_children(process)
        self._await(messages.Started)
        now = self._begin()
        for probe in self._catalog.unmatched:
            self._say(f"No library named {probe.library} is mapped yet; watching for it.")
        for followed in self.roster:
            followed.begin(now, self.manifest.clock_offset_ns)
            followed.apply(idle=False)
            self._list(followed)
        self._note_if_no_python()

    def launch(self, command: Sequence[str]) -> "subprocess.Popen[bytes]":
        """The kernel stops it as its exec completes, and reports that like any other."""
        self._await(messages.Started)
        caller.require_runnable(command[0])
        self._begin()
        self._kernel.send(messages.ParentNext(True))
        self._await(messages.ParentNext)
        child = caller.start_as_caller(command)
        self._kernel.send(messages.ParentNext(False))
        self._await(messages.ParentNext)
        return child

    def turn(self, wake_fd: int, until_ns: int | None = None) -> None:
        """Wait for something to do, or for `wake_fd`, and do it."""
        now = time.monotonic_ns()
        due = (self._drain_due_ns, self.roster.next_due_ns(), until_ns)
        by_pidfd = {followed.process.pidfd: followed for followed in self.roster}
        timeout_ns = min(time_ns for time_ns in due if time_ns is not None) - now
        ready = self._kernel.wait(timeout_ns / _SECOND, [wake_fd, *by_pidfd])
        self._kernel.heartbeat()
        for reply in self._kernel.replies():
            self.roster.handle_reply(reply)
        now = time.monotonic_ns()
        for pidfd in ready & by_pidfd.keys():
            self.roster.retire(by_pidfd[pidfd], now)
        events = self._kernel.events()
        stops = [event for event in events if isinstance(event, struct.stop_event)]
        events = [event for event in events if not isinstance(event, struct.stop_event)]
        if stops or any(event.type == const.EVENT_SCOPE for event in events):
            self._drain()
        self.roster.handle_events(events)
        self._kernel.release_unannounced()
        for stop in stops:
            if followed := self.roster.by_pid.get(stop.event.pid):
                probe, stack_id = (
                    self._sites.probes[stop.function],
                    self._correlator.stack_id(stop.stack),
                )
                self.stops.append(Stop(self._kernel, followed, stop, probe, stack_id))
        if now >= self._drain_due_ns:
            for followed in self.roster:
                if followed.scan():
                    followed.apply(idle=False)
            is_busy = self._drain() or self._settings.budget is None
            self._drain_due_ns = now + (_BUSY_WAIT_NS if is_busy else _CALM_WAIT_NS)
        if now >= self._flush_due_ns and self._writer:
            self._flush(self._writer)

    def close(self) -> None:
        """Take the probes out, then save all that they recorded."""
        end_ns = time.monotonic_ns()
        self._kernel.stop()
        try:
            if self._writer:
                try:
                    self._finish(end_ns)
                finally:
                    self._writer.close()
        finally:
            self._threads.close()
            self._kernel.close()

    def _finish(self, end_ns: int) -> None:
        if self._threads.due_ns:
            self._poll_threads(end_ns)
        for reply in self._kernel.last_replies():
            self.roster.handle_reply(reply)
        for followed in self.roster:
            self.roster.retire(followed, end_ns)
        self._note_if_no_python()
        for probe in self._catalog.unmatched:
            self.note(f"--probe {probe.library}:{probe.glob} matched no library that was mapped.")
        self._update_counters()
        self.manifest.ended_ns = end_ns + self.manifest.clock_offset_ns

    def _await(self, kind: type[Reply]) -> Reply:
        while True:
            self._kernel.wait(1, replies_only=True)
            self._kernel.heartbeat()
            for reply in self._kernel.replies():
                if isinstance(reply, kind):
                    return reply
                self.roster.handle_reply(reply)

    def _begin(self) -> int:
        settings, now = self._settings, time.monotonic_ns()
        self.manifest.started_ns = now + self.manifest.clock_offset_ns
        self._kernel.maps.control.stopped = 0
        self._catalog.strict = False
        self._writer = RecordingWriter(
            settings.output, self.manifest, caller.caller_ids(), settings.max_disk_bytes
        )
        self._flush_due_ns = now + _SECOND
        return now

    def _note_if_no_python(self) -> None:
        if not self._saw_python and not any(followed.is_python for followed in self.roster):
            self.note("Python lines are missing: no Python interpreter was found in the target.")

    def _view(self, pid: int) -> LiveView | None:
        followed = self.roster.by_pid.get(pid)
        return followed.view if followed else None

    def _append(self, table: str, batch: Any) -> None:
        if self._writer:
            self._writer.append(table, batch)
        for listener in self.listeners:
            listener(table, batch)

    def _drain(self) -> bool:
        """Whether so much came that the next drain should be soon."""
        volume = 0
        for batch in self._kernel.batches():
            self._correlator.take(batch.definitions, batch.spans, batch.samples)
            self._kernel.heartbeat()
            volume += len(batch.spans) + len(batch.samples) + sum(map(len, batch.definitions))
        if self._correlator.forget_if_full():
            self._kernel.maps.control.generation += 1
        return volume > 1 << 19

    def _flush(self, writer: RecordingWriter) -> None:
        now = time.monotonic_ns()
        self._flush_due_ns = now + _FLUSH_NS
        for followed in self.roster:
            self._bring_up_to_date(followed, now)
        if now >= self._threads.due_ns:
            self._poll_threads(now)
        self._update_counters()
        listed = [followed.info for followed in self.roster if id(followed.info) in self._listed]
        self.rates = self._meter.measure(now, self._correlator.totals.count, listed)
        self.manifest.recent_overhead_ratio = self.rates.overhead_ratio
        self.manifest.recent_traced_ratio = self.rates.traced_ratio
        writer.flush()
        if self._settings.budget is not None:  # at full rate it would all be wanted again at once
            release_heap()

    def _poll_threads(self, now: int) -> None:
        processes = [followed.process for followed in self.roster if followed.matters]
        if rows := self._threads.poll(processes, now, self.manifest.clock_offset_ns):
            self._append("threads", columns.rows("threads", rows))

    def _update_counters(self) -> None:
        counts = zip(abi.names("COUNTER_"), self._kernel.maps.control.counters, strict=True)
        self.manifest.counters.update((name, count) for name, count in counts if count)

    def _list(self, followed: Followed) -> None:
        if id(followed.info) not in self._listed:
            self._listed.add(id(followed.info))
            self.manifest.processes.append(followed.info)
        if len(self.manifest.processes) > _MOST_LISTED:
            self._unlist_oldest()

    def _unlist_oldest(self) -> None:
        """The manifest is written whole at every flush. The process's spans stay."""
        if oldest := next((info for info in self.manifest.processes[1:] if info.exited), None):
            self.manifest.processes.remove(oldest)
            self._listed.discard(id(oldest))
            self.note(f"Only the latest {_MOST_LISTED:,} processes have names and coverage.")

    def _bring_up_to_date(self, followed: Followed, now: int) -> None:
        followed.update_info(now, self.manifest.clock_offset_ns)
        self._saw_python |= followed.is_python
        if followed.matters or followed.info.parent == os.getpid():
            self._list(followed)
        if id(followed.info) in self._listed:
            self._correlator.add_gaps(followed.process.pid, followed.coverage.take_gaps())

    def _wind_up(self, followed: Followed, end_ns: int) -> None:
        self._drain()
        self._correlator.take([], self._kernel.take_open_spans(followed.process.pid, end_ns), b"")
        self.counts += counts_of(
            self._kernel, followed, self._sites.probes, self._correlator.stack_id
        )
        followed.coverage.finish(end_ns)
        self._bring_up_to_date(followed, end_ns)
