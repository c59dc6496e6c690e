"""The process that owns every probe.

It is apart from the tracer so that the budget holds, and the probes come out, even when the tracer
is stopped, starved or killed. It stays small: no numpy, and no parsing of what a target supplies.
"""

import contextlib
import dataclasses
import functools
import os
import resource
import select
import signal
import socket
import sys
import threading
import time
import weakref
from collections.abc import Callable

from tracer.capture import family, messages
from tracer.capture.abi import const
from tracer.capture.loader.programs import Programs
from tracer.capture.maps import Maps
from tracer.capture.messages import PackedGroups
from tracer.capture.supervisor.calibration import calibrate
from tracer.capture.supervisor.probe_set import UprobePrograms, has_exited
from tracer.capture.supervisor.sampler import SamplingPrograms
from tracer.capture.supervisor.schedule import Schedules
from tracer.capture.supervisor.start_credit import StartCredit
from tracer.capture.supervisor.uprobes import Descriptors, choose_backend, close_all
from tracer.capture.supervisor.worker import Equipment, ProcessWorker
from tracer.linux import perf, syscalls
from tracer.linux.heap import release_heap
from tracer.model.errors import TracerError
from tracer.model.log import inherit_debug

_TRACEPOINTS = {
    "on_fork": "sched_process_fork",
    "on_exec": "sched_process_exec",
    "on_exit": "sched_process_exit",
}


def _once(load: Callable[[], int]) -> Callable[[], int]:
    """The ranks of a job ask at the same moment, each on its own thread."""
    lock, cached = threading.Lock(), functools.cache(load)

    def locked() -> int:
        with lock:
            return cached()

    return locked


