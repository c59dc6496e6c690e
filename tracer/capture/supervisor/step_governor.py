"""Makes windows of whole steps, for a process whose steps are known.

The probes go in shortly before a boundary, disarmed. `on_step` arms them there and disarms them at
a later one. A window is paid for afterwards, so a step may cost more than the credit that is saved.
"""

import math
from dataclasses import dataclass

from tracer.capture.abi import const, struct
from tracer.capture.supervisor.accounts import MIN_WINDOW_NS
from tracer.capture.supervisor.budget_governor import BudgetGovernor
from tracer.capture.supervisor.calibration import Costs
from tracer.capture.supervisor.governor import (
    CALLS,
    DISCOVERY,
    MILLISECOND,
    SECOND,
    STEPS,
    Probes,
    Surroundings,
)
from tracer.capture.supervisor.schedule import JobSchedule, Needs

# The most that one window may cost: some 400,000 spans. An evaluation that begins in it ends it.
_MAX_COST_NS = 2 * SECOND
_HEADROOM = 4  # times the cost of the last window
_LONGEST_WINDOW_NS = SECOND  # of several steps
_POLL_NS = 10 * MILLISECOND  # while the probes are in and disarmed, when no alarm would wake us
_STALLED_STEPS, _MIN_STALL_NS = 8, 3 * SECOND
_DEBT = 0.6  # of the last window's cost, at which the next may already open
_WANTED_INTERVAL_NS = 10 * SECOND  # or a short attach would have only a large step or two
_ALLOCATING_EVERY = 4  # of a large step's windows; allocations are a third of its cost
# Slowed steps are left out of the statistics, so windows are spaced to leave most alone.
_MAX_SLOWED, _MAX_SPARING_NS = 0.1, 6 * SECOND


@dataclass
class _Window:
    """A step window, from when its probes go in until they are out."""

    charged_ns: int  # to the process, when it began
    spent_ns: int  # by the calls, when it began
    has_all_calls: bool


