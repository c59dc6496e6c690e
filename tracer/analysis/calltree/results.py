"""What `report -v` and `explain` hold; `--json` prints exactly this."""

from dataclasses import dataclass

from tracer.analysis.calltree.nodes import Node
from tracer.analysis.common.results import Summary


@dataclass
class TreeReport:
    """`report -v`."""

    summary: Summary
    tree: list[Node]
    branches_left_out: int
    spans_left_out: int
    verbosity: int


@dataclass
class Breakpoint:
    """A gdb command that stops in what a line runs."""

    command: str
    symbol: str
    what: str


@dataclass
class NearbyLine:
    """A line near the one asked about that did make calls."""

    place: str
    source: str | None
    calls: int


@dataclass
class Explanation:
    """What `explain` says of one line."""

    summary: Summary
    place: str
    source: str | None
    detail: str  # `ops` or `all`, as recorded
    tree: Node
    backward: Node | None
    spans_left_out: int
    operator: str | None  # the one that does most of the work
    breakpoints: list[Breakpoint]
    nearest: list[NearbyLine]  # only for a line that ran nothing
