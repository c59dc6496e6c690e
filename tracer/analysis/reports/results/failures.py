"""The native errors that every report lists."""

from dataclasses import dataclass, field

from tracer.analysis.common.attributes import NativeFunction


@dataclass
class ErrorRow:
    """The native errors with one message, C++ place and Python line."""

    name: str
    message: str | None
    count: int
    native_place: str | None
    native_function: str | None
    native_frames: tuple[NativeFunction, ...]  # innermost first
    place: str | None
    source: str | None


@dataclass
class Errors:
    """How many native errors there were, and the commonest."""

    count: int = 0
    rows: list[ErrorRow] = field(default_factory=list)