class StepGovernor(BudgetGovernor):
    """Falls back on time windows before a step is found, and whenever none comes."""

    def __init__(
        self,
        process: struct.process,
        probes: Probes,
        costs: Costs,
        around: Surroundings,
        budget: float,
    ) -> None:
        super().__init__(process, probes, costs, around, budget)
        self._schedule: JobSchedule | None = None
        self._window: _Window | None = None
        self._needs = Needs()
        self._step_cost: float | None = None  # of the hits in one step, once one was traced whole
        self._max_cost: float = _MAX_COST_NS
        self._putting_in_ns = 20 * MILLISECOND
        self._was_spoiled = False
        self._large_windows = 0  # in a row
        self._free_attempts = 3  # at the first whole step, which is part of the start

    def follow(self, schedule: JobSchedule | None) -> None:
        """Trace whole steps at the times that this schedule gives."""
        self._leave()
        self._schedule = schedule
        self._accounts.want_for_windows(0)
        if schedule:
            self._start_windows = 0  # the first whole step ends the start instead
            self._accounts.renew(STEPS)
        if schedule and not self._process.is_complete:
            self._close_window("budget")

    def apply(self, idle: bool) -> None:
        if self._window:
            self._close_window("budget")
        super().apply(idle)

    def stop(self) -> None:
        self._notice_opening()
        super().stop()
        self._process.window = const.WINDOW_NONE
        if self._schedule:
            self._schedule.leave(self)
            self._schedule.finish(self, self._needs)

    def hand_over(self) -> None:
        self._leave()
        super().hand_over()

    def _leave(self) -> None:
        if self._window:
            self._close_window("budget")
        if self._schedule:
            self._schedule.leave(self)

    def _govern_calls(self) -> float:
        schedule = self._schedule
        if schedule and self._window and self._tend(schedule, self._window):
            return _POLL_NS if self._process.window == const.WINDOW_READY else SECOND
        if schedule is None or self._meters[CALLS].expected_armed or not self._wants_steps():
            if schedule:
                schedule.leave(self)
            wait_ns = super()._govern_calls()
            if self._are_steps_cheap():
                self._probes.end_disturbance()
            return wait_ns
        self._govern_discovery()
        now = self._around.clock()
        schedule.join(self, self._needs, now, self._process.step_ns)
        if (due_ns := schedule.due_ns(now)) is None:
            return _POLL_NS
        wait_ns = 0 if schedule.has_begun else self._time_to_put_in(due_ns) - now
        if wait_ns > MILLISECOND:
            # Another rank may begin sooner, by about a step.
            soon_ns = max(wait_ns - self._process.step_ns - 2 * self._putting_in_ns, 2 * _POLL_NS)
            return min(wait_ns, soon_ns) if schedule.has_ranks else wait_ns
        self._prepare(schedule)
        return 0

    def _wants_steps(self) -> bool:
        """False while no step comes, and for steps so cheap that the probes can simply stay in."""
        process, marker = self._process, self._meters[STEPS]
        stall_ns = max(_STALLED_STEPS * process.step_ns, _MIN_STALL_NS)
        if not process.step_ns or self._around.clock() - process.boundary_ns > stall_ns:
            return False
        if not marker.expected_armed or marker.tripped:
            return False
        return not self._are_steps_cheap()

    def _are_steps_cheap(self) -> bool:
        return 0 < (self._step_cost or 0) < self._main.rate * self._process.step_ns / 2

    def _time_to_put_in(self, due_ns: int) -> float:
        """Just before the first boundary after `due_ns`: disarmed probes cost their traps too."""
        step_ns, last_ns = self._process.step_ns, self._process.boundary_ns
        boundary_ns = last_ns + max(math.ceil((due_ns - last_ns) / step_ns), 1) * step_ns
        # The first is wanted soon, and how long its probes take to go in is not known.
        early_ns = 0.15 * step_ns if self._step_cost else min(step_ns, 2 * SECOND)
        return boundary_ns - early_ns - 1.5 * self._putting_in_ns

    def _prepare(self, schedule: JobSchedule) -> None:
        schedule.prepare(self)
        self._settle()
        process, now = self._process, self._around.clock()
        is_watched = self._meters[DISCOVERY].expected_armed
        # Until a step has been seen whole, discovery probes would end one attempt after another.
        has_all_calls = self._was_spoiled or (self._step_cost is None and not is_watched)
        self._window = _Window(self._accounts.windows_cost_ns, self._spent_ns, has_all_calls)
        used = None
        if has_all_calls:
            self._change_cost += self._probes.put_in(CALLS)
        else:
            used = self._put_in_used(with_allocators=self._large_windows % _ALLOCATING_EVERY == 0)
            # Not that of all calls: so early, the probes would cost their traps for many steps.
            self._putting_in_ns = min(self._around.clock() - now, 2 * SECOND)
        self._settle()
        self._meters[CALLS].allow(self._max_cost)
        process.window = const.WINDOW_READY
        if used is not None and bytes(process.used) != used:
            process.window = const.WINDOW_SPOILED

    @property
    def _spent_ns(self) -> int:
        return self._process.tiers[CALLS].spent_ns

    def _tend(self, schedule: JobSchedule, window: _Window) -> bool:
        """Whether the window goes on."""
        self._notice_opening()
        state, now = self._process.window, self._around.clock()
        if state == const.WINDOW_READY:
            goes_on = schedule.wait_ready(self, now) and self._wants_steps()
            goes_on = goes_on and self._spent_ns - window.spent_ns < self._max_cost / 2
        else:
            goes_on = state == const.WINDOW_OPEN and not self._meters[CALLS].tripped
            goes_on = goes_on and not self._meters[STEPS].tripped
        if not goes_on:
            self._close_window("budget")
        return goes_on

    def _notice_opening(self) -> None:
        """The kernel arms the calls by itself, at the time that it then leaves for us."""
        calls = self._meters[CALLS]
        if self._window and not calls.expected_armed and calls.notice_arming():
            self._around.switched(CALLS, self._process.window_opened_ns, None)

    def _close_window(self, reason: str) -> None:
        if (window := self._window) is None or self._schedule is None:
            super()._close_window(reason)
            return
        process = self._process
        state, process.window = process.window, const.WINDOW_NONE
        hits_ns = self._spent_ns - process.spent_at_opening_ns
        is_over_limit = self._spent_ns - window.spent_ns >= self._max_cost / 2
        self._notice_opening()
        super()._close_window(reason)
        self._notice_opening()  # a marker may have been about to open it
        self._disarm(CALLS, reason)
        self._window = None
        self._settle()
        self._was_spoiled = state == const.WINDOW_SPOILED
        is_first = self._step_cost is None
        if state == const.WINDOW_WHOLE:
            self._step_cost = hits_ns * self._stretch / self._schedule.steps
            if is_first and not self._meters[DISCOVERY].expected_armed:
                self._put_in_discovery()
                self._settle()
        elif is_over_limit:
            self._free_attempts = 0
        self._needs = self._needs_after(window, is_first)
        self._schedule.finish(self, self._needs)

    def _needs_after(self, window: _Window, is_first: bool) -> Needs:
        process, now = self._process, self._around.clock()
        hits_ns = int((self._spent_ns - window.spent_ns) * self._stretch)
        changes_ns = max(self._accounts.windows_cost_ns - window.charged_ns - hits_ns, 0)
        if is_first and self._free_attempts:
            self._free_attempts -= 1
            # Finding the step and its functions is the start, which delays no window.
            self._main.credit = 0
            if self._step_cost is None:
                return Needs(steps=process.step_overlap or 1)
        if is_first or window.has_all_calls:
            changes_ns = min(changes_ns, MIN_WINDOW_NS // 5)  # later windows have far fewer sites
        steps, cost = process.step_overlap or 1, float(hits_ns + changes_ns)
        if self._step_cost:
            # Enough steps to be worth putting the probes in for; a power of two, as on other hosts.
            worth = max(MIN_WINDOW_NS, 4 * changes_ns) / self._step_cost
            most = _LONGEST_WINDOW_NS / max(process.step_ns, 1)
            steps = max(steps, 2 ** int(math.log2(max(min(worth, most), 1))))
            cost = max(cost, steps * self._step_cost + changes_ns)
            self._max_cost = min(_HEADROOM * cost, _MAX_COST_NS)
        is_large = self._accounts.want_for_windows(cost / _WANTED_INTERVAL_NS)
        self._large_windows = self._large_windows + 1 if is_large else 0
        cost *= 0.5 if is_first else 1  # on average, a window is half an interval away
        saving_ns = max(-_DEBT * cost - self._main.credit, 0) / self._main.rate
        not_before_ns = now + int(max(saving_ns, 2 * self._putting_in_ns))
        # The steps before and after a window are slowed too.
        sparing_ns = min((steps + 2) * process.step_ns / _MAX_SLOWED, _MAX_SPARING_NS)
        return Needs(max(cost / self._main.rate, sparing_ns), not_before_ns, steps)
