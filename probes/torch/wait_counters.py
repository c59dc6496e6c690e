"""The phases that torch's Python code times with wait counters.

They are all that native code sees of a backward graph that is compiled on first use.
"""

from collections.abc import Iterator
from dataclasses import replace

from tracer.binary.sites.call_sites import calls_to
from tracer.model import notes
from tracer.spec import (
    KEPT,
    SAME,
    Annotation,
    Call,
    CallsTo,
    Context,
    Exits,
    Interval,
    Label,
    Place,
    Probe,
    Reading,
    argument,
)

_HANDLE = "_ZN3c107monitor17WaitCounterHandle"
_START, _STOP = f"{_HANDLE}5startEv", f"{_HANDLE}4stopERKNS_11SmallVectorIlLj6EEE"
_PREFIX = "pytorch.wait_counter."
_COMPILES = {
    "entire_backward_compile": "torch.compile backward",
    "compile_runtime_overheads": "torch.compile at run time",  # such as tuning a kernel
}
_MAX_COUNTERS = 1024
_MISSING = "compiling a backward graph counts as backward time"


class _Names(dict[int, str]):
    """By address. A counter is never freed, and its handles hold nothing but that address."""


def probes(context: Context) -> Iterator[Probe]:
    if context.name.startswith("libc10."):
        yield from _handles(context)
    elif context.name.startswith("libtorch_python"):
        if not calls_to(context.elf, _STOP):  # as in 2.5, whose compiler does not count yet
            context.note(notes.LibraryLacks(context.name, "known wait counters", _MISSING))
            # A frame without any phase is one that Dynamo skipped. It takes this for all others.
            functions = context.elf.symbols.functions(
                rb"^_ZN5torch6dynamo\w+GlobalStateGuard_initE"
            )
            label = Label("phase", "snapshot of global state")
            yield from (Call(label, [Place(function)], rare=True) for function in functions)
            return
        # Only the calls from Python's bindings: native code counts far more often.
        # `start` returns its guard in memory, so the handle comes second.
        begins = [Place(CallsTo(_START), argument(1).load().as_key() + SAME.as_integer())]
        ends = [Place(CallsTo(_STOP), argument(0).load().as_key())]
        yield Interval(Label("phase", "(unnamed phase)"), begins, ends, _describe, rare=True)


def _handles(context: Context) -> Iterator[Probe]:
    """Python makes a new handle, from a std::string_view, each time that it counts."""
    constructors = context.elf.symbols.functions(
        rb"^%bC[12]ESt17basic_string_view\w+$" % _HANDLE.encode()
    )
    if not constructors:
        context.note(notes.LibraryLacks(context.name, "symbol for wait counters", _MISSING))
    for function in constructors[:1]:
        reader = argument(0).keep() + argument(1).as_integer() + argument(2).as_string()
        label = Label("phase", "(unnamed phase)")
        yield (call := Call(label, [Place(function, reader)], _name, rare=True, silent=True))
        yield Annotation([Place(Exits(function), KEPT.load().as_integer(), call)], _learn)


def _name(reading: Reading) -> Label | None:
    length, key = reading.fields
    return replace(reading.label, name=key.text()[: length.integer()]) if length and key else None


def _learn(reading: Reading) -> None:
    names = reading.code.memo(_Names)
    if (address := reading.fields[0]) and len(names) < _MAX_COUNTERS:
        names[address.integer()] = reading.label.name.removeprefix(_PREFIX)


def _describe(reading: Reading) -> Label | None:
    address = reading.fields[0] if reading.fields else None
    if not address or not (name := reading.code.memo(_Names).get(address.integer())):
        return None
    return Label("compile", _COMPILES[name]) if name in _COMPILES else Label("phase", name)
