"""Decides which of one process's probes are in. docs/internals/budget.md explains the policy."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from tracer.capture.abi import const, struct
from tracer.capture.messages import ProbeGroup
from tracer.capture.supervisor.budget import UNLIMITED, Bucket, Meter
from tracer.capture.supervisor.calibration import Costs
from tracer.capture.supervisor.contention import Contention
from tracer.capture.supervisor.pace import Pace
from tracer.capture.supervisor.schedule import JobSchedule
from tracer.capture.supervisor.start_credit import StartCredit

SECOND = 10**9
MILLISECOND = 10**6
CALLS, DISCOVERY, OFF_CPU = const.TIER_CALLS, const.TIER_DISCOVERY, const.TIER_OFF_CPU
CALL_COUNTERS, STEPS, FAULTS = const.TIER_CALL_COUNTERS, const.TIER_STEPS, const.TIER_FAULTS

# We spend this much of the budget. The rest is for what cannot be counted, such as cold caches.
_SPENDABLE = 0.6
# The most of the budget that each tier may take from the calls.
_SIDE_SHARES = {const.TIER_RARE: 0.1, const.TIER_CODE: 0.15, OFF_CPU: 0.25, STEPS: 0.45}
_SAMPLING_TIERS = (const.TIER_CODE, OFF_CPU)
_FAULTS_SHARE = 0.15
_BURST_NS = 4 * SECOND  # credit is saved for this long
MIN_WINDOW_NS = 10 * MILLISECOND  # of cost; a shorter window is mostly attaching
_DISCOVERY_ALLOWANCE_NS = 4 * MILLISECOND
_SITE_COST_NS = 8_000  # to put a site in or take it out
_MARKING_NS = 10 * MILLISECOND  # for which the kernel marks the functions that are too hot
_MID_CALL_NS = SECOND  # a thread that makes no call for this long was not in the middle of one
_MAX_CONTENTION = 0.4  # of the credit, that our own CPU time may take
MIN_AVAILABLE = 0.25  # of the credit, that is left for windows whatever stays in between them
_START_WINDOWS = 3  # in which the discovery probes settle
_LOOK_NS = 50 * MILLISECOND
_TURN_NS = 250 * MILLISECOND


class Probes(Protocol):
    """Methods that change probes return what that cost."""

    def groups(self, tier: int) -> list[ProbeGroup]: ...
    def put_in(self, tier: int, wanted: Callable[[ProbeGroup], bool] = ...) -> int: ...
    def put_in_discovery(self, wanted: Callable[[ProbeGroup], bool]) -> int: ...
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
        self._contention_cost = 0  # not yet taken from any credit
        self._armed_ns = 0  # when the calls last were

    def begin_with_samples(self) -> None:
        """Before the first `apply`: put in only what samples need."""
        for tier in _SAMPLING_TIERS:
            self._put_in(tier, UNLIMITED)

    def apply(self, idle: bool) -> None:
        """Bring in the probes of libraries that were added."""
        if not self._meters[CALLS].expected_armed:
            self._process.opens_mid_call = not idle and self._around.is_running()
        for tier in (const.TIER_LOADER, const.TIER_CODE, const.TIER_RARE, OFF_CPU, STEPS, CALLS):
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
        return _TURN_NS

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

    def account(self) -> tuple[int, int, list[int]]:
        """Add up the cost since the last time: in all, of sampling, and of each tier's hits."""
        now = self._around.clock()
        contention = self._around.contention()
        self._stretch, self._process.shares_our_cpu = contention.stretch, contention.is_ours
        self._process.contention_ns += contention.lost_ns
        self._contention_cost += contention.lost_ns
        by_tier = [int(meter.new_cost() * contention.stretch) for meter in self._meters]
        sampling_cost = self._sampling_cost(now - self._accounted_ns)
        running_cost = sum(by_tier) + sampling_cost
        total, self._change_cost = running_cost + self._change_cost, 0
        self._accounted_ns = now
        self._process.overhead_ns += total + contention.lost_ns
        if self._meters[CALLS].expected_armed:
            if now - self._armed_ns > _MID_CALL_NS and not self._process.window:
                self._process.opens_mid_call = False
            is_open = not self._meters[CALLS].tripped
            self._process.traced_cost_ns += running_cost if is_open else by_tier[CALLS]
        return total, sampling_cost, by_tier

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
        return int(on_cpu_ns + ticks * interrupt_ns + ticking_ns)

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


