"""The perf events behind one process's samples; samples.bpf.c says how they work together."""

import contextlib
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass

from tracer.capture.supervisor.uprobes import Descriptors, Link, close_all
from tracer.linux import perf, syscalls
from tracer.linux.perf import CONTEXT_SWITCHES, CPU_CLOCK, PAGE_FAULTS
from tracer.model.log import ignoring

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SamplingPrograms:
    on_clock: int
    on_switch: int
    on_tick: int
    on_fault: Callable[[], int]  # loaded when first needed


class _Events:
    def __init__(self) -> None:
        self.events: list[int] = []
        self._links: list[int] = []

    def cover_threads(self, program: int, config: int, period: int, pid: int) -> None:
        """Later threads inherit the events, but one born meanwhile may have missed them."""
        covered: set[int] = set()
        for _ in range(3):
            for tid in {int(name) for name in os.listdir(f"/proc/{pid}/task")} - covered:
                covered.add(tid)
                with contextlib.suppress(ProcessLookupError):
                    self.open(program, config, period, tid=tid)

    def open(
        self, program: int, config: int, period: int, tid: int = -1, cpu: int = -1, cookie: int = 0
    ) -> None:
        flags = perf.INHERIT_TO_THREADS if tid > 0 else 0
        event = perf.open_event(perf.SOFTWARE, config, tid=tid, cpu=cpu, period=period, flags=flags)
        self.events.append(event)
        self._links.append(syscalls.link_perf_event(program, event, cookie))

    def link(self) -> Link:
        return Descriptors(*self._links, *self.events)

    def set_enabled(self, enabled: bool) -> None:
        for event in self.events:
            perf.set_enabled(event, enabled)

    def close(self) -> None:
        self.link().close()
        self.events, self._links = [], []


class Sampler:
    """A thread's event slows its context switches even when disabled, so a pause closes them."""

    def __init__(self, programs: SamplingPrograms, pid: int, slot: int, period_ns: int) -> None:
        self._programs = programs
        self._pid = pid
        self._slot = slot
        self._period_ns = period_ns
        self._has_clocks = self._watches_switches = True
        self._ticker, self._clocks = self._open_timers(period_ns)
        self._switches, self._faults = _Events(), _Events()
        try:
            self._open_switches()
        except OSError:
            close_all(self.links())
            raise

    def set_period(self, period_ns: int) -> None:
        """A change in place would not reach the threads that inherited their timers."""
        old = self._ticker, self._clocks
        self._ticker, self._clocks = self._open_timers(period_ns)
        self._period_ns = period_ns
        for events in old:
            events.close()

    def run_clocks(self, enabled: bool) -> None:
        """Open or close the events of each thread. The ticker stays."""
        if enabled == self._has_clocks:
            return
        self._has_clocks = enabled
        self._clocks.close()
        self._switches.close()
        if enabled:
            with ignoring(_log, FileNotFoundError):  # the process has gone
                on_clock = self._programs.on_clock
                self._clocks.cover_threads(on_clock, CPU_CLOCK, self._period_ns, self._pid)
                self._open_switches()

    def _open_timers(self, period_ns: int) -> tuple[_Events, _Events]:
        ticker, clocks, cpus = _Events(), _Events(), sorted(os.sched_getaffinity(0))
        try:
            if self._has_clocks:
                clocks.cover_threads(self._programs.on_clock, CPU_CLOCK, period_ns, self._pid)
            cpu = cpus[-1 - self._slot % len(cpus)]
            ticker.open(self._programs.on_tick, CPU_CLOCK, period_ns, cpu=cpu, cookie=self._slot)
        except OSError:
            ticker.close()
            clocks.close()
            raise
        return ticker, clocks

    def _open_switches(self) -> None:
        self._switches.cover_threads(self._programs.on_switch, CONTEXT_SWITCHES, 1, self._pid)
        if not self._watches_switches:
            self._switches.set_enabled(False)

    def watch_switches(self, enabled: bool) -> None:
        if enabled != self._watches_switches:
            self._watches_switches = enabled
            self._switches.set_enabled(enabled)

    def watch_faults(self, enabled: bool) -> None:
        if not enabled:
            self._faults.close()
        elif not self._faults.events:
            with ignoring(_log, OSError):  # a leak is then found without its lines
                self._faults.cover_threads(self._programs.on_fault(), PAGE_FAULTS, 1, self._pid)

    def links(self) -> list[Link]:
        """For the caller to close."""
        return [each.link() for each in (self._ticker, self._clocks, self._switches, self._faults)]
