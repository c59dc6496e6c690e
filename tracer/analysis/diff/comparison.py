"""Two profiles, measured in up to three ways, and the verdicts that follow."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from tracer.analysis.diff.lines import Line
from tracer.analysis.diff.noise import Measure, judge
from tracer.analysis.diff.profile import Calls, Profile

_FEW_SAMPLES = 500
_LIKE_OVERHEAD = 0.05
_LIKE_STARVATION = 0.1
_UNLIKE_CALLS = 1.5
_MIN_SHARE_IN_MEDIAN = 0.25  # of a change, on a loaded host
_SIGMAS = 4


class Comparison:
    """Measures two profiles against each other, by line or by operator."""

    def __init__(
        self,
        before: Profile,
        after: Profile,
        units: tuple[float, float],
        knows_work: bool,
        threshold: float,
        is_steady: bool,
    ) -> None:
        self.pace: float | None = None
        self._profiles = before, after
        self._units = units
        self._work = units[1] / units[0] if knows_work else None
        self._threshold = threshold
        self._is_steady = is_steady
        self._unjudged: set[str] = set()
        old, new = (
            sum(calls.probe_ns for calls in profile.calls)
            / max(sum(profile.unprobed_ns.values()), 1)
            for profile in self._profiles
        )
        self._overheads_differ = abs(new - old) > _LIKE_OVERHEAD * (1 + min(old, new))

    def changes(
        self, key_of: Callable[[Calls], Hashable], of_lines: bool = False
    ) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Each key with the fields of a `Change`; clear ones first, then by size."""
        bases = {"samples": list(map(self._sampled, self._profiles))} if of_lines else {}
        bases["calls"] = [_called(profile, key_of, "time_ns") for profile in self._profiles]
        bases["median calls"] = [_called(p, key_of, "typical_ns") for p in self._profiles]
        counted = "outermost" if of_lines else "calls"
        counts = [_called(profile, key_of, counted) for profile in self._profiles]
        verdicts: dict[Hashable, str] = {}
        paces = []
        known = self._recounted(counts, bases["samples"]) if of_lines else set()
        for basis, (old, new) in bases.items():
            changed, pace = judge(old, new, self._work, self._threshold, self._is_steady, known)
            for key in changed:
                growth = self._growth([old, new], key)
                if of_lines and self._samples_deny(bases["samples"], key, growth):
                    continue
                if not of_lines and self._follows_pace([old, new], key):
                    continue
                if basis == "calls" and self._may_be_waiting(bases["median calls"], key, growth):
                    continue
                if key in known and key in verdicts:  # a few traced steps tell time less well
                    continue
                first = verdicts.setdefault(key, basis)
                # Calls are more exact than samples, where the change lies in them.
                if basis == "calls" and growth / self._growth(bases[first], key) > 0.5:
                    verdicts[key] = basis
            paces += [pace] if pace else []
            if not (old.can_be_judged and new.can_be_judged):
                self._unjudged.add(basis)
        if of_lines and paces:
            self.pace = paces[0]
        seen = {
            key: basis
            for basis, measures in reversed(bases.items())
            for measure in measures
            for key in measure.times
        }
        rows = []
        for key, basis in (seen | verdicts).items():
            old_ns, new_ns = map(round, self._per_unit(bases[basis], key))
            old_calls, new_calls = (round(n, 3) for n in self._per_unit(counts, key))
            verdict = "slower" if new_ns > old_ns else "faster"
            if not all(any(key in pair[side].times for pair in bases.values()) for side in (0, 1)):
                verdict = "new" if new_ns else "gone"
            figures: dict[str, Any] = {"verdict": verdict if key in verdicts else "unclear"}
            figures |= {"basis": basis, "before_ns": old_ns, "after_ns": new_ns}
            figures |= {"before_calls": old_calls, "after_calls": new_calls}
            rows.append(((key not in verdicts, -abs(new_ns - old_ns)), key, figures))
        return ((key, figures) for _, key, figures in sorted(rows, key=lambda row: row[0]))

    def places_of_change(self) -> dict[tuple[str, str], str]:
        growths: defaultdict[tuple[Line, str, str], float] = defaultdict(float)
        for sign, profile, units in zip((-1, 1), self._profiles, self._units, strict=True):
            for calls in profile.calls:
                if calls.line:
                    growth = sign * calls.typical_ns * calls.scale / units
                    growths[calls.line, calls.kind, calls.name] += growth
        ranked = sorted(growths, key=lambda key: abs(growths[key]))
        return {(kind, name): line.place for line, kind, name in ranked}

    def notes(self) -> list[str]:
        notes = [
            f"One has too few {basis}, or too close together, to tell change from noise by them."
            for basis in sorted(self._unjudged - {"median calls"})
        ]
        fewest = min(sum(s.samples for s in profile.samples) for profile in self._profiles)
        if fewest < _FEW_SAMPLES and "samples" not in self._unjudged:
            notes.append(
                f"With only {fewest} samples, a change in plain Python code can go unseen: "
                "record for longer."
            )
        if self._overheads_differ:
            notes.append(
                "Probes slowed one more than the other. Their estimated cost is taken out, "
                "but small changes are hidden: use the same --budget for both."
            )
        old, new = (profile.starved_share for profile in self._profiles)
        if max(old, new) > _LIKE_STARVATION:
            notes.append(
                f"Threads waited for a CPU {old:.0%} of the time before and {new:.0%} after. "
                "That is left out of sampled times, but not of steps and calls."
            )
        return notes

    def _per_unit(self, measures: list[Measure], key: Hashable) -> list[float]:
        return [m.total(key) / units for m, units in zip(measures, self._units, strict=True)]

    def _growth(self, measures: list[Measure], key: Hashable) -> float:
        old, new = self._per_unit(measures, key)
        return new - old or 1.0

    def _recounted(self, counts: list[Measure], samples: list[Measure]) -> set[Hashable]:
        """The lines that make many more or fewer calls in a marked step, and whose samples agree.

        No change in the machine's pace does that, even where the line is nearly all of a step.
        """
        found = set()
        for key in counts[0].times if self._profiles[0].steps else ():
            calls, times = self._per_unit(counts, key), self._per_unit(samples, key)
            if all(calls) and all(times):
                more, longer = math.log(calls[1] / calls[0]), math.log(times[1] / times[0])
                chance = math.sqrt(sum(each.sample_ns / each.total(key) for each in samples))
                least = max(math.log(_UNLIKE_CALLS), _SIGMAS * chance)
                if min(abs(more), abs(longer)) >= least and longer / more >= 1 / 2:
                    found.add(key)
        return found

    def _follows_pace(self, measures: list[Measure], key: Hashable) -> bool:
        """The lines' pace, if they were compared first. The other operators may be too few, or too
        small, to show all of it."""
        if self.pace is None:
            return False
        old, new = self._per_unit(measures, key)
        margin = 1 + self._threshold
        return old * min(self.pace, 1) / margin < new < old * max(self.pace, 1) * margin

    def _may_be_waiting(self, medians: list[Measure], key: Hashable, growth: float) -> bool:
        """Waits for a CPU fall mostly into a few places of a loop, but seldom into most calls."""
        is_starved = any(profile.starved_share > _LIKE_STARVATION for profile in self._profiles)
        return is_starved and self._growth(medians, key) / growth < _MIN_SHARE_IN_MEDIAN

    def _samples_deny(self, measures: list[Measure], key: Hashable, growth: float) -> bool:
        """As when a line's work only moved from plain Python into operators."""
        if not all(measure.can_be_judged for measure in measures):
            return False
        variance = sum(
            (measure.total(key) + measure.sample_ns) * measure.sample_ns / units**2
            for measure, units in zip(measures, self._units, strict=True)
        )
        missing = abs(growth) * (1 - self._growth(measures, key) / growth)
        return missing > max(abs(growth) / 2, 3 * math.sqrt(variance))

    def _sampled(self, profile: Profile) -> Measure:
        measure = Measure()
        for sampled in profile.samples:
            measure.times[sampled.line][sampled.slice] += sampled.time_ns
            measure.sample_ns = max(measure.sample_ns, sampled.time_ns / sampled.samples)
        costs: defaultdict[Hashable, float] = defaultdict(float)
        for calls in profile.calls:
            costs[calls.line] += calls.probe_ns
        for line, times in measure.times.items():
            total_ns = float(times.sum())
            times *= max(1 - costs[line] / total_ns, 0.1)
            if self._overheads_differ:
                measure.doubts[line] = min(costs[line], total_ns) / 2
        return measure


def _called(profile: Profile, key_of: Callable[[Calls], Hashable], figure: str) -> Measure:
    measure = Measure()
    seen = estimated = 0.0
    for calls in profile.calls:
        if (key := key_of(calls)) is not None:
            measure.times[key][calls.slice] += getattr(calls, figure) * calls.scale
            measure.events[key] += calls.calls
            seen, estimated = seen + calls.calls, estimated + calls.calls * calls.scale
    measure.scale = estimated / seen if seen else 1.0
    return measure
