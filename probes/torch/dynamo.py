"""Dynamo: a span for each frame that it compiles, and the guard that made it compile one again."""

import functools
import re
import struct
from collections.abc import Iterator
from dataclasses import replace

from tracer.arch.cpython import Layout
from tracer.binary.sites.call_sites import calls_to
from tracer.model import notes, text
from tracer.spec import (
    RESULT,
    SAME,
    Annotation,
    Call,
    CallsTo,
    Code,
    Context,
    Exits,
    Field,
    Label,
    Place,
    Probe,
    Reader,
    Reading,
    Value,
    argument,
    return_address,
)
from tracer.target.cpython.code import decode_text

_CODE_FROM, _CODE_SIZE = 32, 96  # from a code object's type, the part with its name, file and line
_PYBIND_CALL = (
    rb"^_ZNK8pybind116detail10object_apiINS_6handleEEclILNS_19return_value_policyE1E"
    rb"JS2_RNS_6objectES2_EEE\w+$"
)
# Where that is inlined too, or Dynamo is still C, as up to 2.6.
_EVALUATOR = rb"^(dynamo_)?(_?custom_eval_frame(_shim)?|call_callback)(\.\w+\.\d+)*$"
_VARIADIC_CALLS = ("_PyObject_CallFunction_SizeT", "PyObject_CallFunction")
# Its `this`, which follows the result, begins with the tuple of arguments.
_COLLECTOR_CALL = (
    "_ZNK8pybind116detail16simple_collectorILNS_19return_value_policyE1EE4callEP7_object"
)
_COMPILE = Label("compile", "torch.compile")
_IS_ASCII = 1 << 6
_REASONS = 8  # in GuardDebugInfo, after its bool
_MAX_TEXT = 1024
_RESUMES = re.compile(r"torch_dynamo_resume_in_(.+?)_at_(\d{1,9})$")
# A guard is its code, then the user's line and its place as comments.
_GUARD_PLACE = re.compile(r"  # (\S+:\d+) in \S+")


def probes(context: Context) -> Iterator[Probe]:
    if context.name.startswith("libtorch_python"):
        yield from _frames(context)
        if context.python_layout:
            yield from _guard_checks(context, context.python_layout)


def _frames(context: Context) -> Iterator[Probe]:
    """Dynamo's call into its compiler is `callback(frame, cache_entry, frame_state)`.

    The function that makes it is inlined, so the probe is on the way into Python.
    """
    elf, layout = context.elf, context.python_layout
    # Up to torch 2.5, Python 3.10's own frame is passed.
    is_wrapped = elf.symbols.find("THPPyInterpreterFrame_New") is not None

    def read(frame: Value, entry: Value) -> Reader:
        if layout is None:
            return ()
        code = (frame.load(layout.object_type + 8) if is_wrapped else frame).load(layout.frame_code)
        # With its contents, so that new code at an old address is described anew.
        contents = SAME.plus(layout.object_type + _CODE_FROM).as_bytes(_CODE_SIZE)
        entry_type = entry.load(layout.object_type).load(layout.type_name)
        return entry_type.as_string() + code.as_integer() + contents

    describe = functools.partial(describe_frame, layout)
    if functions := elf.symbols.functions(_PYBIND_CALL):
        # It gets references, after a result and `this`.
        reader = read(argument(2).load(), argument(3).load()) + return_address().as_integer()
        places = [Place(function, reader) for function in functions]
        label = Label("native", "pybind11::handle::operator()")
        yield Call(label, places, lambda it: describe(it) if _is_dynamos(it) else None, rare=True)
        return
    evaluators = tuple(elf.symbols.functions(_EVALUATOR))
    ways = dict.fromkeys(_VARIADIC_CALLS, read(argument(2), argument(3)))
    tuples = {"PyObject_CallObject": argument(1), _COLLECTOR_CALL: argument(1).load()}
    for name, arguments in tuples.items():
        if layout is None:
            break
        items = (arguments.load(layout.tuple_items + at) for at in (0, 8))
        # Its other call there is of a hook, with one argument.
        ways[name] = arguments.load(layout.bytes_size).as_key() + read(*items)
    for name, reader in ways.items():
        calls = CallsTo(name, evaluators)
        if evaluators and calls_to(elf, name, evaluators):
            yield Call(_COMPILE, [Place(calls, reader)], describe, rare=True, silent_key=1)
            return
    context.note(
        notes.LibraryLacks(context.name, "symbol for torch.compile", "its time is missing")
    )


