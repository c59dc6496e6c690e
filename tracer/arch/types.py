"""The values that pass between a processor's support and the rest of the tracer."""

from enum import Enum, auto
from typing import NamedTuple


class Uncertain(Exception):
    """The code is not understood well enough to put breakpoints in it."""


class Flow(Enum):
    """Where an instruction lets the processor go on."""

    NEXT = auto()
    CALL = auto()
    JUMP = auto()
    BRANCH = auto()
    INDIRECT_JUMP = auto()
    RETURN = auto()
    TRAP = auto()


class FrameShape(NamedTuple):
    """A function's frame at one instruction.

    Registers go by DWARF number. The caller's value is lost for one that is not named.
    """

    size: int  # from the stack pointer to the frame's end, where it was before the call
    saved: dict[int, int]  # how far below that end the caller's value is, its program counter's too
    untouched: frozenset[int]


class Operand(NamedTuple):
    """A word in a register or, with an offset, in memory at that offset from the register."""

    register: str
    offset: int | None = None


class Parameter(NamedTuple):
    """A C++ parameter's type, by how many words of each class a value of it has."""

    integers: int  # pointers too
    floats: int = 0


class ArgumentPlace(NamedTuple):
    """Where an argument begins: in the argument register of this index, or else on the stack."""

    register: int | None
    offset: int  # from the first argument on the stack


class ThreadLocal(NamedTuple):
    """Where code finds a thread-local variable."""

    # Negative from the thread pointer, or else from the start of the file's own such variables.
    offset: int
    addend_at: int | None = None  # the address in the file of a word to add to that
