"""Divides one process's budget among samples, the probes that stay in, and windows.

Windows get what the others leave. Where those and our own CPU time leave too little, samples are
thinned, and then markers paused. Shares are of the budget; docs/internals/budget.md has the table.
"""

from typing import NamedTuple

from tracer.capture.abi import const
from tracer.capture.supervisor.budget import Bucket, Spent
from tracer.capture.supervisor.pace import Pace

_SECOND = 10**9
MIN_WINDOW_NS = 10**7  # of cost; a shorter window is mostly attaching

# The rest of the budget is for what cannot be counted, such as cold caches.
_USUAL_SHARE = 0.5
_CROWDED_SHARE = 0.6  # above it, what stays in is cut back
_LARGE_STEP_SHARE = 0.75
_TOTAL_SHARE = 0.85  # with our own CPU time
_MIN_WINDOWS_SHARE = 0.12
_SAMPLING_SHARE = 0.3
_START_CONTENTION_SHARE = 0.6  # what our CPU time is expected to be after the start

_SAVED_NS = 4 * _SECOND  # the credit of windows is saved for this long, and others for twice
_START_NS = 5 * _SECOND  # in which our own CPU time is the cost of the start
_ROUND_NS, _MEMORY_NS = 2 * _SECOND, 8 * _SECOND
# Samples are thinned by a scale, which falls at once and recovers slowly.
_MIN_SCALE, _MAX_FALL, _RECOVERY = 0.2, 0.4, 1.3
_LAST_RESORT = 0.5  # the scale below which markers and windows are cut back too
# Probes that have spent their credit this soon will mostly be out anyway, so less will do.
_BRIEF_NS, _BRIEF_SHARE = 2 * _SECOND, 1 / 3


class _Standing(NamedTuple):
    """The terms of a tier that stays in between windows."""

    share: float
    cut_below: float  # the scale from which its share shrinks; 0 for never
    saves_s: int = 1  # of credit, before it goes in again


_STANDING = {
    const.TIER_RARE: _Standing(0.1, 0),
    const.TIER_FREQUENT: _Standing(0.1, 0),
    const.TIER_CODE: _Standing(0.15, 0),  # samples cost far more without it
    # A new clock gives its first sample only after a whole period on the CPU.
    const.TIER_CLOCKS: _Standing(0.3, 0, saves_s=3),
    const.TIER_OFF_CPU: _Standing(0.25, 1),
    const.TIER_STEPS: _Standing(0.45, _LAST_RESORT),
    const.TIER_FAULTS: _Standing(0.15, _LAST_RESORT),
}


class _Rate:
    """A cost for each nanosecond, averaged over the last few seconds."""

    def __init__(self) -> None:
        self.value = 0.0
        self._known_ns = _SECOND

    def add(self, elapsed_ns: int, cost: float) -> None:
        self._known_ns = min(self._known_ns + elapsed_ns, max(_MEMORY_NS, elapsed_ns))
        self.value += (cost - self.value * elapsed_ns) / self._known_ns


