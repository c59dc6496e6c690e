"""Measure what a probe hit and a sampling interrupt cost on this host, on a loop of our own."""

import ctypes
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


def _interrupt_ns(loop: Callable[[int], None]) -> int:
    count, period_ns = 2_000_000, 200_000
    quiet_ns = _typical_ns(loop, count)
    clock = perf.open_event(perf.SOFTWARE, perf.CPU_CLOCK, tid=0, period=period_ns)
    interrupted_ns = _typical_ns(loop, count)
    os.close(clock)
    return max(interrupted_ns - quiet_ns, 0) * period_ns // interrupted_ns


def calibrate(backend: AttachBackend) -> Costs:
    program = backend.load("on_nothing")
    fd = os.memfd_create("tracer-calibration")
    copy = machine.CALIBRATION_LOOP.ljust(64, b"\0")
    os.write(fd, (copy * 3).ljust(mmap.PAGESIZE, b"\0"))
    base = map_code(fd, mmap.PAGESIZE)
    emulated, stepped, plain = (
        ctypes.CFUNCTYPE(None, ctypes.c_long)(base + index * len(copy)) for index in range(3)
    )
    sites = [
        ProbeSite(machine.CALIBRATION_EMULATED),
        ProbeSite(len(copy) + machine.CALIBRATION_STEPPED),
    ]
    link = backend.attach(program, fd, sites, 0, os.getpid())
    costs = Costs(
        trap_ns=_typical_ns(emulated, 300) // 300,
        step_ns=_typical_ns(stepped, 30) // 30,
        interrupt_ns=_interrupt_ns(plain),
    )
    threading.Thread(target=close_all, args=([link],)).start()
    os.close(fd)
    os.close(program)
    return costs
