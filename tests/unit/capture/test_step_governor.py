"""Windows of whole steps, on a double of the kernel and jobs whose steps we choose."""

import itertools
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.kernel_double import HIT_NS, TICK_NS, KernelDouble
from tracer.capture.abi import const, struct
from tracer.capture.supervisor.governor import CALLS, DISCOVERY, MILLISECOND, SECOND
from tracer.capture.supervisor.schedule import JobSchedule, next_instant
from tracer.capture.supervisor.step_governor import StepGovernor

BUDGET = 0.02


class RankDouble(KernelDouble):
    """Does at each boundary what steps.bpf.c does. A step calls `functions` one after another."""

    def __init__(self, job, schedule, step_ms, calls, functions=10, behind_ms=0, start_ns=0):
        super().__init__(self.rates_now, BUDGET, governor=StepGovernor)
        self.job, self.step_ns, self.behind_ns = job, step_ms * MILLISECOND, behind_ms * MILLISECOND
        self.rate, self.functions = calls * 1000 // step_ms, functions
        self.whole, self.opened_at, self.is_stalled = [], None, False
        self.governor.apply(idle=False)
        self.process.overhead_ns += start_ns
        self.governor._change_cost += start_ns
        self.process.step_ns = self.step_ns
        self.governor.follow(schedule)
        self.turn_due_ns = 0

    def rates_now(self, _):
        phase = (self.now - self.behind_ns) % self.step_ns / self.step_ns
        return {1 + int(phase * self.functions): self.rate}

    def call(self, function, calls):
        process = self.process
        is_new = function in self.linked[DISCOVERY] and not process.used[function]
        if function in self.linked[CALLS]:  # that probe runs first
            process.used[function] = const.USED_CALLED
        elif is_new and process.window in (const.WINDOW_READY, const.WINDOW_OPEN):
            process.window = const.WINDOW_SPOILED
        super().call(function, calls)

    def tick(self):
        if self.now >= self.turn_due_ns:
            self.turn_due_ns = self.now + self.governor.turn(True)
        index, phase_ns = divmod(self.now - self.behind_ns, self.step_ns)
        if phase_ns < TICK_NS and not self.is_stalled:
            self.cross_boundary(index)
        epochs = [tier.epoch for tier in self.process.tiers]
        self.pass_time(TICK_NS)
        if epochs != [tier.epoch for tier in self.process.tiers]:
            self.turn_due_ns = 0

    def cross_boundary(self, index):
        process, job, calls = self.process, self.job, self.process.tiers[CALLS]
        process.boundary_ns = self.now
        if process.round == job.round or self.now - job.round_ns > job.skew_ns:
            if job.open_after_ns and self.now >= job.open_after_ns:
                job.until_round, job.open_after_ns = job.round + 1 + job.window_steps, 0
            job.round, job.round_ns = job.round + 1, self.now
        process.round = job.round
        if job.round < job.until_round and process.window == const.WINDOW_READY:
            process.window, process.window_opened_ns = const.WINDOW_OPEN, self.now
            process.spent_at_opening_ns, self.opened_at = calls.spent_ns, index
            calls.epoch |= 1
        elif (
            job.round >= job.until_round and process.window == const.WINDOW_OPEN and calls.epoch & 1
        ):
            process.window = const.WINDOW_WHOLE
            self.whole += range(self.opened_at, index)
            self.disarm(CALLS)
            self.alarmed, self.turn_due_ns = False, 0


def host(*ranks, has_ranks=None):
    job = struct.job()
    schedule = JobSchedule(job, 0, len(ranks) > 1 if has_ranks is None else has_ranks)
    return [RankDouble(job, schedule, **rank) for rank in ranks]


