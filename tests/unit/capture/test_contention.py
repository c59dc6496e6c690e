"""What a process is charged where it shares its CPU, and what a job's workers may borrow."""

import itertools
import os
from types import SimpleNamespace

import pytest

from tracer.capture.supervisor import contention
from tracer.capture.supervisor.contention import ContentionMeter, contention_of
from tracer.capture.supervisor.start_credit import StartCredit
from tracer.session.drain_pace import DrainPace

MS, SECOND = 10**6, 10**9


@pytest.mark.parametrize(
    ("ran_ms", "waited_ms", "lost_ms", "stretch"),
    [
        (1000, 0, 0, 1),  # a core of its own
        (980, 20, 20, 1),  # it shares one with us
        (245, 755, 20, 4),  # and with three other ranks
        (10, 10, 0.4, 1.02),  # it mostly sleeps
    ],
)
def test_our_cpu_time_is_a_loss_only_to_a_thread_that_waited(ran_ms, waited_ms, lost_ms, stretch):
    found = contention_of(SECOND, 20 * MS, ran_ms * MS, waited_ms * MS, turns=ran_ms // 3)
    assert (found.lost_ns / MS, found.stretch) == pytest.approx((lost_ms, stretch), abs=0.01)


@pytest.mark.parametrize(("job_cpus", "lost_ms"), [({0, 1}, 20), ({1}, 0)])
def test_a_job_that_is_pinned_away_from_us_loses_nothing_to_us(monkeypatch, job_cpus, lost_ms):
    seconds, own_cpu_ns = itertools.count(), itertools.count(step=20 * MS)
    threads = ({7: [n * 500 * MS, n * 500 * MS, n * 100]} for n in itertools.count())
    monkeypatch.setattr(ContentionMeter, "_read_threads", lambda _: next(threads))
    monkeypatch.setattr(os, "sched_getaffinity", lambda tid: job_cpus if tid else {0})
    clock = SimpleNamespace(monotonic_ns=lambda: next(seconds) * SECOND)
    monkeypatch.setattr(contention, "time", clock)
    assert ContentionMeter(7, lambda: next(own_cpu_ns)).look().lost_ns == lost_ms * MS


def test_a_rank_loses_our_cpu_time_also_while_it_waits_for_the_others():
    found = contention_of(SECOND, 20 * MS, 200 * MS, 200 * MS, turns=100, is_rank=True)
    assert (found.lost_ns, found.is_ours) == (20 * MS, True)


def test_waits_after_waking_hardly_grow_with_our_hits():
    assert contention_of(SECOND, 0, 20 * MS, 200 * MS, turns=200).stretch < 1.3


def test_short_lived_workers_run_out_of_credit_and_long_lived_ones_do_not():
    def started(debt_ns):
        credit, count = StartCredit(0.02, 0), 0
        for now in range(0, 100 * SECOND, SECOND // 2):
            if advance := credit.lend(now):
                count += 1
                credit.settle(now, debt_ns - advance)
        return count

    assert started(0) == 200
    assert started(50 * MS) * 50 * MS < 0.012 * 100 * SECOND


def test_drains_are_spaced_out_only_where_they_cost_the_job():
    def share(budget, is_busy=False):
        pace, now, cpu_ns = DrainPace(), 0, 0
        pace.hurry(0)
        while now < 200 * SECOND:
            cpu_ns += 8 * MS
            now += pace.wait_ns(now, cpu_ns, is_busy, budget)
        return cpu_ns / now

    assert share(0.02) < 0.005 and share(None) > 0.02 and share(0.02, is_busy=True) > 0.02
