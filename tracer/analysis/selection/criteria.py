"""A selection as tests on the columns of a row. Importing it loads no engine."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tracer.analysis.timeline.types import LABEL_LENGTH
from tracer.model import kinds
from tracer.model.selection import Part

# A module is also on the stack while it is compiled, or recomputed for the backward pass.
NOT_FORWARD = ("backward", "compile")
NOT_FORWARD_KINDS = tuple(kind.name for kind in kinds.KINDS.values() if kind.stage in NOT_FORWARD)

Keys = frozenset[tuple[int, int]]  # a recording's position, and an id in it


@dataclass(frozen=True)
class StackTest:
    """Passes the spans that some stacks ran, or that they caused."""

    stacks: Keys
    part: Part
    # For a module, whose own work is its forward pass: the stacks that are in another stage, and
    # the threads that run backward nodes without Python frames.
    not_forward: Keys | None = None
    backward_threads: Keys = frozenset()

    @cached_property
    def own_stacks(self) -> Keys:
        return frozenset() if self.part == "caused" else self.stacks - (self.not_forward or set())

    @property
    def causing_stacks(self) -> Keys:
        return frozenset() if self.part == "own" else self.stacks


@dataclass(frozen=True)
class NameTest:
    """Passes spans by their kind, name and attributes."""

    kind: str | None = None
    name: str | None = None
    text: str = ""  # in lower case, like `whole_text`: a part of the name or of the short name
    whole_text: str | None = None
    captured: bool | None = None
    library: str | None = None

    def admits(self, kind: str, name: str, short_name: str = "") -> bool:
        names = name.lower(), short_name.lower()
        return (
            self.kind in (None, kind)
            and (self.name is None or _is_named(name, self.name))
            and any(self.text in each for each in names)
            and (self.whole_text is None or any(_is_named(n, self.whole_text) for n in names))
        )

    def admits_with(self, kind: str, name: str, attrs: dict[str, Any]) -> bool:
        short_name = attrs.get("short_name") if kind == "launch" else None
        return (
            self.admits(kind, name, short_name if isinstance(short_name, str) else "")
            and self.captured in (None, attrs.get("graph") == "captured")
            and self.library in (None, attrs.get("library"))
        )


def may_be_cut(name: str) -> bool:
    """Whether a name may come from a label, and so stand for all that begin with it."""
    return len(name) == LABEL_LENGTH


def _is_named(name: str, wanted: str) -> bool:
    return name.startswith(wanted) if may_be_cut(wanted) else name == wanted


@dataclass(frozen=True)
class Criteria:
    """What a selection asks of a span, beside its time and process."""

    names: NameTest | None = None
    stacks: tuple[StackTest, ...] = ()


ANY_SPAN = Criteria()
