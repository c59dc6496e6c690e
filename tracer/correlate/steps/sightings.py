"""The calls that might mark a step, and when each was seen."""

from typing import NamedTuple

import numpy as np

from tracer.correlate.columns import Array
from tracer.spec import StepHint

SIGHTING = np.dtype(
    [
        ("time_ns", "i8"),
        ("tid", "i8"),
        ("candidate", "i8"),  # a number from `Candidates`
        ("cues", "i8"),  # how many had come before it
        ("stretch", "i8"),  # nothing was missed between two sightings that have the same
    ]
)
NO_SIGHTINGS = np.empty(0, SIGHTING)
_MAX_CANDIDATES = 5000  # any one call of a step can mark it
_STALE_NS = 10 * 10**9


class Candidate(NamedTuple):
    """A call of one name from one Python stack."""

    function: int
    kind: str
    name: str
    stack_id: int
    hint: StepHint | None  # if its framework says that such calls mark steps

    @property
    def priority(self) -> int:
        return self.hint.priority if self.hint else 0


class Candidates:
    """Numbers the candidates of one process."""

    def __init__(self) -> None:
        self._numbers: dict[Candidate, int] = {}
        self._by_number: dict[int, Candidate] = {}
        self._next = 0

    def __getitem__(self, number: int) -> Candidate:
        return self._by_number[number]

    def number(self, candidate: Candidate) -> int:
        if (number := self._numbers.get(candidate)) is None:
            number = self._numbers[candidate] = self._next
            self._by_number[number] = candidate
            self._next += 1
        return number

    def admit(self, candidate: Candidate) -> bool:
        """Number it if there is room. One that is admitted stays so for as long as it comes."""
        has_room = len(self._numbers) < _MAX_CANDIDATES or candidate in self._numbers
        if has_room:
            self.number(candidate)
        return has_room

    def make_room(self, sightings: Array, now: int) -> Array:
        """Once full, forget the candidates that have stopped coming, and their sightings."""
        if len(self._numbers) < _MAX_CANDIDATES:
            return sightings
        kept = np.unique(sightings["candidate"][sightings["time_ns"] > now - _STALE_NS])
        self._by_number = {number: self._by_number[number] for number in kept.tolist()}
        self._numbers = {candidate: number for number, candidate in self._by_number.items()}
        current: Array = sightings[np.isin(sightings["candidate"], kept)]
        return current


def once_per_cue(sightings: Array) -> Array:
    """Of the sightings that follow one cue, such as those of several optimizers, the first."""
    cues = sightings["cues"]
    if not cues.any():
        return sightings
    firsts: Array = sightings[np.concatenate(([True], cues[1:] != cues[:-1]))]
    return firsts


def intervals_of(sightings: Array) -> Array:
    """The times between sightings in order, where nothing was missed."""
    intervals: Array = np.diff(sightings["time_ns"])[np.diff(sightings["stretch"]) == 0]
    return intervals
