"""Finds the step of one process, and turns the sightings of its marker into steps."""

import math
from collections import deque
from collections.abc import Callable, Container, Iterator
from statistics import median
from typing import NamedTuple

import numpy as np

from tracer.correlate.columns import Array, distinct
from tracer.correlate.steps import choice
from tracer.correlate.steps.markers import Markers, Pace
from tracer.correlate.steps.nominees import Nominees
from tracer.correlate.steps.sightings import NO_SIGHTINGS, Candidate, Candidates
from tracer.model.step_rule import StepRule

_SECOND = 10**9
_MAX_SIGHTINGS = 200_000
_TIMES_TO_TAKE_OVER = 4  # for another call of the same hint, while the marker stays away
# After a cue an optimizer is to be expected, though gradients may be accumulated for long.
_PATIENT_CUES, _MIN_CUED_NS, _MAX_CUED_NS = 130, 3 * _SECOND, 30 * _SECOND
_SILENT_STEPS, _MIN_SILENCE_NS = 20, 10 * _SECOND
_RECENT = 15


class Step(NamedTuple):
    """In the monotonic clock's time."""

    tid: int
    start_ns: int
    end_ns: int
    marker: Candidate


class _Boundary(NamedTuple):
    time_ns: int
    cues: int
    stretch: int


