"""The budget's policy, against a double of the kernel and a job whose call rate we choose."""

import itertools
import random
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracer.capture.abi import const, struct
from tracer.capture.messages import ProbeGroup
from tracer.capture.supervisor.calibration import Costs
from tracer.capture.supervisor.governor import (
    CALLS,
    DISCOVERY,
    SECOND,
    BudgetGovernor,
    Surroundings,
)
from tracer.capture.supervisor.uprobes import ProbeSite

HIT_NS, SITE_NS, TICK_NS = 2000, 5000, 1_000_000
UNITS = [ProbeGroup(n, CALLS, (ProbeSite(2 * n),), (ProbeSite(2 * n + 1),)) for n in range(1, 3001)]


class KernelDouble:
    """Charges and disarms as process.h does. `rates(seconds)` gives calls a second by function,
    and `sampling(seconds)` what it costs to sample all threads once."""

    def __init__(self, rates, budget, sampling=lambda _: 0):
        self.rates, self.sampling = rates, sampling
        self.now = self.cost = self.recorded = self.missed_while_armed = 0
        self.process = struct.process(sample_period_ns=const.SAMPLE_PERIOD_NS)
        self.linked = {CALLS: set(), DISCOVERY: set()}
        self.openings = []
        self.alarmed = False
        around = Surroundings(lambda: self.now, self.pass_time, self.switched, random.Random(1))
        self.governor = BudgetGovernor(self.process, self, Costs(1000, 4000, 0), around, budget)

    def switched(self, tier, time_ns, reason):
        if tier == CALLS and reason is None:
            self.openings.append(time_ns)

    def groups(self, tier):
        return UNITS if tier == CALLS else []

    def put_in(self, tier, wanted=lambda _: True):
        return self.link(CALLS, wanted, sites_each=2) if tier == CALLS else 0

    def put_in_discovery(self, wanted):
        return self.link(DISCOVERY, wanted, sites_each=1)

    def link(self, tier, wanted, sites_each):
        new = {group.function for group in UNITS if wanted(group)} - self.linked[tier]
        self.linked[tier] |= new
        return self.spend(len(new) * sites_each * SITE_NS)

    def take_out(self, tier):
        functions = self.linked.get(tier, set())
        cost = len(functions) * (2 if tier == CALLS else 1) * SITE_NS
        functions.clear()
        return self.spend(cost)

    def end_disturbance(self):
        pass

    def sample_every(self, period_ns):
        return 0

    def spend(self, cost):
        self.cost += cost
        return cost

    def disarm(self, tier):
        allowance = self.process.tiers[tier]
        if allowance.epoch & 1:
            allowance.epoch += 1
            allowance.disarmed_ns, self.alarmed = self.now, True

    def charge(self, tier, hits):
        allowance = self.process.tiers[tier]
        allowance.spent_ns += self.spend(hits * HIT_NS)
        if allowance.spent_ns > allowance.limit_ns:
            self.disarm(tier)

    def pass_time(self, duration_ns):
        until = self.now + duration_ns
        while self.now < until and not self.alarmed:
            self.now += TICK_NS
            if self.now % self.process.sample_period_ns < TICK_NS:
                self.process.ticking_ns += self.spend(self.sampling(self.now / SECOND))
            for function, rate in self.rates(self.now / SECOND).items():
                if calls := self.now * rate // SECOND - (self.now - TICK_NS) * rate // SECOND:
                    self.call(function, calls)
        self.alarmed = False

    def call(self, function, calls):
        if function in self.linked[DISCOVERY]:
            if not self.process.used[function]:
                self.disarm(CALLS)
            self.process.used[function] = const.USED_CALLED
            self.charge(DISCOVERY, calls)
        is_armed = self.process.tiers[CALLS].epoch & 1
        if function in self.linked[CALLS]:
            self.process.used[function] = const.USED_CALLED
            self.recorded += calls * is_armed
            self.charge(CALLS, 2 * calls)
        else:
            self.missed_while_armed += calls * is_armed

    def run(self, seconds, tracer_is_alive=True):
        if not self.now:
            self.governor.apply(idle=False)
        until = self.now + seconds * SECOND
        while self.now < until:
            self.pass_time(self.governor.turn(tracer_is_alive))
        return self


@settings(max_examples=12)
@given(
    phases=st.lists(
        st.tuples(st.integers(1, 50), st.sampled_from([0, 10, 1000, 300_000])), min_size=1
    ),
    budget=st.sampled_from([0.01, 0.02, 0.1]),
)
def test_the_budget_holds_and_no_window_misses_a_call(phases, budget):
    kernel = KernelDouble(lambda seconds: dict([phases[int(seconds / 4) % len(phases)]]), budget)
    kernel.run(30)
    assert kernel.cost <= budget * kernel.now
    assert kernel.missed_while_armed == 0
    assert kernel.process.overhead_ns == pytest.approx(kernel.cost, rel=0.1, abs=20e6)


def test_a_hot_job_has_spans_at_once_and_then_at_uneven_times():
    kernel = KernelDouble(lambda _: {1: 100_000, 2: 100_000}, 0.02).run(40)
    assert kernel.openings[0] < SECOND
    pauses = [later - earlier for earlier, later in itertools.pairwise(kernel.openings[2:])]
    assert len(pauses) > 15
    assert statistics.stdev(pauses) > 0.1 * statistics.mean(pauses)


def test_a_job_that_has_calmed_down_gets_every_probe_back():
    kernel = KernelDouble(lambda seconds: {1: 100_000 if seconds < 5 else 100}, 0.02).run(5)
    assert len(kernel.linked[CALLS]) <= 1
    kernel.run(30)
    assert (len(kernel.linked[CALLS]), kernel.linked[DISCOVERY]) == (len(UNITS), set())


@pytest.mark.parametrize(("budget", "round_ns"), [(0.02, 130_000), (0.02, 10**6), (0.005, 300_000)])
def test_costly_sampling_is_thinned_so_that_windows_still_open(budget, round_ns):
    kernel = KernelDouble(lambda _: {1: 100_000}, budget, lambda _: round_ns).run(40)
    cost, openings = kernel.cost, len(kernel.openings)
    kernel.run(40)
    assert kernel.cost - cost <= budget * 40 * SECOND
    assert len(kernel.openings) > openings + 1


def test_sampling_returns_to_its_full_rate():
    kernel = KernelDouble(lambda _: {}, 0.02, lambda seconds: 400_000 if seconds < 5 else 10_000)
    assert kernel.run(5).process.sample_period_ns == 8 * const.SAMPLE_PERIOD_NS
    assert kernel.run(20).process.sample_period_ns == const.SAMPLE_PERIOD_NS


def test_the_watchdog_leaves_nothing_in():
    kernel = KernelDouble(lambda _: {1: 100_000}, 0.02).run(3).run(1, tracer_is_alive=False)
    assert kernel.linked == {CALLS: set(), DISCOVERY: set()}
    recorded = kernel.recorded
    assert kernel.run(10).recorded > recorded