def run(ranks, seconds):
    for _ in range(seconds * SECOND // TICK_NS):
        min(ranks, key=lambda rank: rank.now).tick()
        for rank in sorted(ranks, key=lambda rank: rank.now)[:-1]:
            if rank.now < max(each.now for each in ranks):
                rank.tick()
    return ranks


@pytest.mark.parametrize("start_ns", [0, 2 * SECOND])
def test_a_large_step_is_traced_soon_and_often_whatever_the_start_cost(start_ns):
    (rank,) = run(host({"step_ms": 250, "calls": 13_000, "start_ns": start_ns}), 40)
    assert rank.whole[0] < 5 and len(rank.whole) >= 4
    assert rank.missed_while_armed == 0
    assert rank.cost < BUDGET * rank.now


def test_a_very_large_step_is_traced_several_times_within_the_budget_and_one_step():
    (rank,) = run(host({"step_ms": 250, "calls": 30_000}), 2)
    start = rank.cost
    assert len(rank.whole) == 1 and len(run([rank], 38)[0].whole) >= 4
    assert rank.cost - start < BUDGET * 38 * SECOND + 30_000 * 2 * HIT_NS
    cost = rank.cost
    assert run([rank], 100)[0].cost - cost < BUDGET * 100 * SECOND


def test_a_step_of_100_000_spans_is_traced_whole():
    (rank,) = run(host({"step_ms": 1000, "calls": 100_000}), 6)
    assert len(rank.whole) == 1


def test_short_steps_come_several_to_a_window_and_at_no_fixed_phase():
    (rank,) = run(host({"step_ms": 10, "calls": 400}), 40)
    firsts = [index for index in rank.whole if index - 1 not in rank.whole]
    assert len(rank.whole) > 2 * len(firsts)
    assert len({index % 20 for index in firsts}) > 4
    assert rank.cost < BUDGET * rank.now


def test_ranks_trace_the_same_steps():
    ranks = host(*({"step_ms": 50, "calls": 2000 + 300 * n, "behind_ms": 9 * n} for n in range(4)))
    seen = Counter(index for rank in run(ranks, 15) for index in rank.whole)
    assert len(seen) >= 4 and set(seen.values()) == {4}


def test_hosts_trace_the_same_steps_without_a_channel():
    (first,), (second,) = (
        run(host({"step_ms": 40, "calls": calls, "behind_ms": 3}, has_ranks=True), 30)
        for calls in (3000, 3100)
    )
    assert len(set(first.whole) & set(second.whole)) >= 0.9 * len(first.whole) >= 5


def test_time_windows_take_over_while_no_step_comes():
    (rank,) = run(host({"step_ms": 50, "calls": 3000}), 3)
    rank.is_stalled = True
    run([rank], 6)
    whole, recorded = len(rank.whole), rank.recorded
    run([rank], 6)
    assert len(rank.whole) == whole and rank.recorded > recorded
    rank.is_stalled = False
    assert len(run([rank], 10)[0].whole) > whole


def test_steps_that_fit_the_budget_are_all_traced():
    (rank,) = run(host({"step_ms": 100, "calls": 20}), 25)
    assert rank.process.is_complete


@given(st.integers(0, 2 * 10**18), st.floats(0.3, 100), st.floats(1, 4))
def test_a_longer_interval_picks_a_subset_of_the_instants(after_ns, interval_s, factor):
    instant_ns = next_instant(after_ns, interval_s * factor * SECOND)
    assert after_ns <= instant_ns == next_instant(instant_ns, interval_s * SECOND)


@pytest.mark.parametrize("interval_s", [1, 5.5, 40])
def test_instants_keep_their_mean_interval_and_never_bunch(interval_s):
    instants = [random.Random(1).randrange(10**18)]
    for _ in range(200):
        instants.append(next_instant(instants[-1] + 1, interval_s * SECOND))
    gaps = [(later - earlier) / SECOND for earlier, later in itertools.pairwise(instants[1:])]
    assert sum(gaps) / len(gaps) == pytest.approx(interval_s, rel=0.05)
    assert min(gaps) > 0.35 * interval_s and len(set(gaps)) > 1
