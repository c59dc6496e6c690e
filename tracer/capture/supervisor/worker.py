"""Runs the governor of one process and carries out the tracer's orders for it, on a thread."""

import contextlib
import os
import queue
import random
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from tracer.capture import messages
from tracer.capture.abi import const
from tracer.capture.maps import Maps
from tracer.capture.supervisor.calibration import Costs
from tracer.capture.supervisor.contention import ContentionMeter, OwnCpu
from tracer.capture.supervisor.governor import SECOND, Governor, Surroundings
from tracer.capture.supervisor.probe_set import ProbeSet, UprobePrograms
from tracer.capture.supervisor.sampler import Sampler, SamplingPrograms
from tracer.capture.supervisor.schedule import JobSchedule, Schedules
from tracer.capture.supervisor.start_credit import StartCredit
from tracer.capture.supervisor.step_governor import StepGovernor
from tracer.capture.supervisor.uprobes import AttachBackend, Descriptors, close_all
from tracer.model.errors import TracerError

_IDLE_PERIOD_NS = 16 * const.SAMPLE_PERIOD_NS
_SETTLING_S = 1.0  # a new fork is sampled in full for this long, since most begin to work


@dataclass(frozen=True)
class Equipment:
    """What all the workers share."""

    channel: messages.Channel
    maps: Maps
    backend: AttachBackend
    uprobes: UprobePrograms
    sampling: SamplingPrograms
    costs: Costs
    schedules: Schedules
    own_cpu: OwnCpu = field(default_factory=OwnCpu)

    _outbox: "queue.SimpleQueue[object]" = field(default_factory=queue.SimpleQueue)

    def tell(self, message: object) -> None:
        self._outbox.put(message)

    def deliver(self) -> None:
        """Until the tracer is gone, which the main thread finds out for itself."""
        with contextlib.suppress(OSError):
            while True:
                self.channel.send(self._outbox.get())

    def tracer_is_alive(self) -> bool:
        silent_ns: int = time.monotonic_ns() - self.maps.control.tracer_alive_ns
        return silent_ns < int(const.WATCHDOG_NS)


