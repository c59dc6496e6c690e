"""Measure what a probe hit and a sampling interrupt cost on this host, on a loop of our own."""

import ctypes
import heapq
import itertools
import mmap
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from tracer.arch import machine
from tracer.capture.supervisor.uprobes import AttachBackend, ProbeSite, close_all
from tracer.linux import perf
from tracer.linux.memory import map_code

_TIMER_PERIOD_NS = 200_000
_READINGS = 40_000  # some milliseconds


@dataclass(frozen=True)
class Costs:
    trap_ns: int  # a hit on an instruction that the kernel emulates
    step_ns: int  # on one that it single-steps
    interrupt_ns: int


def _typical_ns(loop: Callable[[int], None], count: int) -> int:
    times = []
    for _ in range(5):
        began = time.thread_time_ns()
        loop(count)
        times.append(time.thread_time_ns() - began)
    return sorted(times)[len(times) // 2]


def interrupt_ns(clock: Callable[[], int], cpu_clock: Callable[[], int]) -> int:
    """The typical pause that a running timer causes in a loop that reads the clock. Two loops'
    times, with and without the timer, would differ more by the core's changing speed."""
    began_ns, readings = cpu_clock(), (clock() for _ in range(_READINGS))
    pauses_ns = heapq.nlargest(100, (now - last for last, now in itertools.pairwise(readings)))
    interrupts = (cpu_clock() - began_ns) // _TIMER_PERIOD_NS
    return pauses_ns[min(interrupts, len(pauses_ns)) // 2]


def _timed_interrupt_ns() -> int:
    timer = perf.open_event(perf.SOFTWARE, perf.CPU_CLOCK, tid=0, period=_TIMER_PERIOD_NS)
    cost_ns = interrupt_ns(time.monotonic_ns, time.thread_time_ns)
    os.close(timer)
    return cost_ns


def calibrate(backend: AttachBackend) -> Costs:
    program = backend.load("on_nothing")
    fd = os.memfd_create("tracer-calibration")
    copy = machine.CALIBRATION_LOOP.ljust(64, b"\0")
    os.write(fd, (copy * 2).ljust(mmap.PAGESIZE, b"\0"))
    base = map_code(fd, mmap.PAGESIZE)
    emulated, stepped = (
        ctypes.CFUNCTYPE(None, ctypes.c_long)(base + index * len(copy)) for index in range(2)
    )
    sites = [
        ProbeSite(machine.CALIBRATION_EMULATED),
        ProbeSite(len(copy) + machine.CALIBRATION_STEPPED),
    ]
    link = backend.attach(program, fd, sites, 0, os.getpid())
    costs = Costs(
        trap_ns=_typical_ns(emulated, 300) // 300,
        step_ns=_typical_ns(stepped, 30) // 30,
        interrupt_ns=_timed_interrupt_ns(),
    )
    threading.Thread(target=close_all, args=([link],)).start()
    os.close(fd)
    os.close(program)
    return costs
