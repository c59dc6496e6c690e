"""How the budget is divided, on a clock of our own."""

import pytest

from tracer.capture.abi import const
from tracer.capture.supervisor.accounts import Accounts
from tracer.capture.supervisor.budget import Spent
from tracer.capture.supervisor.governor import SECOND, STEPS

BUDGET = 0.02


class Ledger:
    def __init__(self):
        self.now, self.accounts = 0, Accounts(BUDGET, 0)

    def spend(self, seconds, markers=0.0, ours=0.0):
        """Each cost is a share of the time."""
        by_tier = [int(markers * SECOND) * (tier == STEPS) for tier in range(const.TIERS)]
        for _ in range(seconds):
            self.now += SECOND
            self.accounts.settle(self.now, Spent(by_tier, 0, 0, int(ours * SECOND)))
        return self.accounts


def test_windows_get_what_the_probes_that_stay_in_leave():
    assert Ledger().spend(60, markers=0.003).windows.rate == pytest.approx(0.007, rel=0.01)


def test_our_cpu_time_at_the_start_is_soon_forgotten():
    ledger = Ledger()
    assert ledger.spend(4, ours=0.5).windows.rate == pytest.approx(0.005)
    assert ledger.spend(5).windows.rate == pytest.approx(0.01)


def test_a_large_step_gets_more_only_where_our_cpu_time_leaves_it():
    idle, full = Ledger().spend(60), Ledger().spend(60, ours=0.009)
    assert idle.want_for_windows(1) and full.want_for_windows(1)
    assert (idle.windows.rate, full.windows.rate) == pytest.approx((0.015, 0.008), rel=0.02)


def test_markers_are_cut_back_after_samples_but_rare_events_never():
    ledger = Ledger()
    usual = {tier: bucket.rate for tier, bucket in ledger.accounts.standing.items()}
    crowded = ledger.spend(60, markers=0.008, ours=0.015).standing
    assert crowded[STEPS].rate < usual[STEPS] / 2
    assert crowded[const.TIER_RARE].rate == usual[const.TIER_RARE]
    assert ledger.spend(60, markers=0.002).standing[STEPS].rate == usual[STEPS]


def test_the_chosen_marker_does_not_pay_for_those_that_were_on_trial():
    ledger = Ledger()
    ledger.spend(10).note_resumption(STEPS)
    ledger.spend(1, markers=0.2).note_pause(STEPS)
    ledger.accounts.renew(STEPS)
    bucket = ledger.spend(1).standing[STEPS]
    assert bucket.rate > 0.003 and bucket.credit > ledger.accounts.resuming_credit(STEPS)


@pytest.mark.parametrize(("lasted_s", "share"), [(1, 0.003), (5, 0.009)])
def test_markers_that_cannot_stay_in_for_long_get_less(lasted_s, share):
    ledger = Ledger()
    ledger.spend(10).note_resumption(STEPS)
    ledger.spend(lasted_s).note_pause(STEPS)
    assert ledger.spend(1).standing[STEPS].rate == pytest.approx(share)