class Supervisor:
    def __init__(self, channel: messages.Channel, maps: Maps) -> None:
        programs = Programs(maps.fds)
        backend = choose_backend(programs)
        costs = calibrate(backend)
        cold_ns = costs.trap_ns // 2  # a real job pays about this beyond a loop that stays in cache
        maps.control.trap_ns = costs.trap_ns + cold_ns
        maps.control.step_ns = costs.step_ns + cold_ns
        uprobes = UprobePrograms(
            on_site=backend.load("on_site"),
            on_discovery=backend.load("on_discovery"),
            on_nothing=backend.load("on_nothing"),
            on_count=_once(lambda: backend.load("on_count")),
            on_step=_once(lambda: backend.load("on_step")),
            on_allocation=_once(lambda: backend.load("on_allocation")),
        )
        sampling = SamplingPrograms(
            on_clock=programs.load("on_clock", syscalls.PERF_PROGRAM),
            on_switch=programs.load("on_switch", syscalls.PERF_PROGRAM),
            on_tick=programs.load("on_tick", syscalls.PERF_PROGRAM),
            on_fault=_once(lambda: programs.load("on_fault", syscalls.PERF_PROGRAM)),
        )
        self._equipment = Equipment(
            channel, maps, backend, uprobes, sampling, costs, Schedules(maps.control)
        )
        self._adopt = programs.load("adopt", syscalls.RAW_TRACEPOINT_PROGRAM)
        self._tracepoints = [
            syscalls.link_tracepoint(programs.load(name, syscalls.RAW_TRACEPOINT_PROGRAM), point)
            for name, point in _TRACEPOINTS.items()
        ]
        self._maps = maps
        self._alarms = maps.open_ring(const.MAP_ALARMS)
        self._workers: dict[int, ProcessWorker] = {}
        self._dismissed: list[ProcessWorker] = []
        # Those of libtorch take 2 MB, so the processes that have the same file share them.
        self._groups: weakref.WeakValueDictionary[int, PackedGroups] = weakref.WeakValueDictionary()
        # Only now, so that loading the programs has not taken a CPU from the target.
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, 0, -20)
        channel.send(messages.Started(backend.name, costs))

    def serve(self) -> None:
        """Until the tracer closes its end, or dies. It may be stopped halfway through a message,
        or with ours unread, so nothing that the budget depends on waits for it."""
        threading.Thread(target=self._stand_guard, daemon=True).start()
        threading.Thread(target=self._equipment.deliver, daemon=True).start()
        while True:
            self._obey(*self._equipment.channel.receive())

    def _stand_guard(self) -> None:
        while True:
            self._maps.control.supervisor_alive_ns = time.monotonic_ns()
            select.select([self._alarms.fd], [], [], 1)
            alarms = self._alarms.records(self._alarms.head())
            alarmed = {int.from_bytes(record, "little") for record in alarms}
            for worker in list(self._workers.values()):
                if worker.pid in alarmed:
                    worker.wake()
            if self._maps.control.holding and not self._equipment.tracer_is_alive():
                family.release_all(self._maps)
            if not alarmed:
                release_heap()

    def _obey(self, message: object, fds: list[int]) -> None:
        match message:
            case messages.Watch(slot=slot):
                kernel_pid = self._admit(message, fds[0])
                credit = self._start_credit(message)
                self._workers[slot] = ProcessWorker(
                    self._equipment, message, fds[0], kernel_pid, credit
                )
                self._equipment.own_cpu.jobs = len({each.job for each in self._workers.values()})
                self._workers[slot].start()
            case messages.ParentNext(enabled=enabled):
                parent = self._enrol(messages.Watch(const.NO_SLOT, os.getppid(), True, 0))
                if enabled:
                    self._maps.control.holding = parent
                else:
                    self._maps.family.delete(parent)
                self._equipment.tell(message)
            case messages.Unwatch(slot=slot):
                worker = self._workers.pop(slot)
                self._equipment.own_cpu.jobs = len({each.job for each in self._workers.values()})
                if message.disown and worker.kernel_pid is not None:
                    family.disown(self._maps, worker.kernel_pid, slot)
                worker.order(message, fds)
                self._dismissed = [*filter(ProcessWorker.is_alive, self._dismissed), worker]
            case messages.AddLibrary(slot=slot):
                groups = self._groups.setdefault(message.plan, message.groups)
                self._workers[slot].order(dataclasses.replace(message, groups=groups), fds)
            case (
                messages.RemoveLibrary(slot=slot)
                | messages.Apply(slot=slot)
                | messages.SetBudget(slot=slot)
                | messages.SetMarkers(slot=slot)
                | messages.Sweep(slot=slot)
                | messages.Rest(slot=slot)
                | messages.StartSampling(slot=slot)
            ):
                self._workers[slot].order(message, fds)

    def _start_credit(self, watch: messages.Watch) -> StartCredit | None:
        if watch.budget is None:
            return None
        own = (each.start_credit for each in self._workers.values() if each.job == watch.job)
        return next(filter(None, own), None) or StartCredit(watch.budget, time.monotonic_ns())

    def _admit(self, watch: messages.Watch, pidfd: int) -> int | None:
        """Once a process is enrolled, the kernel ends its tracing at any exec. So a check that
        comes after that leaves no moment in which a setuid program could be recorded."""
        kernel_pid = None
        try:
            kernel_pid = self._enrol(watch, pidfd)
            status = os.stat(f"/proc/{watch.pid}/status")
        except (ProcessLookupError, FileNotFoundError):
            return kernel_pid
        except OSError as error:
            cause = f"The kernel refused to watch process {watch.pid}: {error.strerror}."
            fault = TracerError(cause, f"Run `tracer doctor --pid {watch.pid}` to see why.")
            self._equipment.tell(messages.Fault(watch.slot, fault))
            return kernel_pid
        if watch.owner in (None, (status.st_uid, status.st_gid)):
            return kernel_pid
        family.disown(self._maps, kernel_pid, watch.slot)
        self._equipment.tell(messages.Refused(watch.slot))
        return None

    def _enrol(self, watch: messages.Watch, pidfd: int | None = None) -> int:
        event = perf.open_event(perf.SOFTWARE, perf.DUMMY, tid=watch.pid, flags=perf.DISABLED)
        try:
            if pidfd is not None and has_exited(pidfd):
                raise ProcessLookupError  # and the pid may be another's by now
            return syscalls.run_program(
                self._adopt, event, watch.slot, watch.follow, watch.overlooks
            )
        finally:
            os.close(event)

    def close(self) -> None:
        self._maps.control.holding = 0
        family.release_all(self._maps)
        for slot, worker in self._workers.items():
            worker.order(messages.Unwatch(slot), [])
        close_all(Descriptors(fd) for fd in self._tracepoints)
        for worker in (*self._workers.values(), *self._dismissed):
            worker.join()
        family.release_all(self._maps)  # one may have been about to stop the first time


def _prepare() -> None:
    # A service manager signals all of our processes at once; the tracer then ends us in order.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))


def main() -> None:
    inherit_debug()
    _prepare()
    channel = messages.Channel(socket.socket(fileno=int(sys.argv[1])))
    with contextlib.suppress(EOFError, BrokenPipeError):
        _, map_fds = channel.receive()
        try:
            supervisor = Supervisor(channel, Maps(map_fds))
            try:
                supervisor.serve()
            finally:
                supervisor.close()
        except TracerError as error:
            channel.send(messages.Failed(error))
        except OSError as error:
            cause = f"The kernel refused to set up probes: {error.strerror}."
            channel.send(messages.Failed(TracerError(cause, "Run `tracer doctor` to see why.")))


if __name__ == "__main__":
    main()
