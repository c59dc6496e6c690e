"""The words in which a module of `probes/` says what to watch.

Such a module has one function, `probes(context: Context) -> Iterable[Probe]`. It is called once
for each file that a target maps, so it should look at `context.name` before any symbol.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeVar

from tracer.arch import machine
from tracer.arch.cpython_layout import Layout
from tracer.arch.types import Operand
from tracer.model import text
from tracer.model.notes import Note
from tracer.model.options import ProbeOptions

if TYPE_CHECKING:  # numpy would delay the start of the supervisor
    from tracer.binary.elf.file import ElfFile, Marker
    from tracer.binary.elf.symbols import Symbol


State = TypeVar("State")


class Step(NamedTuple):
    """One instruction of a reader; `enum op` in records.h says what each does."""

    op: (
        Literal["register", "callee", "load", "add", "if", "keep", "kept", "offset", "key"]
        | Literal["bytes", "until", "vector", "string", "integer"]
    )
    operand: int = 0


Reader = tuple[Step, ...]
MAX_STEPS = 56  # as in records.h


@dataclass(frozen=True)
class Value:
    """A word that can be had at a probe site. Readers made from values are joined with `+`."""

    steps: Reader

    def load(self, offset: int = 0) -> Value:
        return Value((*self.steps, Step("load", offset)))

    def plus(self, offset: int) -> Value:
        return Value((*self.steps, Step("add", offset)))

    def if_set(self, offset: int) -> Value:
        """Null, unless the byte at this offset is set, as it is in a std::optional with a value."""
        return Value((*self.steps, Step("if", offset)))

    def keep(self, times: int = 1) -> Reader:
        """For the rest of this reader and, at a call's entry, for those that run inside it."""
        return (*self.steps, Step("keep", times))

    def plus_kept(self) -> Value:
        return Value((*self.steps, Step("offset")))

    def as_bytes_until_kept(self) -> Reader:
        return (*self.steps, Step("until"))

    def as_bytes(self, size: int) -> Reader:
        return (*self.steps, Step("bytes", size))

    def as_small_vector(self, inline_words: int) -> Reader:
        """A count, then that many words or, if there are more than fit, a pointer to them."""
        return (*self.steps, Step("vector", inline_words))

    def as_string(self) -> Reader:
        return (*self.steps, Step("string"))

    def as_integer(self, size: int = 8) -> Reader:
        return (*self.steps, Step("integer", size))

    def as_key(self) -> Reader:
        return (*self.steps, Step("key"))


def _register(name: str) -> Value:
    return Value((Step("register", machine.REGISTER_OFFSETS[name]),))


def _operand(operand: Operand) -> Value:
    register = _register(operand.register)
    return register if operand.offset is None else register.load(operand.offset)


SAME = Value(())  # the value that the reader has just used
KEPT = Value((Step("kept"),))
RESULT = _register(machine.RESULT_REGISTER)  # at an `Exits` site
CALLEE = Value((Step("callee"),))  # at an `IndirectCalls` site


def on_stack(offset: int) -> Value:
    """The address of an argument that is passed in memory, at a function's entry."""
    return _register(machine.STACK_POINTER).plus(machine.STACK_ARGUMENTS_AT + offset)


def return_address() -> Value:
    """At a function's entry."""
    return _operand(machine.RETURN_ADDRESS)


def argument(index: int) -> Value:
    """At a function's entry. A result that is returned in memory takes index 0."""
    return _register(machine.ARGUMENT_REGISTERS[index])


def marker_argument(marker: Marker, index: int) -> Value | None:
    """None if the compiler put it anywhere but in a register or at an offset from one."""
    operands = marker.arguments.split()
    operand = machine.marker_operand(operands[index]) if index < len(operands) else None
    return _operand(operand) if operand else None


class Field(NamedTuple):
    """What a reader got."""

    data: bytes
    cut: bool

    def text(self) -> str:
        return text.decode(self.data) + ("…" if self.cut else "")

    def integer(self) -> int:
        return int.from_bytes(self.data, "little", signed=True)


@dataclass(frozen=True)
class Label:
    """The kind, name and attributes of a span."""

    kind: str
    name: str
    attrs: Mapping[str, object] = field(default_factory=dict)
    # The file, line and function of the Python frames that caused the span, innermost first, if
    # the framework itself has them. They become its link stack.
    origin: Sequence[tuple[str, int, str]] = ()
    origin_modules: Sequence[tuple[str | None, str | None]] = ()  # path and class, outermost first

    def with_attrs(self, **attrs: object) -> Label:
        return replace(self, attrs={**self.attrs, **attrs})


