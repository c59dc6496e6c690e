"""The budget's policy, against a double of the kernel and a job whose call rate we choose."""

import itertools
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import kernel_double
from tests.support.kernel_double import GROUPS, HIT_NS, KernelDouble
from tracer.capture.abi import const
from tracer.capture.supervisor.contention import Contention
from tracer.capture.supervisor.governor import (
    CALLS,
    DISCOVERY,
    SECOND,
    STEPS,
)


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


def test_a_costly_start_delays_no_later_window(monkeypatch):
    monkeypatch.setattr(kernel_double, "SITE_NS", 100_000)
    kernel = KernelDouble(lambda _: {1: 100_000, 2: 100_000}, 0.02).run(20)
    assert len(kernel.openings) > 5


def test_a_few_windows_open_even_where_our_own_cpu_time_takes_the_whole_budget():
    def contention():
        return Contention(lost_ns=5 * 10**6, stretch=4)

    kernel = KernelDouble(lambda _: {1: 100_000}, 0.02, lambda _: 58_000, contention=contention)
    assert sum(ns > 20 * SECOND for ns in kernel.run(80).openings) >= 3


@pytest.mark.parametrize("own_share", [0, 0.004, 0.008, 0.012])
def test_probes_and_our_own_cpu_time_together_keep_to_the_budget(own_share):
    looked_ns = 0

    def contention():
        nonlocal looked_ns
        elapsed_ns, looked_ns = kernel.now - looked_ns, kernel.now
        return Contention(int(own_share * elapsed_ns), is_ours=True)

    kernel = KernelDouble(lambda _: {1: 100_000}, 0.02, lambda _: 55_000, contention=contention)
    cost, openings = kernel.run(12).cost, len(kernel.openings)
    share = (kernel.run(40).cost - cost) / (40 * SECOND)
    assert 0.003 < share < 0.0115 and share + own_share < 0.019
    assert len(kernel.openings) > openings + 3
    is_thinned = kernel.process.sample_period_ns > const.SAMPLE_PERIOD_NS
    assert is_thinned == (own_share > 0.01)


@pytest.mark.parametrize("decoding_ns", [0, 15_000])
def test_markers_pay_for_their_decoding_which_is_not_added_to_the_overhead(decoding_ns):
    class Marking(KernelDouble):
        """Has a step each millisecond."""

        marks = 0

        def call(self, function, calls):
            if (markers := self.process.tiers[STEPS]).epoch & 1:
                self.marks += 1
                markers.spent_ns += decoding_ns
                markers.decoding_ns += decoding_ns
                self.charge(STEPS, 1)

    kernel = Marking(lambda _: {1: 1000}, 0.02).run(30)
    marks, overhead_ns = kernel.marks, kernel.process.overhead_ns
    marks = kernel.run(60).marks - marks
    assert 5_000 < marks < 36_000 if decoding_ns else marks == pytest.approx(60_000, rel=0.01)
    assert kernel.process.overhead_ns - overhead_ns == pytest.approx(marks * HIT_NS, rel=0.05)


def test_a_job_that_has_calmed_down_gets_every_probe_back():
    kernel = KernelDouble(lambda seconds: {1: 100_000 if seconds < 5 else 100}, 0.02).run(5)
    assert len(kernel.linked[CALLS]) <= 1
    kernel.run(30)
    assert (len(kernel.linked[CALLS]), kernel.linked[DISCOVERY]) == (len(GROUPS), set())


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


@pytest.mark.parametrize("tracer_is_alive", [True, False])
@pytest.mark.parametrize(("per_ms", "is_paused"), [(2, False), (10, True), (200, True)])
def test_context_switches_keep_to_their_share(per_ms, is_paused, tracer_is_alive):
    kernel = KernelDouble(lambda _: {}, 0.02).run(1)
    kernel.switches_per_tick = per_ms
    cost = kernel.run(20, tracer_is_alive).cost
    assert 0.003 < (kernel.run(100, tracer_is_alive).cost - cost) / (100 * SECOND) < 0.007
    assert (kernel.process.tiers[const.TIER_CLOCKS].epoch > 1) == is_paused


def test_the_watchdog_leaves_nothing_in():
    kernel = KernelDouble(lambda _: {1: 100_000}, 0.02).run(3).run(1, tracer_is_alive=False)
    assert kernel.linked == {CALLS: set(), DISCOVERY: set()}
    recorded = kernel.recorded
    assert kernel.run(10).recorded > recorded
