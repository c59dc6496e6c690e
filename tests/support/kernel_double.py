"""A double of the kernel side, for testing the budget's policy on a clock of our own."""

import random

from tracer.capture.abi import const, struct
from tracer.capture.messages import ProbeGroup
from tracer.capture.supervisor.budget_governor import BudgetGovernor
from tracer.capture.supervisor.calibration import Costs
from tracer.capture.supervisor.governor import CALLS, CLOCKS, DISCOVERY, SECOND, Surroundings
from tracer.capture.supervisor.uprobes import ProbeSite

HIT_NS, SITE_NS, TICK_NS = 2000, 5000, 1_000_000
GROUPS = [
    ProbeGroup(n, CALLS, (ProbeSite(2 * n),), (ProbeSite(2 * n + 1),)) for n in range(1, 3001)
]


class KernelDouble:
    """Charges and disarms as process.h does. `rates(seconds)` gives calls a second by function,
    and `sampling(seconds)` what it costs to sample all threads once."""

    def __init__(self, rates, budget, sampling=lambda _: 0, governor=BudgetGovernor, **around):
        self.rates, self.sampling = rates, sampling
        self.now = self.cost = self.recorded = self.missed_while_armed = 0
        self.process = struct.process(sample_period_ns=const.SAMPLE_PERIOD_NS)
        self.linked = {CALLS: set(), DISCOVERY: set()}
        self.openings = []
        self.alarmed = False
        self.has_clocks, self.switches_per_tick = True, 0
        around = Surroundings(
            lambda: self.now, self.pass_time, self.switched, random.Random(1), **around
        )
        self.governor = governor(self.process, self, Costs(1000, 4000, 0), around, budget)

    def switched(self, tier, time_ns, reason):
        if tier == CALLS and reason is None:
            self.openings.append(time_ns)

    def groups(self, tier):
        return GROUPS if tier == CALLS else []

    def put_in(self, tier, wanted=lambda _: True):
        self.has_clocks |= tier == CLOCKS
        return self.link(CALLS, wanted, sites_each=2) if tier == CALLS else 0

    def put_in_discovery(self, wanted):
        return self.link(DISCOVERY, wanted, sites_each=1)

    def replace_discovery(self, wanted):
        return self.take_out(DISCOVERY) + self.put_in_discovery(wanted)

    def link(self, tier, wanted, sites_each):
        new = {group.function for group in GROUPS if wanted(group)} - self.linked[tier]
        self.linked[tier] |= new
        return self.spend(len(new) * sites_each * SITE_NS)

    def take_out(self, tier):
        self.has_clocks &= tier != CLOCKS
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
            self.charge(CLOCKS, self.switches_per_tick * self.has_clocks)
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
