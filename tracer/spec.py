"""The words in which a module of `probes/` says what to watch.

Such a module has one function, `probes(context: Context) -> Iterable[Probe]`. It is called once
for each file that a target maps, so it should look at `context.name` before any symbol.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from tracer import machine, text

if TYPE_CHECKING:  # numpy would delay the start of the warden
    from tracer.binary.elf import ElfFile, Marker
    from tracer.binary.symbols import Symbol


class Step(NamedTuple):
    """One instruction of a reader; `enum op` in records.h says what each does."""

    op: Literal["register", "load", "key", "string", "integer"]
    operand: int = 0


Reader = tuple[Step, ...]


@dataclass(frozen=True)
class Value:
    """A word that can be had at a probe site. Readers made from values are joined with `+`."""

    steps: Reader

    def load(self, offset: int = 0) -> Value:
        return Value((*self.steps, Step("load", offset)))

    def as_string(self) -> Reader:
        return (*self.steps, Step("string"))

    def as_integer(self, size: int = 8) -> Reader:
        return (*self.steps, Step("integer", size))

    def as_key(self) -> Reader:
        return (*self.steps, Step("key"))


def _register(name: str) -> Value:
    return Value((Step("register", machine.REGISTER_OFFSETS[name]),))


def argument(index: int) -> Value:
    """At a function's entry. A result that is returned in memory takes index 0."""
    return _register(machine.ARGUMENT_REGISTERS[index])


def marker_argument(marker: Marker, index: int) -> Value | None:
    """None if the compiler put it anywhere but in a register or at an offset from one."""
    operands = marker.arguments.split()
    operand = operands[index] if index < len(operands) else ""
    match = re.fullmatch(r"-?\d@(?:%(\w+)|(-?\d{1,9})?\(%(\w+)\))", operand)
    if not match or not (register := machine.whole_register(match[1] or match[3])):
        return None
    return _register(register) if match[1] else _register(register).load(int(match[2] or 0))


class Field(NamedTuple):
    """What a reader got."""

    data: bytes
    cut: bool

    def text(self) -> str:
        return text.decode(self.data) + "…" * self.cut

    def integer(self) -> int:
        return int.from_bytes(self.data, "little", signed=True)


@dataclass(frozen=True)
class Label:
    kind: str
    name: str
    attrs: Mapping[str, object] = field(default_factory=dict)


# Called once for each distinct set of fields, and only if all were readable. Returning None keeps
# the probe's own label.
Describe = Callable[[Sequence[Field]], Label | None]


class Place(NamedTuple):
    at: Symbol | Marker
    reader: Reader = ()


@dataclass(frozen=True, eq=False)
class Call:
    """A span for each run of a function, of which there may be several copies."""

    label: Label
    copies: Sequence[Place]
    describe: Describe | None = None
    rare: bool = False  # stays in between windows, for as long as it is cheap


@dataclass(frozen=True, eq=False)
class Interval:
    """A span from one place to another on the same thread. Their readers' keys must agree."""

    label: Label
    begins: Sequence[Place]
    ends: Sequence[Place]
    describe: Describe | None = None
    rare: bool = False
    # The key read at the beginning is the address where that function will store the true key.
    returns_handle: bool = False
    # Both places are reached through this call, which is no work of its own and is left out.
    carrier: Call | None = None


@dataclass(frozen=True, eq=False)
class Hook:
    """A function whose entry tells the engine something."""

    meaning: Literal["catch", "free_code", "load"]
    function: Symbol


Probe = Call | Interval | Hook


class UserProbe(NamedTuple):
    library: str
    glob: str


@dataclass(frozen=True)
class Options:
    detail: Literal["ops", "all"] = "ops"
    user_probes: tuple[UserProbe, ...] = ()
    python_calls: bool = False
    hold_at_load: bool = False


@dataclass(frozen=True)
class Context:
    name: str  # of the file, without its folder
    elf: ElfFile
    options: Options
    note: Callable[[str], None]  # tell the user what is missing
    python_version: tuple[int, int] | None = None  # set if this file holds the interpreter
    code_dealloc: int | None = None