class StepFinder:
    """Sightings are kept until a marker is chosen, so that the steps before that are not lost."""

    def __init__(
        self,
        rule: StepRule,
        markers: Markers,
        at_line: Container[int],
        may_loop: Callable[[int], bool],
    ) -> None:
        """`at_line` has the ids of the stacks that pass the rule's line."""
        self.rule = rule
        self.markers = markers
        self.candidates = Candidates()
        self.nominees = Nominees(is_named=rule.kind != "auto")
        self.marker: Candidate | None = None
        self.needs_reading: dict[int, bool] = {}  # by function
        self._at_line = at_line
        self._may_loop = may_loop
        self._new: list[Array] = []
        self._has_new_hint = False
        self._kept = NO_SIGHTINGS
        self._last: dict[int, _Boundary] = {}  # by thread
        self._done_until_ns = 0
        self._periods: deque[int] = deque(maxlen=_RECENT)
        self._durations: deque[int] = deque(maxlen=4 * _RECENT)
        self._watched: tuple[frozenset[int], Candidate | None] = (frozenset(), None)
        self._search_due_ns = 0
        self._latest_ns = 0

    def may_choose(self, candidate: Candidate) -> bool:
        """Whether its sightings are of any use now."""
        if self.rule.kind == "line":
            is_at_line = candidate.stack_id in self._at_line
            return candidate == self.marker if self.marker else is_at_line
        if self.rule.kind != "auto":
            return self.rule.names(candidate.kind, candidate.name)
        return self.marker in (None, candidate) or candidate.priority > 0

    def is_marker(self, candidate: Candidate) -> bool:
        if self.rule.kind in ("range", "op"):
            return self.marker is not None and self.may_choose(candidate)
        return candidate == self.marker

    def ignores_name(self, candidate: Candidate) -> bool:
        """Whether calls of that name are of no use now, from whichever stack."""
        if self.rule.kind in ("range", "op"):
            return not self.may_choose(candidate)
        return bool(self.marker and not candidate.priority and candidate.name != self.marker.name)

    def add(self, sightings: Array) -> None:
        self._new.append(sightings)
        if self.marker is None:
            self._has_new_hint |= bool(self._among(sightings, lambda one: one.priority > 0).any())

    def add_duration(self, duration_ns: int) -> None:
        """Of a step that is a range, and so may overlap the next."""
        self._durations.append(duration_ns)

    def take_steps(self, now: int) -> list[Step]:
        """Choose or change the marker if there is reason to, and give the steps that have ended."""
        if self.marker is None and now < self._search_due_ns and not self._has_new_hint:
            self._instruct(now)
            return []  # sorting all that is kept costs too much to be done in vain
        if self._new:
            joined = np.concatenate([self._kept, *self._new])[-_MAX_SIGHTINGS:]
            self._kept = joined.take(np.argsort(joined["time_ns"], kind="stable"))
            self._new.clear()
            self._has_new_hint = False
        self._kept = self.candidates.make_room(self._kept, now)
        steps = list(self._steps()) if self.marker else []
        if (marker := self._choose(now)) != self.marker:
            self.marker = marker
            self._last.clear()
            self._periods.clear()
            self._kept = self._kept[self._kept["time_ns"] >= self._done_until_ns]
            steps += self._steps() if marker else ()
        self._instruct(now)
        return steps

    def _choose(self, now: int) -> Candidate | None:
        kept, marker = self._kept, self.marker
        if self.rule.kind == "auto":
            return self._choose_freely(now)
        if marker or not len(kept):
            return marker
        if self.rule.kind == "line":
            return choice.rarest(kept, self.candidates)
        return self.candidates[int(kept["candidate"][0])]

    def _choose_freely(self, now: int) -> Candidate | None:
        kept, marker = self._kept, self.marker
        hinted = kept[self._among(kept, lambda candidate: candidate.priority > 0)]
        if marker and marker.priority and not len(hinted):
            return marker
        found = choice.by_hint(hinted, self.candidates)
        if found and (marker is None or found.priority > marker.priority):
            return found
        if marker and marker.priority:
            # A training loop is silent while it evaluates, so only another one replaces it.
            since = hinted[hinted["time_ns"] > self._latest_ns]
            return choice.by_hint(since, self.candidates, _TIMES_TO_TAKE_OVER) or marker
        if marker:
            silence_ns = max(_SILENT_STEPS * median(self._periods or [0]), _MIN_SILENCE_NS)
            return marker if now - self._latest_ns < silence_ns else None
        if len(hinted) or now < self._search_due_ns or self._expects_optimizer():
            return None
        self._search_due_ns = now + _SECOND // 4 + 5000 * len(kept)  # so it takes about 1% of ours
        return choice.periodic(
            kept[self._among(kept, self._is_seen)], self.candidates, self._may_loop
        )

    def _is_seen(self, candidate: Candidate) -> bool:
        """False once its marker is out. Were it chosen, the time since would be one long step."""
        is_in_anyway = self.markers.traces_every_call or candidate.hint is not None
        return is_in_anyway or not self.nominees.has_failed(candidate.function)

    def _expects_optimizer(self) -> bool:
        cued = self._kept[self._kept["cues"] > 0]
        if not len(cued):
            return False
        waited_ns = int(cued["time_ns"][-1] - cued["time_ns"][0])
        has_many = cued["cues"].max() >= _PATIENT_CUES
        return waited_ns < (_MIN_CUED_NS if has_many else _MAX_CUED_NS)

    def _among(self, sightings: Array, wanted: Callable[[Candidate], bool]) -> Array:
        if not len(sightings):
            return np.zeros(0, bool)
        numbers, picks = distinct(sightings["candidate"])
        among: Array = np.array([wanted(self.candidates[number]) for number in numbers])[picks]
        return among

    def _steps(self) -> Iterator[Step]:
        assert self.marker
        is_own = self._among(self._kept, self.is_marker)
        own, others = self._kept[is_own], self._kept[~is_own]
        wants_cue, has_cues = self._wants_cue, bool(own["cues"].any())
        for time_ns, tid, _, cues, stretch in own.tolist():
            thread = 0 if self.rule.kind == "range" else tid
            last = self._last.get(thread)
            if last and wants_cue and cues == last.cues and has_cues:
                continue
            self._last[thread] = _Boundary(time_ns, cues, stretch)
            self._latest_ns = time_ns
            if last and last.stretch == stretch and time_ns > last.time_ns:
                self._periods.append(time_ns - last.time_ns)
                if self.rule.kind != "range":  # those steps are its spans
                    self._done_until_ns = time_ns
                    yield Step(tid, last.time_ns, time_ns, self.marker)
        if len(self._last) > _MAX_SIGHTINGS:
            self._last.clear()
        # A better hint must be seen in two steps, and one as good only since the last boundary.
        priority = self.marker.priority
        is_better = self._among(others, lambda candidate: candidate.priority > priority)
        is_hinted = self._among(others, lambda candidate: candidate.priority > 0)
        self._kept = others[is_better | is_hinted & (others["time_ns"] > self._latest_ns)]

    @property
    def _wants_cue(self) -> bool:
        hint = self.marker and self.marker.hint
        return bool(hint and hint.follows_cue and self.rule.kind == "auto")

    def _instruct(self, now: int) -> None:
        """Tell the kernel and the supervisor what to watch, and how the steps come."""
        if self.marker is None or self.rule.kind == "op":
            self.nominees.revise(now)
        if self.markers.traces_every_call:
            functions: frozenset[int] = frozenset()  # their spans tell as much
        elif self.marker and self.rule.kind != "op":
            functions = frozenset([self.marker.function])
        else:
            functions = self.nominees.functions
        if (functions, self.marker) != self._watched:
            self._watched = functions, self.marker
            reading = {function: self.needs_reading.get(function, True) for function in functions}
            self.markers.watch(reading, is_chosen=self.marker is not None)
        if self.marker and self._periods:
            step_ns = int(median(self._periods))
            # Requests come in bursts, so the mean tells better how many one of them outlasts.
            mean_ns = sum(self._periods) / len(self._periods)
            overlap = math.ceil(2 * median(self._durations or [0]) / mean_ns)
            has_cues = self._wants_cue and any(last.cues for last in self._last.values())
            self.markers.set_pace(Pace(step_ns, self._latest_ns, max(overlap, 1), has_cues))
