"""Which part of some recordings a table, graph, search or export is about."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, NamedTuple, get_args

from tracer.model.text import valid

# Which Python frames enclose a span. `own` is the user's lines and the modules.
Frames = Literal["none", "own", "all"]
# What a line or module ran itself, what it caused elsewhere (such as backward nodes), or both.
Part = Literal["own", "caused", "both"]

_MAX_TEXT = 4096


class Line(NamedTuple):
    """A file, or the end of its path, and a line of it. The number is None where it is unknown."""

    file: str
    number: int | None

    @classmethod
    def find(cls, text: str) -> "Line | None":
        match = re.fullmatch(r"(.*[^:]):([0-9]{1,9}|\?)", text, re.DOTALL)
        return match and cls(match[1], None if match[2] == "?" else int(match[2]))


class Process(NamedTuple):
    """A pid, in the recording at this position or in any."""

    recording: int | None
    pid: int


@dataclass(frozen=True)
class Selection:
    """Conditions that all hold. docs/reference/selections.md has the meaning of each."""

    range: tuple[int, int] | None = None  # of Unix time
    steps: tuple[int, int] | None = None  # the first and the last index
    rank: int | None = None
    process: Process | None = None
    kind: str | None = None
    name: str | None = None
    captured: bool | None = None  # whether a launch went into a graph
    library: str | None = None  # of a kernel without a name
    line: Line | None = None  # anywhere on the stack
    site: Line | None = None  # the innermost line of the user's own
    module: str | None = None  # its path; empty for the outermost
    module_class: str | None = None
    model: str | None = None  # the class of the outermost module
    path: str | None = None  # the id of a box of the flame graph
    leaf: bool = False  # no other line or module lies below `path`
    stack_frames: Frames = "own"  # of which `path` is made, and in which `match` looks
    part: Part = "own"
    match: str = ""  # as typed into a search box

    @classmethod
    def parse(cls, given: Iterable[tuple[str, str]]) -> "Selection":
        """Read fields from their names and texts. Raises `ValueError`."""
        selection = cls()
        for name, text in given:
            if name not in FIELDS:
                raise ValueError(f"{name!r} is not one of {', '.join(FIELDS)}.")
            if len(text) > _MAX_TEXT:
                raise ValueError(f"{name} is longer than {_MAX_TEXT:,} characters.")
            read, example = _READERS.get(name, (str, ""))
            if (value := read(valid(text))) is None:
                raise ValueError(f"{name} is {text!r}, and should be like {example}.")
            selection = replace(selection, **{name: value})
        return selection


def _numbers(pattern: str, make: Callable[..., Any]) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        match = re.fullmatch(pattern, text.strip())
        return match and make(*(number and int(number) for number in match.groups()))

    return read


def _ordered(first: int, last: int | None) -> tuple[int, int] | None:
    last = first if last is None else last
    return (first, last) if first <= last < 2**62 else None


def _one_of(choices: tuple[str, ...]) -> tuple[Callable[[str], Any], str]:
    return lambda text: text if text in choices else None, " or ".join(choices)


_FLAG = (lambda text: {"true": True, "false": False}.get(text.lower()), "true or false")
_READERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "range": (_numbers(r"([0-9]{1,19})-([0-9]{1,19})", _ordered), "START-END, in Unix ns"),
    "steps": (_numbers(r"([0-9]{1,15})(?:-([0-9]{1,15}))?", _ordered), "12 or 10-20"),
    "rank": (_numbers(r"([0-9]{1,9})", int), "0"),
    "process": (_numbers(r"(?:([0-9]{1,4})/)?([0-9]{1,9})", Process), "PID or RECORDING/PID"),
    "line": (Line.find, "train.py:31"),
    "site": (Line.find, "train.py:31"),
    "captured": _FLAG,
    "leaf": _FLAG,
    "stack_frames": _one_of(get_args(Frames)),
    "part": _one_of(get_args(Part)),
}
FIELDS = tuple(field.name for field in fields(Selection))
ALL = Selection()
