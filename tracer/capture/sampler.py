"""The perf events behind one process's samples; samples.bpf.c says how they work together."""

import fcntl
import os
from dataclasses import dataclass

from tracer.capture import syscalls
from tracer.capture.abi import const
from tracer.capture.syscalls import CONTEXT_SWITCHES, CPU_CLOCK, PERF_SOFTWARE
from tracer.capture.uprobes import Descriptors, Link


@dataclass(frozen=True)
class SamplingPrograms:
    on_clock: int
    on_switch: int
    on_tick: int


class Sampler:
    def __init__(self, programs: SamplingPrograms, pid: int, slot: int) -> None:
        self._fds: list[int] = []
        self._switch_events: list[int] = []
        self._watches_switches = True
        try:
            self._cover_threads(programs, pid)
            cpus = sorted(os.sched_getaffinity(0))
            cpu = cpus[-1 - slot % len(cpus)]
            self._open(programs.on_tick, CPU_CLOCK, const.SAMPLE_PERIOD_NS, cpu=cpu, cookie=slot)
        except OSError:
            Descriptors(*self._fds).close()
            raise

    def _cover_threads(self, programs: SamplingPrograms, pid: int) -> None:
        """Later threads inherit the events, but one born meanwhile may have missed them."""
        covered: set[int] = set()
        for _ in range(3):
            for tid in {int(name) for name in os.listdir(f"/proc/{pid}/task")} - covered:
                covered.add(tid)
                try:
                    self._open(programs.on_clock, CPU_CLOCK, const.SAMPLE_PERIOD_NS, tid=tid)
                    switches = self._open(programs.on_switch, CONTEXT_SWITCHES, 1, tid=tid)
                except ProcessLookupError:
                    continue
                self._switch_events.append(switches)

    def _open(
        self, program: int, config: int, period: int, tid: int = -1, cpu: int = -1, cookie: int = 0
    ) -> int:
        flags = syscalls.PERF_INHERIT_TO_THREADS if tid > 0 else 0
        event = syscalls.open_perf_event(
            PERF_SOFTWARE, config, tid=tid, cpu=cpu, period=period, flags=flags
        )
        self._fds.append(event)
        self._fds.append(syscalls.link_perf_event(program, event, cookie))
        return event

    def watch_switches(self, enabled: bool) -> None:
        if enabled == self._watches_switches:
            return
        self._watches_switches = enabled
        for event in self._switch_events:
            fcntl.ioctl(event, syscalls.PERF_ENABLE if enabled else syscalls.PERF_DISABLE)

    def links(self) -> list[Link]:
        """For the caller to close."""
        return [Descriptors(*self._fds)]
