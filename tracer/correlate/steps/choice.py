"""Chooses the call that marks a step from those that were seen. Sightings are in time order."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from tracer.correlate.columns import Array
from tracer.correlate.steps.sightings import Candidate, Candidates, intervals_of, once_per_cue

_MIN_WITHOUT_CUES = 6  # or two optimizers of one step could be taken for two steps
_MIN_PERIOD_NS = 500_000
_MIN_LOOP_NS = 10**9  # a shorter loop is more likely the set-up of a model than its work
_MIN_INTERVALS, _ENOUGH_INTERVALS = 3, 6
_MAX_SPREAD_OF_FEW, _MAX_SPREAD = 1.25, 2.0  # the upper quartile over the lower
_MIN_DRIFTING, _MAX_DRIFT = 16, 1.3  # the median ratio of neighbours; 3 for random times
_MIN_SHARE_IN_STEPS = 0.4  # a loop that runs in short bursts is part of something else
_MAX_TRIED = 24
_SILENT_PERIODS = 3


def by_hint(sightings: Array, candidates: Candidates, times: int = 2) -> Candidate | None:
    """Among the calls of the best hint, the first that has come `times` times."""
    numbers = np.unique(sightings["candidate"]).tolist()
    best = max((candidates[number].priority for number in numbers), default=0)
    reached = []
    for number in numbers:
        if best and (candidate := candidates[number]).priority == best:
            own, needed = sightings[sightings["candidate"] == number], times
            if candidate.hint and candidate.hint.follows_cue:
                own = once_per_cue(own)
                needed = times if own["cues"].any() else max(times, _MIN_WITHOUT_CUES)
            if len(own) >= needed:
                reached.append((int(own["time_ns"][needed - 1]), number))
    return candidates[min(reached)[1]] if reached else None


def rarest(sightings: Array, candidates: Candidates) -> Candidate | None:
    """Of the calls below one line, the first of those that come least often but do recur."""
    numbers, firsts, counts = np.unique(
        sightings["candidate"], return_index=True, return_counts=True
    )
    times_ns = sightings["time_ns"]
    lasts = len(sightings) - 1 - np.unique(sightings["candidate"][::-1], return_index=True)[1]
    # Calls that a line makes only while it warms up have stopped coming.
    recurs = (counts >= 3) & (lasts >= len(times_ns) // 2)
    if not recurs.any():
        return None
    few = recurs & (counts <= counts[recurs].min() + 1)
    return candidates[int(numbers[few][np.argmin(firsts[few])])]


def periodic(
    sightings: Array, candidates: Candidates, may_loop: Callable[[int], bool]
) -> Candidate | None:
    """A call that one thread makes at regular times, as often as most other calls are made.

    Nearly every call of a step comes from a stack of its own, once, so the commonest count is that
    of the steps. `may_loop` is given a thread's id.
    """
    sightings = _still_coming(sightings)
    numbers, counts = np.unique(sightings["candidate"], return_counts=True)
    enough = {n: c for n, c in zip(numbers.tolist(), counts.tolist(), strict=True) if c > 3}
    votes = Counter(enough.values())
    hits: Counter[int] = Counter()
    for number, count in zip(numbers.tolist(), counts.tolist(), strict=True):
        hits[candidates[number].function] += count

    def preference(number: int) -> tuple[object, ...]:
        candidate, count = candidates[number], enough[number]
        support = votes[count - 1] + votes[count] + votes[count + 1]
        return candidate.hint is None, -support, hits[candidate.function], number

    for number in sorted(enough, key=preference)[:_MAX_TRIED]:
        own = sightings[sightings["candidate"] == number]
        tid = int(own["tid"][0])
        if (own["tid"] == tid).all() and _is_regular(intervals_of(own)) and may_loop(tid):
            return candidates[number]
    return None


def _still_coming(sightings: Array) -> Array:
    """Without the calls that have ceased, which would outvote the rest."""
    if not len(sightings):
        return sightings
    numbers, times_ns = sightings["candidate"], sightings["time_ns"]
    _, firsts, picks, counts = np.unique(
        numbers, return_index=True, return_inverse=True, return_counts=True
    )
    lasts_ns = times_ns[::-1][np.unique(numbers[::-1], return_index=True)[1]]
    periods_ns = (lasts_ns - times_ns[firsts]) / np.maximum(counts - 1, 1)
    is_current = times_ns[-1] - lasts_ns <= np.maximum(_SILENT_PERIODS * periods_ns, _MIN_LOOP_NS)
    current: Array = sightings[is_current[picks]]
    return current


def _is_regular(intervals: Array) -> bool:
    if len(intervals) < _MIN_INTERVALS or intervals.sum() < _MIN_LOOP_NS:
        return False
    is_few = len(intervals) < _ENOUGH_INTERVALS
    low, median, high = np.percentile(intervals, [0, 50, 100] if is_few else [25, 50, 75])
    return bool(
        median >= _MIN_PERIOD_NS
        and (high <= low * (_MAX_SPREAD_OF_FEW if is_few else _MAX_SPREAD) or _drifts(intervals))
        and median * len(intervals) >= _MIN_SHARE_IN_STEPS * intervals.sum()
    )


def _drifts(intervals: Array) -> bool:
    """Whether each interval is much like the one before, as when every token takes longer."""
    if len(intervals) < _MIN_DRIFTING:
        return False
    changes = np.abs(np.diff(np.log(np.maximum(intervals, 1))))
    return bool(np.median(changes) <= np.log(_MAX_DRIFT))
