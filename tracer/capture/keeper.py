"""The warden's thread for one process: it runs the governor and carries out the tracer's orders."""

import contextlib
import os
import queue
import random
import threading
import time
from dataclasses import dataclass, field

from tracer.capture import messages
from tracer.capture.abi import const
from tracer.capture.calibration import Costs
from tracer.capture.governor import SECOND, BudgetGovernor, Governor, Surroundings
from tracer.capture.maps import Maps
from tracer.capture.probe_set import ProbeSet, UprobePrograms
from tracer.capture.sampler import Sampler, SamplingPrograms
from tracer.capture.uprobes import Route, close_all
from tracer.errors import TracerError


@dataclass(frozen=True)
class Equipment:
    """What all the keepers of a session share."""

    channel: messages.Channel
    maps: Maps
    route: Route
    uprobes: UprobePrograms
    sampling: SamplingPrograms
    costs: Costs
    budget: float | None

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


class Keeper(threading.Thread):
    def __init__(self, equipment: Equipment, watch: messages.Watch, pidfd: int) -> None:
        super().__init__()
        self.pid = watch.pid
        self._equipment = equipment
        self._slot = watch.slot
        self._pidfd = pidfd
        self._orders: queue.SimpleQueue[tuple[object, list[int]]] = queue.SimpleQueue()

    def order(self, message: object, fds: list[int]) -> None:
        self._orders.put((message, fds))

    def wake(self) -> None:
        self.order(None, [])

    def run(self) -> None:
        equipment = self._equipment
        probes = ProbeSet(
            equipment.route,
            equipment.uprobes,
            self.pid,
            self._pidfd,
            self._sampler(),
            self._refused,
        )
        around = Surroundings(
            time.monotonic_ns, lambda ns: time.sleep(ns / SECOND), self._switched, random.Random()
        )
        parts = (equipment.maps.processes[self._slot], probes, equipment.costs, around)
        budget = equipment.budget
        governor = Governor(*parts) if budget is None else BudgetGovernor(*parts, budget)
        try:
            self._serve(governor, probes)
        except Exception as error:
            cause = f"The probes of process {self.pid} were removed after a fault: {error!r}."
            equipment.tell(messages.Failed(TracerError(cause, "Please report this.")))
        finally:
            governor.stop()
            close_all(probes.links())
            os.close(self._pidfd)
            equipment.tell(messages.Unwatched(self._slot))

    def _serve(self, governor: Governor, probes: ProbeSet) -> None:
        wait_s: float | None = None  # there is nothing to govern until the first Apply
        while True:
            try:
                message, fds = self._orders.get(timeout=wait_s)
            except queue.Empty:
                message = None
            match message:
                case messages.Unwatch():
                    return
                case messages.AddLibrary():
                    probes.add(message, fds[0])
                    continue
                case messages.RemoveLibrary(cookie=cookie):
                    probes.remove(cookie)
                    governor.check_code_guard()
                    continue
                case messages.Sweep(pid=pid):
                    probes.sweep(pid, fds[0])
                    os.close(fds[0])
                case messages.Apply(idle=idle):
                    governor.apply(idle)
            applied_ns = time.monotonic_ns()
            wait_s = governor.step(self._equipment.tracer_is_alive()) / SECOND
            if isinstance(message, messages.Apply):
                self._equipment.tell(messages.Applied(self._slot, applied_ns))

    def _sampler(self) -> Sampler | None:
        try:
            return Sampler(self._equipment.sampling, self.pid, self._slot)
        except (FileNotFoundError, ProcessLookupError):
            return None
        except OSError as error:
            self._equipment.tell(messages.Note(f"Process {self.pid} is not sampled: {error}."))
            return None

    def _switched(self, tier: int, time_ns: int, reason: str | None) -> None:
        self._equipment.tell(messages.Switched(self._slot, tier, time_ns, reason))

    def _refused(self, library: str, error: OSError) -> None:
        text = f"{library} is not traced: the kernel refused its probes ({error.strerror})."
        self._equipment.tell(messages.Note(text))
