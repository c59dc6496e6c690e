"""Puts one process's probes in and takes them out, and adds up what they cost it."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from tracer.capture.abi import const, struct
from tracer.capture.messages import ProbeGroup
from tracer.capture.supervisor.budget import UNLIMITED, Meter, Spent
from tracer.capture.supervisor.calibration import Costs
from tracer.capture.supervisor.contention import Contention
from tracer.capture.supervisor.schedule import JobSchedule
from tracer.capture.supervisor.start_credit import StartCredit

SECOND = 10**9
MILLISECOND = 10**6
CALLS, DISCOVERY, OFF_CPU = const.TIER_CALLS, const.TIER_DISCOVERY, const.TIER_OFF_CPU
CALL_COUNTERS, STEPS, FAULTS = const.TIER_CALL_COUNTERS, const.TIER_STEPS, const.TIER_FAULTS
CLOCKS = const.TIER_CLOCKS
SAMPLING_TIERS = (const.TIER_CODE, OFF_CPU)
STANDING_TIERS = (const.TIER_CODE, const.TIER_RARE, const.TIER_FREQUENT, OFF_CPU, STEPS)

_MID_CALL_NS = SECOND  # a thread that makes no call for this long was not in the middle of one
_TURN_NS, _TURN_ON_SHARED_CPU_NS = 250 * MILLISECOND, SECOND


class Probes(Protocol):
    """Methods that change probes return what that cost."""

    def groups(self, tier: int) -> list[ProbeGroup]: ...
    def put_in(self, tier: int, wanted: Callable[[ProbeGroup], bool] = ...) -> int: ...
    def put_in_discovery(self, wanted: Callable[[ProbeGroup], bool]) -> int: ...
    def replace_discovery(self, wanted: Callable[[ProbeGroup], bool]) -> int: ...
    def take_out(self, tier: int) -> int: ...
    def end_disturbance(self) -> None: ...
    def sample_every(self, period_ns: int) -> int | None: ...
    def replace_call_counters(
        self, wanted: Callable[[ProbeGroup], bool], parity: int, switch: Callable[[], None]
    ) -> int: ...


@dataclass(frozen=True)
class Surroundings:
    clock: Callable[[], int]
    sleep: Callable[[int], None]
    switched: Callable[[int, int, str | None], None]  # tier, time, and why it is out
    jitter: random.Random
    is_running: Callable[[], bool] = lambda: True  # whether any thread of the process is
    contention: Callable[[], Contention] = Contention
    start_credit: StartCredit | None = None  # of the job, if the process joined it later


class Governor:
    """Without a budget: everything is in, all the time."""

    def __init__(
        self, process: struct.process, probes: Probes, costs: Costs, around: Surroundings
    ) -> None:
        self._process = process
        self._probes = probes
        self._costs = costs
        self._around = around
        self._meters = [Meter(allowance) for allowance in process.tiers]
        self._accounted_ns = around.clock()
        self._sampling = self._sampling_totals()
        self._change_cost = 0
        self._stretch = 1.0
        self._armed_ns = 0  # when the calls last were

    def begin_with_samples(self) -> None:
        """Before the first `apply`: put in only what samples need."""
        for tier in (CLOCKS, *SAMPLING_TIERS):
            self._put_in(tier, UNLIMITED)

    def apply(self, idle: bool) -> None:
        """Bring in the probes of libraries that were added."""
        if not self._meters[CALLS].expected_armed:
            self._process.opens_mid_call = not idle and self._around.is_running()
        for tier in (const.TIER_LOADER, CLOCKS, *STANDING_TIERS, CALLS):
            self._put_in(tier, UNLIMITED)
        self._renew_call_counters(UNLIMITED)
        self._sample_every(const.SAMPLE_PERIOD_NS)

    def turn(self, tracer_is_alive: bool) -> float:
        """Returns the longest time until the next turn."""
        self.account()
        if self._process.is_growing != self._meters[FAULTS].expected_armed:
            if self._process.is_growing:
                self._put_in(FAULTS, UNLIMITED)
            else:
                self._take_out(FAULTS, "steady")
        return self._turn_ns

    @property
    def _turn_ns(self) -> int:
        return _TURN_ON_SHARED_CPU_NS if self._process.shares_our_cpu else _TURN_NS

    def renew_markers(self) -> None:
        """After a change to the functions that mark steps."""
        if self._meters[STEPS].expected_armed:
            self._change_cost += self._probes.put_in(STEPS)

    def follow(self, schedule: JobSchedule | None) -> None:
        """Trace whole steps at the times that this schedule gives, if there are windows at all."""

    def stop(self) -> None:
        self.account()
        self._disarm(CALLS, "ended")

    def hand_over(self) -> None:
        """Leave the process to a governor with another budget, which starts with nothing in."""
        self.account()
        for tier in range(const.TIERS):
            self._take_out(tier, "attaching")
        self._around.switched(CALLS, self._around.clock(), "attaching")  # also between windows
        self._process.is_complete = False
        self.account()

    def check_code_guard(self) -> None:
        """While this tier is armed, the kernel trusts that it sees code objects die."""
        if not self._probes.groups(const.TIER_CODE):
            self._disarm(const.TIER_CODE, "missing")

    def account(self) -> Spent:
        """Add up the cost since the last time."""
        now = self._around.clock()
        contention = self._around.contention()
        self._stretch, self._process.shares_our_cpu = contention.stretch, contention.is_ours
        self._process.contention_ns += contention.lost_ns
        hits, decoding = zip(*(meter.new_costs() for meter in self._meters), strict=True)
        by_tier = [int(hits_ns * contention.stretch) for hits_ns in hits]
        sampling_cost = self._sampling_cost(now - self._accounted_ns)
        spent = Spent(by_tier, sampling_cost, self._change_cost, contention.lost_ns, sum(decoding))
        running_cost = sum(by_tier) + sampling_cost
        self._accounted_ns, self._change_cost = now, 0
        self._process.overhead_ns += running_cost + spent.changes_ns + spent.contention_ns
        if self._meters[CALLS].expected_armed:
            if now - self._armed_ns > _MID_CALL_NS and not self._process.window:
                self._process.opens_mid_call = False
            is_open = not self._meters[CALLS].tripped
            self._process.traced_cost_ns += running_cost if is_open else by_tier[CALLS]
        return spent

    def _sampling_totals(self) -> tuple[int, int, int, int]:
        process = self._process
        return process.samples, process.sampling_ns, process.ticks, process.ticking_ns

    def _sampling_cost(self, elapsed_ns: int) -> int:
        totals, interrupt_ns = self._sampling_totals(), self._costs.interrupt_ns
        samples, sampling_ns, ticks, ticking_ns = (
            now - before for now, before in zip(totals, self._sampling, strict=True)
        )
        self._sampling = totals
        # Threads that run side by side are sampled side by side, which delays the job only once.
        period_ns = self._process.sample_period_ns
        in_series = min(elapsed_ns / period_ns / samples, 1) if samples else 0
        on_cpu_ns = (samples * interrupt_ns + sampling_ns) * in_series
        return int((on_cpu_ns + ticks * interrupt_ns) * self._stretch + ticking_ns)

    def _sample_every(self, period_ns: int) -> None:
        if period_ns == self._process.sample_period_ns:
            return
        if (cost := self._probes.sample_every(period_ns)) is not None:
            self._process.sample_period_ns = period_ns
            self._change_cost += cost

    def _put_in(self, tier: int, allowance: float) -> None:
        self._change_cost += self._probes.put_in(tier)
        if tier != const.TIER_CODE or self._probes.groups(tier):
            self._arm(tier, allowance)
        self.check_code_guard()

    def _take_out(self, tier: int, reason: str) -> int:
        self._disarm(tier, reason)
        cost = self._probes.take_out(tier)
        self._change_cost += cost
        return cost

    def _renew_call_counters(self, allowance: float) -> None:
        """Count all the functions that are to be counted, but for those found too hot."""
        process, meter = self._process, self._meters[CALL_COUNTERS]
        if not self._probes.groups(CALL_COUNTERS):
            return
        meter.disarm(0)
        meter.arm(allowance)
        parity = 1 - process.counter_parity
        self._change_cost += self._probes.replace_call_counters(
            lambda group: process.used[group.function] != const.USED_TOO_HOT,
            parity,
            lambda: setattr(process, "counter_parity", parity),
        )

    def _arm(self, tier: int, allowance: float) -> None:
        if not self._meters[tier].expected_armed:
            now = self._around.clock()
            self._meters[tier].arm(allowance)  # before telling, which can lose us the CPU
            self._around.switched(tier, now, None)
            if tier == CALLS:
                self._armed_ns = self._around.clock()

    def _disarm(self, tier: int, reason: str) -> None:
        if self._meters[tier].expected_armed:
            self._around.switched(tier, self._meters[tier].disarm(self._around.clock()), reason)
