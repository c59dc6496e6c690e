"""TVM: packed calls, passes, compiled kernels and errors. See docs/reference/tvm.md."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from tracer.binary.elf.vtables import Virtual, virtual_functions
from tracer.model import notes
from tracer.probes.tvm import legacy
from tracer.probes.tvm.registry import (
    FUNCTION_CELL,
    OBJECT_HEADER,
    Registry,
    as_name,
    cpp_call,
    is_string_object,
    small_string,
)
from tracer.spec import (
    SAME,
    Annotation,
    Call,
    CallsTo,
    Context,
    Field,
    Interval,
    Label,
    Moment,
    Place,
    Probe,
    Reader,
    Reading,
    Value,
    argument,
    on_stack,
)

_KERNEL_PREFIX = "__tvm_ffi_"
_UNNAMED = "(unnamed function)"
_PASS_NAME = 32  # in a PassInfoNode
_CLOSURE_NAME = 24  # in a VMClosureObj
# The VM's executable, that one's table of functions, and the size of an entry.
_EXECUTABLE, _FUNCTION_TABLE, _FUNCTION_INFO = 0x98, 0x28, 96
_FUNCTION_INDEX = 16  # in an Instruction
_MAX_THROWS = 1000
_FIRST_FRAME_SIZE = 320
_FIRST_FRAME = re.compile(r'\s*File "([^"\n]+)", line (\d{1,9}), in ([^\n]+)')


def probes(context: Context) -> Iterator[Probe]:
    if context.name.startswith("libtvm_ffi."):
        yield from _errors(context)
        yield from _registrations(context)
    elif context.name.startswith(("libtvm.", "libtvm_runtime.", "libtvm_compiler.")):
        is_legacy = bool(context.elf.symbols.functions(rb"^TVMFuncCall$"))
        if is_legacy:
            yield from legacy.probes(context)
        else:
            yield from _virtual_machine(context)
        yield from _passes(context, is_legacy)
    elif context.name.startswith("core.") and "tvm_ffi" in context.elf.path:
        yield _packed_calls()
    else:
        yield from _exported_kernels(context)


def _string(address: Value) -> Reader:
    """A tvm::ffi::String, as two fields for `_text`."""
    return address.as_bytes(16) + SAME.load(8).load(OBJECT_HEADER).as_string()


def _text(fields: Sequence[Field | None]) -> str | None:
    inline, pointed = fields
    if inline and is_string_object(inline.data):
        return as_name(pointed.data) if pointed else None
    return small_string(inline.data) if inline else None


def _packed_calls() -> Call:
    """TVMFFIFunctionCall is a bare jump, so its calls are timed in the Python binding."""

    def describe(reading: Reading) -> Label | None:
        handle, cell = reading.fields
        if not (handle and cell):
            return None
        code, own_code = reading.code, cpp_call(cell.data)
        registry = code.memo(Registry)
        name = registry.name_of(code, handle.integer(), cell.data)
        if name := name or registry.closure_name(code, own_code):
            return Label("packed", name)
        library = code.frame_at(own_code).library
        return Label("packed", _UNNAMED, {"library": library} if library else {})

    reader = argument(0).as_integer() + SAME.plus(OBJECT_HEADER).as_bytes(FUNCTION_CELL)
    places = [Place(CallsTo("TVMFFIFunctionCall"), reader)]
    label = Label("packed", _UNNAMED)
    return Call(label, places, describe, returns_status=True, namespace="tvm")


def _registrations(context: Context) -> Iterator[Probe]:
    """Python may replace a function, whose address the next one then gets."""

    def describe(reading: Reading) -> None:
        reading.code.memo(Registry).is_stale = True

    functions = context.elf.symbols.functions(rb"^TVMFFIFunctionSetGlobal$")
    places = [Place(function, argument(2).as_integer(4)) for function in functions]
    label = Label("native", "TVMFFIFunctionSetGlobal")
    yield Call(label, places, describe, rare=True, silent=True, revises=True)


def _passes(context: Context, is_legacy: bool) -> Iterator[Probe]:
    """Every pass calls these two, whether or not an instrument is set."""
    begins, ends = (
        context.elf.symbols.functions(rb"^_ZNK3tvm9transform11PassContext%bE" % name)
        for name in (b"20InstrumentBeforePass", b"19InstrumentAfterPass")
    )
    if not (begins and ends):
        if not context.name.startswith("libtvm_runtime."):
            context.note(notes.LibraryLacks(context.name, "symbols for passes", "they are missing"))
        return

    def describe(reading: Reading) -> Label | None:
        if not (name := legacy.pass_name(reading.fields) if is_legacy else _text(reading.fields)):
            context.note(
                notes.LibraryLacks(context.name, "known layout of passes", "they are unnamed")
            )
            return None
        registry = reading.code.memo(Registry)
        registry.refresh(reading.code)
        makers = [each for each in registry.globals if each.endswith(f"transform.{name}")]
        if name.count(".") == 1 and not makers:  # tirx.Simplify is made by tirx.transform.Simplify
            makers = list(registry.globals & {name.replace(".", ".transform.")})
        return Label("pass", name, {"registered_as": makers[0]} if len(makers) == 1 else {})

    info = argument(2).load()
    name = legacy.PASS_NAME if is_legacy else _string(SAME.plus(_PASS_NAME))
    yield Interval(
        Label("pass", "(unnamed pass)"),
        [Place(function, info.as_key() + name) for function in begins],
        [Place(function, info.as_key()) for function in ends],
        describe,
        namespace="tvm",
    )


def _exported_kernels(context: Context) -> Iterator[Probe]:
    """A name with a further underscore is the library's own bookkeeping."""
    symbols = context.elf.symbols
    if not symbols.may_export(_KERNEL_PREFIX.encode()):
        return
    for function in symbols.functions(rb"^%b[^_]" % _KERNEL_PREFIX.encode()):
        attrs = {"library": context.name, "symbol": function.name}
        label = Label("kernel", function.name.removeprefix(_KERNEL_PREFIX), attrs)
        yield Call(label, [Place(function)], part_of="tvm.kernel", returns_status=True)