class Accounts:
    """The credit of the windows and of each tier that stays in, and the pace of sampling."""

    def __init__(self, budget: float, now: int) -> None:
        self._budget = budget
        self.usual_rate = rate = budget * _USUAL_SHARE
        self.windows = Bucket(rate, max(rate * _SAVED_NS, 2 * MIN_WINDOW_NS), now)
        self.windows.credit = max(rate * _SECOND, MIN_WINDOW_NS)  # nothing has been saved yet
        self.windows_cost_ns = 0  # so far
        self.standing = {
            tier: Bucket(budget * terms.share, budget * terms.share * 2 * _SAVED_NS, now)
            for tier, terms in _STANDING.items()
        }
        self._pace = Pace(now)
        self._standing_rate, self._contention_rate = _Rate(), _Rate()
        self._scale = 1.0
        self._now = self._began_ns = self._round_from_ns = now
        self._round_cost = 0
        self._wanted_rate = 0.0
        self._resumed_ns: dict[int, int] = {}  # by tier
        self._mostly_out: set[int] = set()

    @property
    def is_starting(self) -> bool:
        return self._now - self._began_ns < _START_NS

    def restart(self, now: int) -> None:
        """Count the start from now, since the process has only just got its first probes."""
        self._began_ns = now

    def settle(self, now: int, spent: Spent) -> float:
        """Take in the time that has passed. Returns the credit of windows that overflows."""
        elapsed_ns, self._now = now - self._now, now
        for tier, bucket in self.standing.items():
            decoding_ns = spent.decoding_ns if tier == const.TIER_STEPS else 0
            bucket.settle(now, spent.by_tier[tier] + decoding_ns)
        self._pace.charge(spent.sampling_ns)
        standing_hits_ns = sum(spent.by_tier[tier] for tier in self.standing)
        self._standing_rate.add(elapsed_ns, standing_hits_ns + spent.sampling_ns)
        self._round_cost += standing_hits_ns + spent.sampling_ns
        self._contention_rate.add(elapsed_ns, spent.contention_ns)
        if self.is_starting:  # it tells that the CPU is shared, but not what that will cost
            most = self._budget * _START_CONTENTION_SHARE
            self._contention_rate.value = min(self._contention_rate.value, most)
        cost = sum(spent.by_tier) - standing_hits_ns + spent.changes_ns
        self.windows_cost_ns += cost
        overflow = self.windows.settle(now, cost)
        if now - self._round_from_ns >= _ROUND_NS:
            self._end_round()
        self._divide()
        return overflow

    def sample_period_ns(self, period_ns: int) -> int:
        """The period from now on, given the one so far."""
        share = self._budget * _SAMPLING_SHARE * self._scale
        return self._pace.period_after(period_ns, self._now, share)

    def want_for_windows(self, rate: float) -> bool:
        """Ask for this much credit each nanosecond. Returns whether that is more than usual."""
        self._wanted_rate = rate
        self._divide()
        return rate > self._left_for_windows(_USUAL_SHARE)

    def resuming_credit(self, tier: int) -> float:
        """What a tier that was paused must have saved to go in again."""
        return self._budget * _STANDING[tier].share * _STANDING[tier].saves_s * _SECOND

    def renew(self, tier: int) -> None:
        """Give a tier a fresh start, since its debts or savings came from other probes."""
        self._mostly_out.discard(tier)
        self._resumed_ns.pop(tier, None)
        self.standing[tier].credit = 3 * self.resuming_credit(tier)

    def note_resumption(self, tier: int) -> None:
        self._resumed_ns[tier] = self._now

    def note_pause(self, tier: int) -> None:
        self._mostly_out.discard(tier)
        is_brief = tier in self._resumed_ns and self._now - self._resumed_ns[tier] < _BRIEF_NS
        if is_brief and _STANDING[tier].cut_below:
            self._mostly_out.add(tier)

    def _room(self, share: float) -> float:
        return min(self._budget * share, self._budget * _TOTAL_SHARE - self._contention_rate.value)

    def _left_for_windows(self, share: float) -> float:
        least = self._budget * _MIN_WINDOWS_SHARE * self._scale_from(_LAST_RESORT)
        return max(self._room(share) - self._standing_rate.value, least)

    def _scale_from(self, cut_below: float) -> float:
        return min(self._scale / cut_below, 1) if cut_below else 1

    def _end_round(self) -> None:
        used = self._round_cost / (self._now - self._round_from_ns)
        allowed = self._room(_CROWDED_SHARE) - self._budget * _MIN_WINDOWS_SHARE
        self._round_from_ns, self._round_cost = self._now, 0
        if used and self._now + _ROUND_NS - self._began_ns > _START_NS:
            self._scale *= min(max(allowed / used, _MAX_FALL), _RECOVERY)
            self._scale = min(max(self._scale, _MIN_SCALE), 1)

    def _divide(self) -> None:
        usual, most = map(self._left_for_windows, (_USUAL_SHARE, _LARGE_STEP_SHARE))
        self.windows.rate = min(max(self._wanted_rate, usual), most)
        for tier, terms in _STANDING.items():
            scale = self._scale_from(terms.cut_below)
            if tier in self._mostly_out:
                scale = min(scale, _BRIEF_SHARE)
            self.standing[tier].rate = self._budget * terms.share * scale
