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
_MAX_CANDIDATES = 50_000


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

    def forget_all_but(self, sightings: Array) -> None:
        """Stay bounded in a job that keeps making new names or stacks."""
        if len(self._numbers) > _MAX_CANDIDATES:
            kept = np.unique(sightings["candidate"]).tolist()
            self._by_number = {number: self._by_number[number] for number in kept}
            self._numbers = {candidate: number for number, candidate in self._by_number.items()}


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
