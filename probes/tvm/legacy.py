"""TVM up to 0.20, with TVMFuncCall and Relay. It has run only against a test double."""

import re
from collections.abc import Iterator, Sequence

from tracer.model import notes
from tracer.probes.tvm.registry import as_name
from tracer.spec import (
    KEPT,
    SAME,
    Annotation,
    Call,
    Context,
    Exits,
    Field,
    Label,
    Moment,
    Place,
    Probe,
    Reader,
    Reading,
    argument,
)

# From a PassInfoNode to its String, which is a 16-byte header, the text and its length.
PASS_NAME = SAME.load(24).plus(24).as_bytes(8) + SAME.load(-8).as_string()
_MAX_NAMES = 100_000
_LOCATION = re.compile(r'File "([^"\n]+)", line (\d{1,9})')


class _Names(dict[int, str]):
    """By handle."""


def pass_name(fields: Sequence[Field | None]) -> str | None:
    length, text = fields
    return as_name(text.data) if length and text and length.integer() == len(text.data) else None


def probes(context: Context) -> Iterator[Probe]:
    def places(name: bytes, reader: Reader) -> list[Place]:
        return [Place(f, reader) for f in context.elf.symbols.functions(b"^%b$" % name)]

    context.note(notes.LegacyTvm(context.name))
    calls = places(b"TVMFuncCall", argument(0).as_integer())
    yield Call(
        Label("packed", "(unnamed function)"),
        calls,
        _describe_call,
        returns_status=True,
        namespace="tvm",
    )
    for name, text, result in ((b"TVMFuncGetGlobal", 0, 1), (b"TVMModGetFunction", 1, 3)):
        lookups = places(name, argument(result).keep() + argument(text).as_string())
        label = Label("native", "")
        yield (call := Call(label, lookups, _describe_lookup, rare=True, silent=True, revises=True))
        functions = context.elf.symbols.functions(b"^%b$" % name)
        yield Annotation(
            [Place(Exits(f), KEPT.load().as_integer(), call) for f in functions], _learn
        )
    frees = places(b"TVMFuncFree", argument(0).as_integer())
    yield Call(Label("native", ""), frees, _forget, rare=True, silent=True, revises=True)
    # The text is a backtrace with the message at its end, or what a kernel's assertion says.
    errors = places(b"TVMAPISetLastError", argument(0).as_string())
    yield Moment(Label("error", "TVMError"), errors, _describe_error)


def _describe_call(reading: Reading) -> Label | None:
    name = reading.fields[0] and reading.code.memo(_Names).get(reading.fields[0].integer())
    return Label("packed", name) if name else None


def _describe_lookup(reading: Reading) -> Label | None:
    name = reading.fields[0] and as_name(reading.fields[0].data)
    return Label("native", name) if name else None


def _learn(reading: Reading) -> None:
    names, handle = reading.code.memo(_Names), reading.fields[0]
    if handle and len(names) < _MAX_NAMES:
        names[handle.integer()] = reading.label.name


def _forget(reading: Reading) -> None:
    if handle := reading.fields[0]:
        reading.code.memo(_Names).pop(handle.integer(), None)


def _describe_error(reading: Reading) -> Label | None:
    if not (text := reading.fields[0]):
        return None
    attrs: dict[str, object] = {"message": text.text()}
    if location := _LOCATION.search(text.text()):
        attrs |= {"file": location[1], "line": int(location[2])}
    return Label(
        "error", "TVMError", attrs | {"native_frames": [f.as_attrs() for f in reading.backtrace]}
    )
