"""One traced process, from when we meet it until it exits or calls exec."""

import os
import time
from collections import Counter
from collections.abc import Callable

from tracer.binary.elf.file import BadElf
from tracer.capture import messages
from tracer.capture.abi import const
from tracer.capture.client import BpfClient, counted
from tracer.capture.python_layout import describe_python
from tracer.correlate.coverage import Coverage
from tracer.model import notes
from tracer.session.catalog import Catalog
from tracer.session.tracee_rank import TraceeRank
from tracer.session.view import LiveView
from tracer.store.manifest import ProcessInfo
from tracer.target.cpython.interpreter import Interpreter, UnsupportedPython, find_interpreter
from tracer.target.libraries import Library
from tracer.target.process import Process

# A library may replace another of just its size, which the quick look would not show.
_THOROUGH_SCAN_NS = 10 * 10**9
_STALE_SCAN_NS = 300 * 10**6
_LOOK_S = 0.1
_SIDE_TIERS = {
    const.TIER_RARE: ("rare_probe_pauses", notes.RareProbesPaused()),
    const.TIER_FREQUENT: ("frequent_probe_pauses", notes.FrequentProbesPaused()),
    const.TIER_OFF_CPU: ("wait_sampling_pauses", notes.OffCpuProbesPaused()),
    const.TIER_CLOCKS: ("clock_pauses", notes.ClocksPaused()),
    const.TIER_STEPS: ("step_marker_pauses", notes.StepMarkersPaused()),
}


