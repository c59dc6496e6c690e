"""The kinds of span: how each is named, nested, counted and drawn.

A new kind is one more row of `KINDS`. The page gets the table from `for_page`.
"""

from dataclasses import dataclass
from enum import Flag, auto
from typing import Literal

Stage = Literal["data", "forward", "backward", "optimizer", "communication", "compile", "other"]
# Whether a span's probe was in only during windows, or between them too.
WINDOWED, ALWAYS = "windowed", "always"
# The names of `oom` spans.
KILLED, ALLOCATION_FAILED = "killed for lack of memory", "allocation failed"


class Trait(Flag):
    """What views need to know about a kind."""

    # Naming
    TAGGED = auto()  # a tree puts the kind before the name
    HOST_TIME = auto()  # its duration is the host's time in the call, not the device's
    # Nesting
    TRANSPARENT = auto()  # encloses or interrupts calls, and is left out of trees
    WRAPS_LINES = auto()  # its self time belongs to other Python lines
    RUNS_PYTHON = auto()  # the timeline draws sampled lines inside it
    COMPILER = auto()  # shown inside a compilation, where other calls are beside the point
    # Counting
    LINE_WORK = auto()  # counts as a call of its Python line
    OPERATOR = auto()  # has a series among a target's operator metrics
    INCIDENTAL = auto()  # no part of the job's loop, so it says nothing about steps
    ONCE = auto()  # is not repeated, so its count is never scaled up
    FREQUENT = auto()  # may come very often, so it is paused apart from the rare kinds
    NO_PROGRESS = auto()  # watchdogs and polling loops make these in a job that has hung
    OPTIONAL = auto()  # traced only on request or in some builds
    NOT_IN_SUMMARY = auto()  # would crowd the operators out of a short list
    # Drawing
    ON_STREAM = auto()  # drawn again in the lane of its stream


@dataclass(frozen=True)
class Kind:
    """One row of the table."""

    name: str
    title: str
    traits: Trait
    hue: int | None = None  # None gives each name a hue of its own
    tone: Literal["span", "vivid", "quiet"] = "span"
    stage: Stage | None = None  # of such a span, wherever it is called from
    detail: str | None = None  # the attribute that tells apart spans of one name
    variety: str | None = None  # the attribute by which device totals are kept
    max_names: int = 500  # in the manifest's totals
    max_series: int | None = None  # in the metrics, for kinds that come by the hundred at start


_T = Trait
_WORK = _T.LINE_WORK | _T.OPERATOR
_DEVICE = _T.LINE_WORK | _T.HOST_TIME | _T.TAGGED
_STREAM = _DEVICE | _T.ON_STREAM
_WRAPPER = _T.WRAPS_LINES | _T.RUNS_PYTHON
_PYTHON = _WRAPPER | _T.TRANSPARENT | _T.OPTIONAL | _T.NOT_IN_SUMMARY
_COMPILING = _T.COMPILER | _T.RUNS_PYTHON | _T.INCIDENTAL
_PAUSE = _T.INCIDENTAL | _T.NO_PROGRESS

# fmt: off
KINDS = {kind.name: kind for kind in (
    Kind("op", "operator", _WORK),
    Kind("native", "native call", _WORK | _T.OPTIONAL),
    Kind("packed", "packed function", _WORK | _T.COMPILER),
    Kind("range", "range", _WRAPPER | _T.TAGGED | _T.FREQUENT, 48, "quiet"),
    Kind("backward", "backward node", _WORK, 276, stage="backward"),
    Kind("launch", "kernel launch", _STREAM, 322, "vivid", detail="short_name", variety="graph",
         max_series=40),
    Kind("kernel", "host kernel", _WORK | _T.TAGGED, 300),
    Kind("memcpy", "copy", _STREAM, 58, detail="direction", variety="direction"),
    Kind("alloc", "allocation", _DEVICE | _T.NO_PROGRESS, 76, "quiet", variety="frees"),
    Kind("sync", "sync", _STREAM | _T.NO_PROGRESS, 12, "vivid", variety="waits_for"),
    Kind("collective", "collective", _STREAM | _T.FREQUENT, 28, "vivid", "communication",
         variety="operation"),
    Kind("compile", "compilation", _COMPILING | _T.ONCE, 24, "quiet", "compile"),
    Kind("pass", "compiler pass", _COMPILING | _T.LINE_WORK | _T.TAGGED | _T.FREQUENT, 24, "quiet",
         "compile", max_series=20),
    Kind("phase", "phase of a framework", _PYTHON | _PAUSE, 36, "quiet", max_series=10),
    Kind("python", "Python call", _PYTHON | _T.NO_PROGRESS, 212, max_series=40),
    Kind("import", "import", _PYTHON | _T.INCIDENTAL | _T.ONCE | _T.FREQUENT, 200, "quiet",
         max_names=50, max_series=10),
    Kind("gc", "garbage collection", _PAUSE | _T.TRANSPARENT | _T.FREQUENT, 340, "quiet"),
    Kind("error", "native error", _PAUSE | _T.NOT_IN_SUMMARY, detail="message"),
    Kind("oom", "out of memory", _PAUSE | _T.NOT_IN_SUMMARY | _T.ONCE | _T.TAGGED, 0, "vivid"),
    Kind("gap", "not traced", _T.WRAPS_LINES | _T.INCIDENTAL),
)}
# fmt: on
_UNKNOWN = Kind("", "span", Trait(0))


def of(name: str) -> Kind:
    """The row of a kind. One that only a later release knows has no traits."""
    return KINDS.get(name, _UNKNOWN)


def has(name: str, trait: Trait) -> bool:
    return trait in of(name).traits


def having(trait: Trait) -> tuple[str, ...]:
    """The names of the kinds with this trait. In an f-string they are a list for SQL's `IN`."""
    return tuple(kind.name for kind in KINDS.values() if trait in kind.traits)


def for_page() -> list[dict[str, object]]:
    """The table as JSON, with the names of the traits in lower case."""
    return [
        {"name": kind.name, "title": kind.title, "hue": kind.hue, "tone": kind.tone}
        | {"traits": [str(trait.name).lower() for trait in Trait if trait in kind.traits]}
        for kind in KINDS.values()
    ]


HOST_TIME_KINDS = having(Trait.HOST_TIME)
LINE_CALL_KINDS = having(Trait.LINE_WORK)
TRANSPARENT_KINDS = having(Trait.TRANSPARENT)