class BudgetGovernor(Governor):
    """Keeps the cost under a share of the time that passes, by taking probes out.

    The calls are either all in (`is_complete`), or in windows that hold just the functions that the
    process has used. Discovery probes on all the others tell when that set grows.
    """

    def __init__(
        self,
        process: struct.process,
        probes: Probes,
        costs: Costs,
        around: Surroundings,
        budget: float,
    ) -> None:
        super().__init__(process, probes, costs, around)
        now, rate = around.clock(), budget * _SPENDABLE
        self._main = Bucket(rate, max(rate * _BURST_NS, 2 * MIN_WINDOW_NS), now)
        self._main.credit = max(rate * SECOND, MIN_WINDOW_NS)  # nothing has been saved yet
        self._sides = {
            tier: Bucket(budget * share, budget * share * 2 * _BURST_NS, now)
            for tier, share in _SIDE_SHARES.items()
        }
        self._faults = Bucket(budget * _FAULTS_SHARE, budget * _FAULTS_SHARE * 2 * _BURST_NS, now)
        self._pace = Pace(budget, now)
        self._charged_ns = 0
        self._steady_cost = 0  # of what stays in between windows, not yet taken from the credit
        self._start_windows = _START_WINDOWS
        self._began_ns = self._settled_ns = now
        self._advance: float | None = None  # what the job has lent it for its start
        self._savings = 0.0  # credit that the process had no use for
        self._is_withdrawn = self._only_samples = False
        self._window_cost = 0  # of putting the last window in
        self._threshold = 0.0  # the credit at which the next window opens

    def begin_with_samples(self) -> None:
        self._only_samples = True

    def apply(self, idle: bool) -> None:
        self._is_withdrawn = self._only_samples = False
        self._put_in(const.TIER_LOADER, UNLIMITED)
        for tier, bucket in self._sides.items():
            if self._meters[tier].expected_armed or bucket.credit > 0:
                self._put_in(tier, bucket.credit)
        self._renew_call_counters(self._main.capacity)
        had_calls = any(self._process.used[group.function] for group in self._discoverable())
        if not had_calls and self._discoverable() and not self._may_start():
            self._close_window("budget")
            self._around.switched(CALLS, self._around.clock(), "budget")
            self._main.credit, self._threshold = 0, self._main.capacity
            return
        if not idle and not had_calls and self._discoverable():
            self._put_in_discovery()
            self._look()
            idle = not any(self._process.used[group.function] for group in self._discoverable())
        if self._process.is_complete or idle or not self._discoverable():
            self._settle()
            self._process.opens_mid_call &= not idle
            self._complete_calls()
        else:
            self._close_window("budget")
            self._put_in_discovery()
        if not had_calls:
            self._threshold = -UNLIMITED  # the first window is due at once

    def turn(self, tracer_is_alive: bool) -> float:
        self._settle()
        period_ns = self._process.sample_period_ns
        self._sample_every(self._pace.period_after(period_ns, self._around.clock()))
        if not tracer_is_alive:
            if not self._is_withdrawn:
                self._withdraw()
            self._is_withdrawn = True
            return _TURN_NS
        self._is_withdrawn = False
        if self._only_samples:
            for tier in _SAMPLING_TIERS:
                self._govern_side(tier, self._sides[tier])
            return _TURN_NS
        for tier, bucket in self._sides.items():
            self._govern_side(tier, bucket)
        self._govern_faults()
        self._govern_call_counters()
        return min(self._govern_calls(), _TURN_NS)

    def stop(self) -> None:
        super().stop()
        if (credit := self._around.start_credit) and self._advance is not None:
            now, process = self._around.clock(), self._process
            earned = self._main.rate * (now - self._began_ns)
            debt = max(process.overhead_ns - process.contention_ns - earned, 0)
            credit.settle(now, debt - self._advance)

    def _may_start(self) -> bool:
        """Whether its first probes may go in on credit. Else it must save up for them."""
        if (credit := self._around.start_credit) is None:
            return True
        if self._advance is None:
            self._advance = credit.lend(self._around.clock())
        return self._advance > 0

    def _settle(self) -> None:
        total, sampling_cost, by_tier = self.account()
        now = self._around.clock()
        self._pace.charge(sampling_cost)
        earned, self._settled_ns = self._main.rate * (now - self._settled_ns), now
        # A slow tracer or a loaded host is no reason to have no windows at all.
        ours, self._contention_cost = self._pay(self._contention_cost, _MAX_CONTENTION * earned)
        steady = sampling_cost + sum(by_tier[tier] for tier in (*self._sides, FAULTS))
        # Half of the markers' cost is from the margin, or short steps would leave no windows.
        due = self._steady_cost + ours + steady - by_tier[STEPS] // 2
        paid, self._steady_cost = self._pay(due, (1 - MIN_AVAILABLE) * earned)
        total += paid - steady
        self._charged_ns += total
        self._savings += self._main.settle(now, total)
        if self._start_windows and not self._meters[CALLS].expected_armed:
            self._main.credit = max(self._main.credit, 0)  # the start delays no window
        for tier, bucket in self._sides.items():
            bucket.settle(now, by_tier[tier])
        self._faults.settle(now, by_tier[FAULTS])

    def _pay(self, due: int, most: float) -> tuple[int, int]:
        """Split a cost into what is paid now and what is carried over. The margin has the rest."""
        paid = int(min(due, most))
        return paid, min(due - paid, int(self._main.capacity / 4))

    def _look(self) -> None:
        """Give the discovery probes time to find what the process calls, within their allowance."""
        for _ in range(_LOOK_NS // (2 * MILLISECOND)):
            if not self._meters[DISCOVERY].tripped:
                self._around.sleep(2 * MILLISECOND)

    def _withdraw(self) -> None:
        """Nobody reads what we record, so it should cost nothing."""
        self._close_window("watchdog")
        self._around.switched(CALLS, self._around.clock(), "watchdog")
        for tier in (DISCOVERY, CALL_COUNTERS, FAULTS, *self._sides):
            self._take_out(tier, "watchdog")

    def _govern_side(self, tier: int, bucket: Bucket) -> None:
        meter = self._meters[tier]
        if meter.tripped:
            bucket.credit -= self._take_out(tier, "budget")
        elif meter.expected_armed:
            meter.allow(bucket.credit)
        elif bucket.credit >= bucket.capacity / 8 * self._around.jitter.uniform(1, 2):
            self._put_in(tier, bucket.credit)

    def _govern_faults(self) -> None:
        """They wait for full credit: it takes several steps to see which pages are kept."""
        meter, bucket = self._meters[FAULTS], self._faults
        if meter.tripped or (meter.expected_armed and not self._process.is_growing):
            self._take_out(FAULTS, "budget")
        elif meter.expected_armed:
            meter.allow(bucket.credit)
        elif self._process.is_growing and bucket.credit >= bucket.capacity:
            self._put_in(FAULTS, bucket.credit)

    def _govern_call_counters(self) -> None:
        """They cannot be had in windows: "never called" must mean never."""
        meter, allowance = self._meters[CALL_COUNTERS], max(self._main.credit, MIN_WINDOW_NS)
        if meter.tripped:
            self._around.sleep(_MARKING_NS)
            self._renew_call_counters(allowance)
        elif meter.expected_armed:
            meter.allow(self._main.credit)
        else:  # the watchdog took them out
            self._renew_call_counters(allowance)

    def _govern_calls(self) -> float:
        """Returns the longest time until they need attention again."""
        calls = self._meters[CALLS]
        if calls.tripped or self._meters[DISCOVERY].tripped:
            self._close_window("budget")
        if self._meters[DISCOVERY].tripped:
            self._take_out(DISCOVERY, "budget")
        self._settle()
        if calls.expected_armed:
            if self._process.is_complete or not self._start_windows:
                calls.allow((self._main.credit - self._window_cost) / self._stretch)
            if not self._process.is_complete and 0 < self._savings >= self._cost_of_completing():
                self._complete_calls()
        elif self._main.credit >= self._threshold:
            self._open_window()
        if calls.expected_armed:
            return _TURN_NS
        return self._main.time_until(self._threshold) + MILLISECOND

    def _discoverable(self) -> list[ProbeGroup]:
        return [group for group in self._probes.groups(CALLS) if not group.supporting]

    def _put_in_discovery(self) -> None:
        """One on a function that turned out to be used stays until it has cost its allowance:
        replacing the discovery probes costs more than a few hits."""
        used = self._process.used
        cost = self._probes.put_in_discovery(lambda u: not u.supporting and not used[u.function])
        self._change_cost += cost
        self._arm(DISCOVERY, _DISCOVERY_ALLOWANCE_NS)

    def _put_in_used(self, with_allocators: bool = True) -> bytes:
        """Put in the calls of a window. Returns the `used` flags that it was made for."""
        used = self._process.used
        if not self._meters[DISCOVERY].expected_armed:
            self._put_in_discovery()

        def is_wanted(group: ProbeGroup) -> bool:
            if group.is_allocator:
                return with_allocators
            return group.supporting or bool(used[group.function])

        # A function that is first called while these go in would be in neither set.
        self._window_cost, before = 0, None
        while before != (now_used := bytes(used)):
            before = now_used
            self._window_cost += self._probes.put_in(CALLS, is_wanted)
        self._change_cost += self._window_cost
        self._process.opens_mid_call = True
        return now_used

    def _open_window(self) -> None:
        used = self._put_in_used()
        self._settle()
        allowance = max(self._main.credit - self._window_cost, MIN_WINDOW_NS / 2)
        # The first windows must show the job's step, however loaded the host is.
        self._arm(CALLS, allowance if self._start_windows else allowance / self._stretch)
        if bytes(self._process.used) != used:
            self._close_window("budget")

    def _close_window(self, reason: str) -> None:
        self._settle()
        was_open = self._meters[CALLS].expected_armed
        cost = self._take_out(CALLS, reason)
        if self._process.is_complete:
            self._main.credit += cost  # it was paid for in advance
        self._process.is_complete, self._savings = False, 0
        if was_open and self._start_windows:
            self._settle()
            self._start_windows -= 1
            self._threshold = MIN_WINDOW_NS / 4
        elif was_open:
            least = max(MIN_WINDOW_NS, 5 * self._window_cost)
            # The jitter keeps windows from locking onto one phase of a training step.
            wanted = least * self._around.jitter.uniform(1, 2)
            self._threshold = min(wanted, self._main.capacity * self._around.jitter.uniform(0.6, 1))

    def _cost_of_completing(self) -> int:
        sites = sum(len(group.entries) + len(group.exits) for group in self._probes.groups(CALLS))
        return 2 * sites * _SITE_COST_NS

    def _complete_calls(self) -> None:
        """Paid from savings, or done while the process makes no calls."""
        cost = self._probes.put_in(CALLS) + self._take_out(DISCOVERY, "complete")
        self._process.overhead_ns += cost
        self._change_cost = 0
        self._process.is_complete, self._window_cost = True, 0
        if self._meters[CALLS].tripped:
            self._disarm(CALLS, "budget")
        self._arm(CALLS, max(self._main.credit, MIN_WINDOW_NS / 2))
        self._probes.end_disturbance()