def _virtual_machine(context: Context) -> Iterator[Probe]:
    """JIT code has no file to probe, so the Relax VM's calls into it are."""
    name = "VirtualMachineImpl"
    virtuals = [
        virtual
        for namespace in ("2vm", "8relax_vm")
        for virtual in virtual_functions(context.elf, f"N3tvm7runtime{namespace}18{name}E", name)
    ]
    if not virtuals and context.name.startswith("libtvm_compiler."):
        return

    def asserting_in(method: str) -> list[Virtual]:
        return [v for v in virtuals if any(f"{name}::{method}(" in text for text in v.texts)]

    runs = asserting_in("RunInstrCall")
    if len(runs) != 1 or not {_EXECUTABLE, _FUNCTION_TABLE} <= set(runs[0].constants):
        context.note(notes.LibraryLacks(context.name, "tested Relax VM", "JIT kernels are missing"))
        return
    entry = on_stack(_FUNCTION_INDEX).load().keep(times=_FUNCTION_INFO)
    entry += argument(0).load(_EXECUTABLE).load(_FUNCTION_TABLE).plus_kept().as_bytes(24)
    places = [Place(runs[0].function, entry + SAME.load(8).as_string())]
    label = Label("packed", "(unnamed VM call)")
    yield Call(label, places, _describe_vm_call, covers="tvm.kernel", namespace="tvm")
    if len(invokes := [v for v in asserting_in("InvokeClosurePacked") if v not in runs]) == 1:
        reader = _string(argument(1).load().plus(_CLOSURE_NAME))
        yield Annotation([Place(invokes[0].function, reader)], _describe_closure)


def _describe_vm_call(reading: Reading) -> Label | None:
    """A VMFuncInfo begins with its kind and a std::string, whose length must fit the text."""
    info, text = reading.fields
    if not (info and text and (name := as_name(text.data))):
        return None
    kind, length = info.data[:4], int.from_bytes(info.data[16:], "little")
    if length != len(name) or kind[0] > 2 or any(kind[1:]):
        return None
    if kind[0]:
        return Label("packed", name, {"relax_function": True})
    registry = reading.code.memo(Registry)
    registry.refresh(reading.code)
    return Label("packed" if "." in name or name in registry.globals else "kernel", name)


def _describe_closure(reading: Reading) -> Label | None:
    """`vm["main"]` is not registered, and shows its name only once it runs."""
    is_anonymous = reading.label.name.startswith((_UNNAMED, "closure of "))
    name = is_anonymous and _text(reading.fields)
    return Label("packed", name, {"relax_function": True}) if name else None


class _Throws(dict[tuple[str, int], dict[str, object]]):
    """What was seen where an error was made, by file and line."""


def _errors(context: Context) -> Iterator[Probe]:
    """Passes throw and catch among themselves, so an error counts once it crosses the C API."""

    def at(name: bytes, reader: Reader) -> list[Place]:
        return [Place(each, reader) for each in context.elf.symbols.functions(b"^%b$" % name)]

    label = Label("error", "tvm::ffi::Error")
    place = argument(0).as_string() + argument(1).as_integer(4) + argument(2).as_string()
    yield Moment(label, at(b"TVMFFIBacktrace", place), _describe_throw, silent=True)
    kind, message, frames = (argument(0).load(OBJECT_HEADER + offset) for offset in (0, 16, 32))
    error = kind.as_string() + frames.as_bytes(_FIRST_FRAME_SIZE) + message.as_string()
    yield Moment(label, at(b"TVMFFIErrorSetRaised", error), _describe_error)


def _describe_throw(reading: Reading) -> Label | None:
    file, line, function = (*reading.fields, None, None)[:3]
    if not (file and line and function):
        return None
    frames = [frame.as_attrs() for frame in reading.backtrace[1:]]
    attrs = {"file": file.text(), "line": line.integer(), "function": function.text()}
    if len(throws := reading.code.memo(_Throws)) < _MAX_THROWS:
        # An error does not say which of its place's callers it came by, so keep what they share.
        place = (file.text(), line.integer())
        if isinstance(known := throws.get(place, {}).get("native_frames"), list):
            pairs = takewhile(lambda pair: pair[0] == pair[1], zip(frames, known, strict=False))
            frames = [frame for frame, _ in pairs]
        throws[place] = {**attrs, "native_frames": frames}
    return replace(reading.label, attrs=attrs)


def _describe_error(reading: Reading) -> Label:
    """The error's own backtrace begins with the place that threw it."""
    kind, frames, message = (*reading.fields, None, None)[:3]
    attrs: dict[str, object] = {}
    if frames and (first := _FIRST_FRAME.match(frames.text().partition("\0")[0])):
        attrs = {"file": first[1], "line": int(first[2])} if int(first[2]) else {}
        attrs |= {"function": first[3] + ("…" if first.end() >= _FIRST_FRAME_SIZE else "")}
        attrs |= reading.code.memo(_Throws).get((first[1], int(first[2])), {})
    if message:
        attrs["message"] = message.text()
    return Label("error", (kind and as_name(kind.data)) or reading.label.name, attrs)