def _is_dynamos(reading: Reading) -> bool:
    returns_to = reading.fields[-1] if reading.fields else None
    caller = returns_to and reading.code.frame_at(returns_to.integer() - 1)
    return bool(caller and "dynamo_" in (caller.symbol or ""))


def describe_frame(layout: Layout | None, reading: Reading) -> Label:
    if layout is None or len(reading.fields) < 2:
        return _COMPILE
    entry_type, code = reading.fields[:2]
    attrs: dict[str, object] = {}
    # A frame has a cache entry once it has been compiled.
    if entry_type and (name := entry_type.text()).endswith(("NoneType", "CacheEntry")):
        attrs["recompile"] = name != "NoneType"
    if code:
        attrs |= _frame_attrs(reading.code, layout, code.integer() & ~7)
    return _COMPILE.with_attrs(**attrs)


def _frame_attrs(process: Code, layout: Layout, code: int) -> dict[str, object]:
    """Nothing, unless this is still a code object."""
    its_type = _word(process, code + layout.object_type)
    if process.read(_word(process, its_type + layout.type_name), 5) != b"code\0":
        return {}
    name, file = (
        _string(process, layout, _word(process, code + offset))
        for offset in (layout.code_name, layout.code_filename)
    )
    if not name or not file:
        return {}
    if resumed := _RESUMES.search(name):
        return {"frame": resumed[1], "frame_at": f"{file}:{resumed[2]}", "resumes": True}
    line = _word(process, code + layout.code_first_line) & 0xFFFF_FFFF
    return {"frame": name, "frame_at": f"{file}:{line}"}


def _word(process: Code, address: int) -> int:
    raw = process.read(address, 8)
    return struct.unpack("<Q", raw)[0] if raw and len(raw) == 8 else 0


def _string(process: Code, layout: Layout, address: int) -> str | None:
    form = layout.str_form(process.read(address, layout.ascii_data) or b"")
    if not form.is_compact or form.width not in (1, 2, 4) or not 0 < form.length <= _MAX_TEXT:
        return None
    raw = process.read(address + form.data, form.length * form.width)
    return text.valid(decode_text(raw, form.width)) if raw else None


def _guard_checks(context: Context, layout: Layout) -> Iterator[Probe]:
    """Before it compiles a frame again, Dynamo asks each earlier version why it does not fit."""
    reasons = RESULT.load(_REASONS)
    first = reasons.load(layout.list_items).load()
    reader = RESULT.as_bytes(1) + reasons.load(layout.bytes_size).as_integer()
    reader += first.load(layout.unicode_state).as_integer(2)
    reader += first.plus(layout.ascii_data).as_string()
    label = Label("phase", "check of guards", {"checks_guards": True})
    functions = context.elf.symbols.functions(
        rb"^_ZN5torch6dynamo\w*16RootGuardManager22check_verbose_nopybindEP7_object$"
    )
    if not functions:
        missing = "recompiles have no cause"
        context.note(notes.LibraryLacks(context.name, "symbol for Dynamo's guards", missing))
    describe = functools.partial(describe_guard, layout)
    for function in functions:
        yield (call := Call(label, [Place(function)], rare=True))
        yield Annotation([Place(Exits(function), reader, call)], describe)


def describe_guard(layout: Layout, reading: Reading) -> Label | None:
    """Of a guard with several conditions, the result does not say which one failed."""
    passed, count, state, reason = reading.fields
    if not (passed and count and state) or passed.integer() or count.integer() != 1:
        return None
    if not reason or not reason.data or not state.integer() >> layout.unicode_shift & _IS_ASCII:
        return None
    return replace(reading.label, attrs={**reading.label.attrs, **_guard_attrs(reason)})


def _guard_attrs(reason: Field) -> dict[str, str]:
    whole = reason.text()
    guard = re.sub(r"\b[LG]\['([^']+)'\]", r"\1", whole.partition("  # ")[0]).strip()
    places = _GUARD_PLACE.findall(whole)
    return {"guard": guard} | ({"guard_at": places[0]} if places else {})
