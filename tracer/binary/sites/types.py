"""Where a breakpoint may go, and what a hit there means."""

from enum import IntEnum
from typing import NamedTuple


class SiteKind(IntEnum):
    """What a hit at a site says about the call."""

    ENTRY = 0
    """The stack pointer and the arguments are as at the call."""
    CUT = 1
    """Only the epilogue follows. Belongs to one function."""
    RETURN = 2
    """Ends the calls that were entered with this stack pointer. May serve many functions."""
    TAIL = 3
    """As RETURN, but the work goes on in code that could not be followed."""


class Site(NamedTuple):
    """An instruction that can be probed."""

    address: int
    code: bytes
    emulated: bool
    """The kernel emulates the instruction, at a quarter of the cost of single-stepping it."""
    kind: SiteKind
    condition: int | None = None
    """The processor's condition code under which a hit counts; None if every hit does."""


class FunctionSites(NamedTuple):
    """The sites at which one function's calls begin and end."""

    entry: Site
    exits: tuple[Site, ...]
    """Empty for a function that never returns."""