class ProcessWorker(threading.Thread):
    def __init__(
        self,
        equipment: Equipment,
        watch: messages.Watch,
        pidfd: int,
        kernel_pid: int | None,
        start_credit: StartCredit | None,
    ) -> None:
        """Without `kernel_pid` the process was not enrolled, and gets no probes."""
        super().__init__()
        self.pid = watch.pid
        self.kernel_pid = kernel_pid
        self._equipment = equipment
        self._watch = watch
        self.job = watch.job
        self.start_credit = start_credit
        self._contention = ContentionMeter(watch.pid, equipment.own_cpu.share_ns)
        self._slot = watch.slot
        self._pidfd = pidfd
        self._orders: queue.SimpleQueue[tuple[object, list[int]]] = queue.SimpleQueue()
        self._is_dismissed = False
        self._has_tried_sampling = False
        self._is_resting = self._has_applied = False
        self._swept_ns = 0
        self._schedule: JobSchedule | None = None
        self._probes = ProbeSet(
            equipment.backend, equipment.uprobes, self.pid, pidfd, self._refused, self._disturbed
        )
        self._governor = self._governor_for(watch.budget)

    def order(self, message: object, fds: list[int]) -> None:
        self._orders.put((message, fds))

    def wake(self) -> None:
        self.order(None, [])

    def run(self) -> None:
        try:
            if self.kernel_pid is not None:
                self._serve()
        except Exception as error:
            cause = f"The probes of process {self.pid} were removed after a fault: {error!r}."
            fault = messages.Fault(self._slot, TracerError(cause, "Please report this."))
            self._equipment.tell(fault)
        finally:
            self._governor.stop()
            self._equipment.schedules.give_back(self._slot)
            close_all(self._probes.links())
            os.close(self._pidfd)
            while not self._is_dismissed:  # the slot is the tracer's until it says so
                Descriptors(*self._next_order(None)[1]).close()
            self._equipment.tell(messages.Unwatched(self._slot))

    def _next_order(self, wait_s: float | None) -> tuple[object, list[int]]:
        try:
            message, fds = self._orders.get(timeout=wait_s)
        except queue.Empty:
            return None, []
        self._is_dismissed = isinstance(message, messages.Unwatch)
        return message, fds

    def _serve(self) -> None:
        probes = self._probes
        if self._watch.samples_at_once:
            self._start_sampling()
        wait_s: float | None = None  # there is nothing to govern until the first Apply
        while True:
            message, fds = self._next_order(wait_s)
            match message:
                case messages.Unwatch():
                    return
                case messages.AddLibrary():
                    probes.add(message, fds[0])
                    continue
                case messages.RemoveLibrary(cookie=cookie):
                    probes.remove(cookie)
                    self._governor.check_code_guard()
                    continue
                case messages.Sweep(forked_ns=forked_ns) if forked_ns >= self._swept_ns:
                    self._swept_ns = time.monotonic_ns()
                    probes.sweep()
                case messages.Rest():
                    self._is_resting, wait_s = True, _SETTLING_S
                    self._start_sampling(_IDLE_PERIOD_NS)
                    continue
                case messages.SetBudget(budget=budget) if self._is_resting:
                    self._governor = self._governor_for(budget)
                case messages.SetBudget(budget=budget):
                    self._governor.hand_over()
                    self._governor = self._governor_for(budget)
                    if self._has_applied:
                        self._governor.apply(idle=False)
                    else:
                        self._governor.begin_with_samples()
                    self._governor.follow(self._schedule)
                case messages.SetMarkers():
                    self._set_markers(message)
                case messages.StartSampling():
                    self._sample_in_full()
                    if not self._has_applied:
                        self._governor.begin_with_samples()
                case messages.Apply(idle=idle):
                    self._has_applied = True
                    self._sample_in_full()
                    self._governor.apply(idle)
            if self._is_resting:
                self._sample_every(_IDLE_PERIOD_NS)
                wait_s = None
                continue
            applied_ns = time.monotonic_ns()
            wait_s = self._governor.turn(self._equipment.tracer_is_alive()) / SECOND
            if isinstance(message, messages.Apply):
                self._equipment.tell(messages.Applied(self._slot, applied_ns))

    def _set_markers(self, message: messages.SetMarkers) -> None:
        self._contention.is_rank = message.job is not None
        self._governor.follow(None)
        self._probes.marked, self._schedule = message.functions, None
        self._governor.renew_markers()
        if message.is_chosen:
            index, self._schedule = self._equipment.schedules.take(self._slot, message.job)
            self._equipment.maps.processes[self._slot].job = index
            self._governor.follow(self._schedule)

    def _disturbed(self, is_disturbed: bool) -> None:
        self._equipment.tell(messages.Disturbed(self._slot, time.monotonic_ns(), is_disturbed))

    def _governor_for(self, budget: float | None) -> Governor:
        around = Surroundings(
            time.monotonic_ns,
            lambda ns: time.sleep(ns / SECOND),
            self._switched,
            random.Random(),
            self._is_running,
            lambda: self._contention.look(),
            self.start_credit if self._watch.samples_at_once else None,  # not those attached to
        )
        shared = self._equipment.maps.processes[self._slot]
        parts = (shared, self._probes, self._equipment.costs, around)
        return Governor(*parts) if budget is None else StepGovernor(*parts, budget)

    def _is_running(self) -> bool:
        for stat in Path(f"/proc/{self.pid}/task").glob("*/stat"):
            with contextlib.suppress(OSError):  # the thread has ended
                if stat.read_bytes().rpartition(b") ")[2].startswith(b"R"):
                    return True
        return False

    def _sample_in_full(self) -> None:
        self._start_sampling()
        if self._is_resting:
            self._is_resting = False
            self._sample_every(const.SAMPLE_PERIOD_NS)

    def _sample_every(self, period_ns: int) -> None:
        shared = self._equipment.maps.processes[self._slot]
        if period_ns != shared.sample_period_ns:
            self._governor.account()
            if self._probes.sample_every(period_ns) is not None:
                shared.sample_period_ns = period_ns

    def _start_sampling(self, period_ns: int = const.SAMPLE_PERIOD_NS) -> None:
        if self._has_tried_sampling:
            return
        self._has_tried_sampling = True
        # The recording begins here, and its overhead is not to include the time before it.
        self._contention = ContentionMeter(self.pid, self._equipment.own_cpu.share_ns)
        programs = self._equipment.sampling
        self._equipment.maps.processes[self._slot].sample_period_ns = period_ns
        try:
            self._probes.sampler = Sampler(programs, self.pid, self._slot, period_ns)
        except (FileNotFoundError, ProcessLookupError):
            pass
        except OSError as error:
            from tracer.model.notes import ProcessNotSampled

            self._equipment.tell(
                messages.Noted(self._slot, ProcessNotSampled(self.pid, str(error)))
            )

    def _switched(self, tier: int, time_ns: int, reason: str | None) -> None:
        self._equipment.tell(messages.Switched(self._slot, tier, time_ns, reason))

    def _refused(self, library: str, error: OSError) -> None:
        from tracer.model.notes import ProbesRefused

        note = ProbesRefused(library, str(error.strerror))
        self._equipment.tell(messages.Noted(self._slot, note))
