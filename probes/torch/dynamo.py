"""Dynamo: a span for each frame that it compiles, and the guard that made it compile one again."""

import re
import struct
from collections.abc import Iterator
from dataclasses import replace

from tracer.arch.cpython import LAYOUTS, Layout
from tracer.model import notes, text
from tracer.spec import (
    RESULT,
    Annotation,
    Call,
    Code,
    Context,
    Exits,
    Field,
    Label,
    Place,
    Probe,
    Reading,
    argument,
    return_address,
)
from tracer.target.cpython.code import decode_text

# These offsets are the same in every supported CPython.
_TYPE, _SIZE, _TYPE_NAME, _TYPE_SIZE, _LIST_ITEMS, _STR_STATE = 8, 16, 24, 32, 24, 32
_IS_ASCII = 1 << 6
_FRAME_CODE = sorted({layout.frame_code for layout in LAYOUTS.values()})
_ASCII_DATA = sorted({layout.ascii_data for layout in LAYOUTS.values()})
_CODE_FROM, _CODE_UNTIL = 40, 136  # the part of a code object with its name, file and first line
_WRAPPED_FRAME = 16  # in THPPyInterpreterFrame
_REASONS = 8  # in GuardDebugInfo, after its bool
_MAX_TEXT = 1024
_RESUMES = re.compile(r"torch_dynamo_resume_in_(.+?)_at_(\d{1,9})$")
# A guard is its code, then the user's line and its place as comments.
_GUARD_PLACE = re.compile(r"  # (\S+:\d+) in \S+")


def probes(context: Context) -> Iterator[Probe]:
    if context.name.startswith("libtorch_python"):
        yield from _frames(context)
        yield from _guard_checks(context)


def _frames(context: Context) -> Iterator[Probe]:
    """Dynamo's call into its compiler is inlined, all but the pybind11 call that it makes.

    That is `callback(frame, cache_entry, frame_state)`, with references after a result and `this`.
    """
    functions = context.elf.symbols.functions(
        rb"^_ZNK8pybind116detail10object_apiINS_6handleEEclILNS_19return_value_policyE1E"
        rb"JS2_RNS_6objectES2_EEE\w+$"
    )
    if not functions:
        context.note(
            notes.LibraryLacks(context.name, "symbol for torch.compile", "its time is missing")
        )
        return
    reader = return_address().as_integer()
    reader += argument(3).load().load(_TYPE).load(_TYPE_NAME).as_string()
    for offset in _FRAME_CODE:
        code = argument(2).load().load(_WRAPPED_FRAME).load(offset)
        # With its contents, so that new code at an old address is described anew.
        reader += code.as_integer() + code.plus(_CODE_FROM).as_bytes(_CODE_UNTIL - _CODE_FROM)
    places = [Place(function, reader) for function in functions]
    yield Call(Label("native", "pybind11::handle::operator()"), places, describe_frame, rare=True)


def describe_frame(reading: Reading) -> Label | None:
    returns_to, entry_type, *codes = reading.fields
    caller = returns_to and reading.code.frame_at(returns_to.integer() - 1)
    if not caller or "dynamo_" not in (caller.symbol or ""):
        return None
    attrs: dict[str, object] = {}
    # A frame has a cache entry once it has been compiled.
    if entry_type and (name := entry_type.text()).endswith(("NoneType", "CacheEntry")):
        attrs["recompile"] = name != "NoneType"
    for offset, address in zip(_FRAME_CODE, codes[::2], strict=False):
        attrs |= _frame_attrs(reading.code, offset, address.integer() & ~7) if address else {}
    return Label("compile", "torch.compile", attrs)


def _frame_attrs(process: Code, frame_offset: int, code: int) -> dict[str, object]:
    """Nothing, unless this is a code object of a Python whose frames have it at that offset."""
    its_type = _word(process, code + _TYPE)
    if process.read(_word(process, its_type + _TYPE_NAME), 5) != b"code\0":
        return {}
    shape = frame_offset, _word(process, its_type + _TYPE_SIZE)
    layout = next((it for it in LAYOUTS.values() if (it.frame_code, it.code_size) == shape), None)
    if layout is None:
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
    length = _word(process, address + layout.unicode_length)
    state = _word(process, address + layout.unicode_state)
    width, is_compact = state >> 2 & 7, state >> 5 & 1
    if not is_compact or width not in (1, 2, 4) or not 0 < length <= _MAX_TEXT:
        return None
    data = layout.ascii_data if state & _IS_ASCII else layout.compact_data
    raw = process.read(address + data, length * width)
    return text.valid(decode_text(raw, width)) if raw else None


def _guard_checks(context: Context) -> Iterator[Probe]:
    """Before it compiles a frame again, Dynamo asks each earlier version why it does not fit."""
    reasons = RESULT.load(_REASONS)
    first = reasons.load(_LIST_ITEMS).load()
    reader = RESULT.as_bytes(1) + reasons.load(_SIZE).as_integer()
    reader += first.load(_STR_STATE).as_integer(1)
    reader += tuple(step for offset in _ASCII_DATA for step in first.plus(offset).as_string())
    label = Label("phase", "check of guards", {"checks_guards": True})
    for function in context.elf.symbols.functions(
        rb"^_ZN5torch6dynamo\w*16RootGuardManager22check_verbose_nopybindEP7_object$"
    ):
        yield (call := Call(label, [Place(function)], rare=True))
        yield Annotation([Place(Exits(function), reader, call)], describe_guard)


def describe_guard(reading: Reading) -> Label | None:
    """Of a guard with several conditions, the result does not say which one failed."""
    passed, count, state, *texts = reading.fields
    if not (passed and count and state) or passed.integer() or count.integer() != 1:
        return None
    reason = next((field for field in texts if field and field.data), None)
    if reason is None or not state.integer() & _IS_ASCII:
        return None
    return replace(reading.label, attrs={**reading.label.attrs, **_guard_attrs(reason)})


def _guard_attrs(reason: Field) -> dict[str, str]:
    whole = reason.text()
    guard = re.sub(r"\b[LG]\['([^']+)'\]", r"\1", whole.partition("  # ")[0]).strip()
    places = _GUARD_PLACE.findall(whole)
    return {"guard": guard} | ({"guard_at": places[0]} if places else {})
