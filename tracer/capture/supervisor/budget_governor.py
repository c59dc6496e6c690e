"""Keeps the cost of one process's probes within its budget. See docs/internals/budget.md."""

from tracer.capture.abi import const, struct
from tracer.capture.messages import ProbeGroup
from tracer.capture.supervisor.accounts import MIN_WINDOW_NS, Accounts
from tracer.capture.supervisor.budget import UNLIMITED
from tracer.capture.supervisor.calibration import Costs
from tracer.capture.supervisor.governor import (
    CALL_COUNTERS,
    CALLS,
    CLOCKS,
    DISCOVERY,
    FAULTS,
    MILLISECOND,
    SAMPLING_TIERS,
    STANDING_TIERS,
    Governor,
    Probes,
    Surroundings,
)

_DISCOVERY_ALLOWANCE_NS = 4 * MILLISECOND
_SITE_COST_NS = 8_000  # to put a site in or take it out
_MARKING_NS = 10 * MILLISECOND  # for which the kernel marks the functions that are too hot
_START_WINDOWS = 3  # in which the step is found
_START_REPLACEMENTS = 4  # of the discovery probes, as one phase of a step after another is met
_LOOK_NS = 50 * MILLISECOND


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
        self._began_ns = around.clock()
        self._accounts = Accounts(budget, self._began_ns)
        self._main = self._accounts.windows
        self._start_windows = _START_WINDOWS
        self._start_replacements = _START_REPLACEMENTS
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
        for tier in STANDING_TIERS:
            credit = self._accounts.standing[tier].credit
            if self._meters[tier].expected_armed or credit > 0:
                self._put_in(tier, credit)
        self._renew_call_counters(self._main.capacity)
        had_calls = any(self._process.used[group.function] for group in self._discoverable())
        if is_first := not had_calls and bool(self._discoverable()):
            self._accounts.restart(self._around.clock())
        if is_first and not self._may_start():
            self._close_window("budget")
            self._around.switched(CALLS, self._around.clock(), "budget")
            self._main.credit, self._threshold = 0, self._main.capacity
            return
        if is_first and not idle:
            self._put_in_discovery()
            self._accounts.restart(self._around.clock())  # on a loaded host that takes seconds
            self._look()
            idle = not any(self._process.used[group.function] for group in self._discoverable())
        if self._process.is_complete or idle or not self._discoverable():
            self._settle()
            self._process.opens_mid_call &= not idle
            self._complete_calls()
        else:
            self._close_window("budget")
            self._govern_discovery()
            self._put_in_discovery()
        if not had_calls:
            self._threshold = -UNLIMITED  # the first window is due at once

    def turn(self, tracer_is_alive: bool) -> float:
        self._settle()
        self._sample_every(self._accounts.sample_period_ns(self._process.sample_period_ns))
        self._govern_standing(CLOCKS)  # samples go on without the tracer, since their ring is large
        if not tracer_is_alive:
            if not self._is_withdrawn:
                self._withdraw()
            self._is_withdrawn = True
            return self._turn_ns
        self._is_withdrawn = False
        if self._only_samples:
            for tier in SAMPLING_TIERS:
                self._govern_standing(tier)
            return self._turn_ns
        for tier in STANDING_TIERS:
            self._govern_standing(tier)
        self._govern_faults()
        self._govern_call_counters()
        return min(self._govern_calls(), self._turn_ns)

    def stop(self) -> None:
        super().stop()
        if (credit := self._around.start_credit) and self._advance is not None:
            now, process = self._around.clock(), self._process
            earned = self._accounts.usual_rate * (now - self._began_ns)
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
        spent = self.account()
        self._savings += self._accounts.settle(self._around.clock(), spent)
        if self._start_windows and not self._meters[CALLS].expected_armed:
            self._main.credit = max(self._main.credit, 0)  # the start delays no window

    def _look(self) -> None:
        """Give the discovery probes time to find what the process calls, within their allowance."""
        for _ in range(_LOOK_NS // (2 * MILLISECOND)):
            if not self._meters[DISCOVERY].tripped:
                self._around.sleep(2 * MILLISECOND)

    def _withdraw(self) -> None:
        """Nobody reads what we record, so it should cost nothing."""
        self._close_window("watchdog")
        self._around.switched(CALLS, self._around.clock(), "watchdog")
        for tier in (DISCOVERY, CALL_COUNTERS, FAULTS, *STANDING_TIERS):
            self._take_out(tier, "watchdog")

    def _govern_standing(self, tier: int) -> None:
        meter, bucket = self._meters[tier], self._accounts.standing[tier]
        if meter.tripped:
            bucket.credit -= self._take_out(tier, "budget")
            self._accounts.note_pause(tier)
        elif meter.expected_armed:
            meter.allow(bucket.credit / self._stretch)
        elif bucket.credit >= self._accounts.resuming_credit(tier) * self._around.jitter.uniform(
            1, 2
        ):
            self._put_in(tier, bucket.credit)
            self._accounts.note_resumption(tier)

    def _govern_faults(self) -> None:
        """They wait for full credit: it takes several steps to see which pages are kept."""
        meter, bucket = self._meters[FAULTS], self._accounts.standing[FAULTS]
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
        self._govern_discovery()
        self._settle()
        if calls.expected_armed:
            if self._process.is_complete or not self._start_windows:
                calls.allow((self._main.credit - self._window_cost) / self._stretch)
            if not self._process.is_complete and 0 < self._savings >= self._cost_of_completing():
                self._complete_calls()
        elif self._main.credit >= self._threshold:
            self._open_window()
        if calls.expected_armed:
            return self._turn_ns
        return self._main.time_until(self._threshold) + MILLISECOND

    def _discoverable(self) -> list[ProbeGroup]:
        return [group for group in self._probes.groups(CALLS) if not group.supporting]

    def _is_undiscovered(self, group: ProbeGroup) -> bool:
        return not group.supporting and not self._process.used[group.function]

    def _put_in_discovery(self) -> None:
        self._change_cost += self._probes.put_in_discovery(self._is_undiscovered)
        self._arm(DISCOVERY, _DISCOVERY_ALLOWANCE_NS)

    def _govern_discovery(self) -> None:
        """Those on functions that turned out to be used stay until they have cost their allowance,
        since replacing them costs more than a few hits."""
        if not self._meters[DISCOVERY].tripped:
            return
        if self._start_replacements and self._accounts.is_starting:
            self._start_replacements -= 1
        elif self._main.credit < MIN_WINDOW_NS:
            self._take_out(DISCOVERY, "budget")
            return
        self._disarm(DISCOVERY, "budget")
        self._change_cost += self._probes.replace_discovery(self._is_undiscovered)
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