class Tracee:
    """Keeps a process's probes, coverage and entry in the manifest up to date."""

    def __init__(
        self,
        process: Process,
        info: ProcessInfo,
        slot: int,
        since_ns: int,
        bpf: BpfClient,
        catalog: Catalog,
        note: Callable[[notes.Note], None],
    ) -> None:
        self.process = process
        self.info = info
        self.slot = slot
        self.shared = bpf.claim_slot(slot, process.pid)
        self.view = LiveView(process, self.shared, info.rank, catalog.own_packages)
        self.rank = TraceeRank(process, info, self.view)
        self.coverage = Coverage(since_ns, "supervisor", "attaching")
        # Of the probes on frequent kinds that stay in between windows. Its gaps are not stored.
        self.always_coverage = Coverage(since_ns, "supervisor", "attaching")
        # Its gaps are the times at which the probes on calls slowed it, recording or not.
        self.undisturbed = Coverage(since_ns, "start", "attaching")
        self.functions = 0  # that give spans
        self.unapplied = 0
        self.is_idle = False  # it has no probes yet, since it has done no work
        self._since_ns = since_ns
        # The last scans before those that found the unprobed libraries, and the last ones added.
        self._changed_ns = self._added_ns = since_ns
        self._late_offset_ns: int | None = None  # the clock's, while it is to begin anew
        self._owes_apply = False  # it was put off until the plans are ready
        self._unprobed: list[Library] = []
        self.held_as: int | None = None  # its kernel-wide pid, while it waits for us
        self._bpf = bpf
        self._catalog = catalog
        self._note = note
        self._before = (info.traced_ns, info.overhead_ns, info.probe_ns, info.lost_events)
        self._always_before = (info.always_traced_ns or 0, info.always_paused_ns)
        self._contention_before = info.contention_ns
        self._lost = 0
        self._cookies: dict[Library, int] = {}
        self._code_size = -1
        self._scanned_ns = self._thoroughly_ns = since_ns
        self._python_is_unsupported = False

    @property
    def matters(self) -> bool:
        """False for the shells and tools that a job starts along the way."""
        return bool(self.functions or self.info.python or self.shared.samples)

    @property
    def shortfalls(self) -> Counter[str]:
        return counted(self.shared.counters)

    @property
    def is_planning(self) -> bool:
        """Whether it has libraries whose plans are not ready."""
        return bool(self._unprobed) and not self.is_idle

    def scan(self, *, thoroughly: bool = False) -> bool:
        """Hand the supervisor the probes of new libraries. After True, call `apply`."""
        now, code_size = time.monotonic_ns(), self.process.code_size()
        if not self.is_planning:
            self._changed_ns = self._scanned_ns
        self._scanned_ns = now
        is_due = thoroughly or now - self._thoroughly_ns > _THOROUGH_SCAN_NS
        if is_due or code_size != self._code_size or self.view.libraries.is_stalled:
            self._code_size, self._thoroughly_ns = code_size, now
            self._refresh_libraries()
        return self.is_planning and self._add_if_planned()

    def _refresh_libraries(self) -> None:
        added, removed = self.view.libraries.refresh()
        self._unprobed = [each for each in self._unprobed if each not in removed] + added
        for library in removed:
            if library in self._cookies:
                self._bpf.send(messages.RemoveLibrary(self.slot, self._cookies.pop(library)))
        if self.view.interpreter and self.view.interpreter.library in removed:
            self.view.interpreter = None  # its file was touched, and counts as new
        for path, why in self.view.libraries.unreadable.items():
            self._note(notes.LibraryUnreadable(path, why))
        if self._unprobed and not self.is_python:
            with self._bpf.busy():
                self._find_python()
        if self.is_planning:
            with self._bpf.busy():
                self._catalog.request(self._unprobed, self.view.interpreter)
                self._await_plans()

    def _await_plans(self) -> None:
        until_s = time.monotonic() + self._catalog.wait_s
        while (left_s := until_s - time.monotonic()) > 0 and not self._bpf.maps.control.stopped:
            if self._catalog.planner.wait(min(left_s, _LOOK_S)):
                return

    def _add_if_planned(self) -> bool:
        """All at once, since each `apply` costs the process some time."""
        if not all(self._catalog.is_ready(each, self.view.interpreter) for each in self._unprobed):
            self.coverage.report("planning", "library", self._changed_ns)
            return False
        added, self._unprobed, functions = self._unprobed, [], self.functions
        with self._bpf.busy():
            has_new = any([self._add(library) for library in added])  # noqa: C419 (adds them all)
        is_held = self._bpf.is_held(self.held_as or self.shared.kernel_pid)
        if self.functions > functions and not is_held:
            self.coverage.report("library", "library", self._changed_ns)
        self.coverage.report("planning", None, time.monotonic_ns())
        self._added_ns = self._changed_ns
        if self._late_offset_ns is not None:
            self.begin(time.monotonic_ns(), self._late_offset_ns)
        return has_new or self._owes_apply

    def inherit(self, parent: "Tracee") -> None:
        """Start from what is known of the process that this one was forked from."""
        self.view.libraries.inherit(parent.view.libraries)
        self._unprobed = list(self.view.libraries)
        if parent.view.interpreter:
            self._use_python(parent.view.interpreter)

    def rest(self, parent: "Tracee") -> None:
        """Leave an idle fork without probes until `wake`."""
        self.is_idle = True
        self.coverage = Coverage(self._since_ns, "supervisor", "idle")
        if self.process.code_size() != parent._code_size:
            self.scan()

    def wake(self, now: int) -> None:
        self.is_idle, self._scanned_ns, self._changed_ns = False, now, now
        self.info.idle_ns = now - self._since_ns
        self.coverage.report("supervisor", "attaching", now)
        self.scan(thoroughly=True)
        self.apply(idle=False)

    def doubt_last_moments(self, end_ns: int) -> None:
        """While we were kept from looking, it may have loaded a framework, used it and exited."""
        if self.is_python and not self.functions and end_ns - self._scanned_ns > _STALE_SCAN_NS:
            self.coverage.report("library", "library", self._scanned_ns)

    def begin(self, now: int, clock_offset_ns: int, *, in_stages: bool = True) -> None:
        """The time that we took to get ready is no part of the recording. Unless it begins
        `in_stages`, with samples alone, neither is the time until its plans are ready."""
        self._late_offset_ns = clock_offset_ns if self.is_planning and not in_stages else None
        self._since_ns = now
        self.coverage = Coverage(now, "supervisor", "idle" if self.is_idle else "attaching")
        self.always_coverage = Coverage(now, "supervisor", "attaching")
        self.info.started_ns = self.info.until_ns = now + clock_offset_ns
        self.info.early_rank = self.info.early_until_ns = None  # there is no row yet

    def apply(self, *, idle: bool) -> None:
        """With `idle`, it is known to be making no calls just now."""
        if self.is_idle:
            self._bpf.send(messages.Rest(self.slot))
            return
        self._owes_apply = self.is_planning
        if not self.is_planning:
            self.unapplied += 1
            self._bpf.send(messages.Apply(self.slot, idle))
        elif self._late_offset_ns is None:
            self._add_python_early()
            self._bpf.send(messages.StartSampling(self.slot))

    def _add_python_early(self) -> None:
        """Without the probe that sees code objects die, each sample must describe its stack."""
        python = self.view.interpreter
        others = [each for each in self._unprobed if python and each is not python.library]
        is_waiting = 0 < len(others) < len(self._unprobed)
        if python and is_waiting and self._catalog.is_ready(python.library, python):
            self._unprobed = others
            self._add(python.library)

    def applied(self, time_ns: int) -> None:
        self.unapplied -= 1
        if not self.unapplied:
            if self.held_as is not None and not self._bpf.is_held(self.held_as):
                # The watchdog let it go on before its probes were in.
                self.coverage.report("library", "library", self._added_ns)
            self.coverage.report("library", None, time_ns)
            self.undisturbed.report("start", None, time_ns)
        self.release_if_ready()

    def release_if_ready(self) -> None:
        if self.held_as is not None and not self.unapplied and not self.is_planning:
            self._scanned_ns = time.monotonic_ns()
            self._bpf.release(self.held_as)
            self.held_as = None

    def switched(self, message: messages.Switched, counters: dict[str, int]) -> None:
        if message.reason == "ended":
            return
        if message.reason:
            self.view.note_disarmed(message.tier, message.time_ns)
        if message.tier == const.TIER_FREQUENT:
            self.always_coverage.report("supervisor", message.reason, message.time_ns)
            self.always_coverage.take_gaps()
        if message.tier == const.TIER_CALLS:
            self.coverage.report("supervisor", message.reason, message.time_ns)
        elif message.reason == "budget" and message.tier in _SIDE_TIERS:
            counter, note = _SIDE_TIERS[message.tier]
            counters[counter] = counters.get(counter, 0) + 1
            self._note(note)

    def disturbed(self, message: messages.Disturbed) -> None:
        self.undisturbed.report("probes", "in" if message.is_disturbed else None, message.time_ns)
        self.undisturbed.take_gaps()

    def update_info(self, now: int, clock_offset_ns: int) -> None:
        shared, info = self.shared, self.info
        if (lost := shared.lost) > self._lost:
            from_ns, shared.lost_from_ns = shared.lost_from_ns, 0
            self.coverage.lose(lost - self._lost, from_ns, shared.lost_until_ns)
            self._lost = lost
        own = (self.coverage.traced_ns(now), shared.overhead_ns, shared.traced_cost_ns, lost)
        info.traced_ns, info.overhead_ns, info.probe_ns, info.lost_events = (
            before + since for before, since in zip(self._before, own, strict=True)
        )
        info.always_traced_ns = self._always_before[0] + self.always_coverage.traced_ns(now)
        info.always_paused_ns = self._always_before[1] + self.always_coverage.paused_ns(now)
        info.contention_ns = self._contention_before + shared.contention_ns
        info.until_ns = now + clock_offset_ns
        since_ns = self.coverage.gap_since_ns
        info.gap_since_ns = since_ns + clock_offset_ns if since_ns and since_ns < now else None
        if shared.wait_status:
            code = os.waitstatus_to_exitcode(shared.wait_status - 1)
            info.exit_code, info.exit_signal = (None, -code) if code < 0 else (code, None)
            info.exited, info.out_of_memory = True, bool(shared.killed_ns)
        if self.is_idle:
            info.idle_ns = now - self._since_ns
        elif shared.sample_period_ns > const.SAMPLE_PERIOD_NS and not self.unapplied:
            self._note(notes.SamplesThinned())

    def _find_python(self) -> None:
        try:
            python = find_interpreter(self.process, self.view.libraries)
        except UnsupportedPython as error:
            self._python_is_unsupported = True
            self._note(notes.PythonUnsupported(str(error)))
            return
        if python:
            self._use_python(python)

    def _use_python(self, python: Interpreter) -> None:
        self.view.interpreter = python
        self.info.python = python.version_text
        self.view.program.use(python)
        describe_python(self.shared.python, python)

    @property
    def is_python(self) -> bool:
        return self._python_is_unsupported or self.view.interpreter is not None

    def _add(self, library: Library) -> bool:
        installed = self._catalog.probes_of(library, self.view.interpreter)
        if installed is None:
            return False
        try:  # reading its code in memory may read the file
            if library.elf.guarded(lambda: installed.differs_in(self.process, library.bias)):
                self._note(notes.LibraryChanged(library.name))
                return False
        except BadElf as error:
            self._note(notes.LibraryUnreadable(library.name, error.cause))
            return False
        self._cookies[library] = cookie = installed.cookie(self.slot, library.bias)
        plan = installed.serial
        message = messages.AddLibrary(self.slot, cookie, library.name, installed.groups, plan)
        self._bpf.send(message, [library.elf.fd])
        self.functions += installed.functions
        if installed.scope:
            self.view.watch_scope(installed.scope)
        return True
