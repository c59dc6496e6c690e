"""What the step finder needs of a live process."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol


class Pace(NamedTuple):
    """How a process's steps come, from which the supervisor times its windows."""

    step_ns: int  # from one boundary to the next, typically
    last_boundary_ns: int
    overlap: int  # how many boundaries may pass before a step has ended
    wants_cue: bool


class Markers(Protocol):
    """The step markers of one process, and the kernel's verdicts on what they read."""

    @property
    def rank(self) -> int | None: ...

    @property
    def traces_every_call(self) -> bool: ...

    @property
    def cues(self) -> int:
        """How many there have been so far, as `lost_spans` is."""

    @property
    def lost_spans(self) -> int: ...

    def was_traced(self, start_ns: int, end_ns: int) -> bool:
        """Whether every call of that time was recorded."""

    def was_slowed(self, start_ns: int, end_ns: int) -> bool:
        """Whether the probes on calls were in, or were being changed, for any of that time."""

    def watch(self, functions: Mapping[int, bool], is_chosen: bool) -> None:
        """Mark these functions, beside those with a hint, and forget all verdicts.

        The value says whether a function's arguments are needed to name its calls.
        """

    def ignore(self, label: int) -> None:
        """Report no more marks with this label."""

    def set_boundary(self, label: int, stack: int) -> None:
        """Let windows open and close at marks with these keys."""

    def set_pace(self, pace: Pace) -> None: ...