class NativeFrame(NamedTuple):
    """The function at an address, as far as it is known."""

    function: str | None
    symbol: str | None  # as the file spells it
    library: str | None
    file: str | None = None  # these two need debug information
    line: int | None = None

    def as_attrs(self) -> dict[str, object]:
        return {name: value for name, value in self._asdict().items() if value is not None}


class Mapped(Protocol):
    """A file that a process has mapped."""

    bias: int  # an address in the file + bias = the address in the process

    @property
    def name(self) -> str: ...

    @property
    def elf(self) -> ElfFile: ...


class Code(Protocol):
    """The process that a reading is from, up to 0.3 s later. By then it may have gone."""

    def frame_at(self, address: int) -> NativeFrame: ...

    def file_named(self, prefix: str) -> ElfFile | None: ...

    def libraries_mapped(self) -> Sequence[Mapped]: ...

    def read(self, address: int, size: int) -> bytes | None: ...

    def memo(self, make: Callable[[], State]) -> State:
        """The process's one result of `make`, such as a class that holds names learnt so far.

        It is made anew once a silent call may have gone unseen, as when the budget paused them.
        """

    def learn_rank(self, rank: int, world_size: int) -> None: ...


@dataclass(frozen=True)
class Reading:
    """What a probe read at one hit, for its `describe`."""

    label: Label  # the probe's own, or for an annotation, that of the span so far
    fields: Sequence[Field | None]  # None where memory could not be read
    backtrace: Sequence[NativeFrame]  # innermost first, if the probe asked for one
    code: Code


# Called once for each distinct reading. Returning None keeps the label.
Describe = Callable[[Reading], Label | None]


class IndirectCalls(NamedTuple):
    """Each call through a register in this function, just before it is made."""

    function: Symbol


@dataclass(frozen=True)
class Exits:
    """Each return of a function.

    `RESULT` is set there, and so is `KEPT` for an annotation `within` its call.

    Such a call ends on a single-stepped instruction, which costs four times the usual.
    """

    function: Symbol


@dataclass(frozen=True)
class CallsTo:
    """Each call of an imported function from this file, from the call instruction to the next.

    It is for a function that ends in a jump through a pointer. Only registers can be read.
    """

    name: str
    callers: Sequence[Symbol] = ()  # if any are given, only the calls in these functions
    by_jump: bool = False  # the tail calls instead, whose ends are not seen


class Place(NamedTuple):
    """Where to probe, and what to read there."""

    at: Symbol | Marker | IndirectCalls | Exits | CallsTo
    reader: Reader = ()
    within: Call | None = None  # for an annotation: it applies only to that call


class StepHint(NamedTuple):
    """Says that a probe's spans whose names begin with `prefix` come once in a step."""

    # The highest that is seen marks the step. At 0 such spans must also come regularly.
    priority: int
    prefix: str = ""
    follows_cue: bool = False  # of several after one `step_cue` hook, only the first counts


@dataclass(eq=False, slots=True)  # never changed, but freezing would slow the making of thousands
class Call:
    """A span for each run of a function, of which there may be several copies."""

    label: Label
    copies: Sequence[Place]
    describe: Describe | None = None
    rare: bool = False  # stays in between windows, for as long as it is cheap
    # The reader runs only when the call is not made by another such call.
    reads_outermost: bool = False
    # To the `Origin` that had the same key. Spans inside inherit that origin's Python stack.
    linked: bool = False
    is_origin: bool = False  # itself, under its own key, for linked calls that are as rare as it is
    # A call has no span or reading if it is `part_of` what the call that makes it `covers`.
    covers: str | None = None
    part_of: str | None = None
    returns_status: bool = False  # an int; the span is `raised` unless that is 0
    silent: bool = False  # it has no span, and is there for what `describe` learns
    silent_key: int = 0  # a call has no span if its reader's one key is this
    revises: bool = False  # from its entry on, each reading of the process is described anew
    # The span is named by what this finds in the text of the calling Python line.
    name_in_source: re.Pattern[str] | None = None
    # Its name at run time, or else its `registered_as`, is that of a function in this C++
    # namespace, with dots between the parts. `reach` finds it so where symbols are stripped.
    namespace: str | None = None
    # If its own file calls it, that is from inside another traced call, as a rule.
    nests: bool = False
    step_hint: StepHint | None = None
    stops: bool = False  # the process, for `tracer break`
    # What a call was given, while the process stands at its entry.
    inspect: Callable[[Stopped], Sequence[Argument]] | None = None


class Stopped(Protocol):
    """A process that stands at a call's entry."""

    def value(self, value: Value) -> int: ...

    def read(self, address: int, size: int) -> bytes | None: ...


class Argument(NamedTuple):
    """A tensor that a stopped call was given."""

    name: str
    shape: Sequence[int]
    dtype: str
    device: str
    first_values: Sequence[object] | None  # None if they are not in readable memory


@dataclass(frozen=True, eq=False)
class Interval:
    """A span from one place to another. Their readers' keys must agree.

    Unless it is `detached`, it ends on its own thread, and with the call around it at the latest.
    """

    label: Label
    begins: Sequence[Place]
    ends: Sequence[Place]
    describe: Describe | None = None
    rare: bool = False
    # It lasts until its own end, on any thread. Without keys, they pair like a thread's brackets.
    detached: bool = False
    namespace: str | None = None  # as for a call
    step_hint: StepHint | None = None
    stops: bool = False  # at its beginning


@dataclass(frozen=True, eq=False)
class Hook:
    """A function whose entry tells the engine something."""

    meaning: Literal["catch", "free_code", "load", "step_cue"]
    function: Symbol


@dataclass(frozen=True, eq=False)
class Moment:
    """A span of no length, with a backtrace. It stays in between windows while it is cheap."""

    label: Label
    places: Sequence[Place]
    describe: Describe
    silent: bool = False
    stops: bool = False


@dataclass(frozen=True, eq=False)
class Annotation:
    """Adds to the label of the innermost open call."""

    places: Sequence[Place]
    describe: Describe
    backtrace: bool = False  # up to that call
    # A span takes the first few backtraces of a rank, and none of a lower rank after those.
    rank: int = 0


@dataclass(frozen=True, eq=False)
class Origin:
    """Remembers the current span and Python stack under the key that is read here.

    On a thread without Python frames, that is the stack which the current span is linked to.
    """

    places: Sequence[Place]


@dataclass(frozen=True, eq=False)
class CallCounter:
    """Counts the calls of a function by Python stack, in the kernel. It makes no spans."""

    function: Symbol
    library: str


@dataclass(frozen=True, eq=False)
class Allocator:
    """Functions that are told of each allocation and free. They go in and out with the calls.

    A reader gives up to five integers: the address; the size, left out or negative for a free; the
    allocator's allocated and reserved bytes; and the device, in 16 bits. Put the places of frees
    first, so that no allocation is seen whose free would be missed.
    """

    places: Sequence[Place]
    device: Callable[[int], str | None]  # the name for that integer; None to ignore the event


class Method(NamedTuple):
    """A Python method through which the objects of a `Scope` are called.

    No inner function may use its `self`, for that would move it into a cell.
    """

    file: str  # the last 16 characters of its path are compared
    name: str  # of at least 8 characters
    children: str  # the attribute of `self` that holds a dict of such objects
    stands_for: str | None = None  # of a proxy: the attribute whose class is the one to show


@dataclass(frozen=True, eq=False)
class Scope:
    """Python objects that form a tree and are called through these methods, as layers are."""

    methods: Sequence[Method]
    # The place, among an object's attributes, of a dict that seldom changes. It tells the object
    # from a later one at the same address.
    witness: int | None = None
    # Functions, by the ends of their file and name, that stop the calls inside them with an
    # exception once they have what they need. Such a call has not failed.
    early_stops: Sequence[tuple[str, str]] = ()


Probe = Call | Interval | Hook | Moment | Annotation | Origin | CallCounter | Allocator | Scope


Choose = Callable[["Context", Sequence[Probe]], Iterable[Probe]]


@dataclass(frozen=True, kw_only=True)
class Options(ProbeOptions):
    """All that a file's plan depends on, beside the file."""

    hold_at_load: bool = False
    allocations: bool = False  # whether an `Allocator` is wanted
    # Given a file and what would be probed in it, says what is to be probed instead.
    choose: Choose | None = None


@dataclass(frozen=True)
class Context:
    """The file that a spec is asked about."""

    name: str  # of the file, without its folder
    elf: ElfFile
    options: Options
    note: Callable[[Note], None]  # tell the user what is missing
    python_version: tuple[int, int] | None = None  # set if this file holds the interpreter
    code_dealloc: int | None = None
    python_layout: Layout | None = None  # of the process's interpreter, in whichever file that is
