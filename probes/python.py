"""CPython: garbage collections, imports and, on request, function calls."""

import re
from collections.abc import Callable, Iterator, Sequence

from tracer.binary.elf.file import Marker
from tracer.binary.elf.symbols import Symbol
from tracer.model import notes
from tracer.spec import (
    Call,
    Context,
    Hook,
    Interval,
    Label,
    Place,
    Probe,
    Reader,
    Reading,
    Value,
    argument,
    marker_argument,
)

# The function that does one collection, by version. The generation is its second argument.
_COLLECTORS = ("gc_collect_main", "_PyGC_Collect", "collect")


def probes(context: Context) -> Iterator[Probe]:
    if context.python_version is None:
        return
    if context.code_dealloc is not None:
        yield Hook("free_code", Symbol("code_dealloc", context.code_dealloc, 0))
    markers = [marker for marker in context.elf.markers() if marker.provider == "python"]
    missing = []
    if collections := _marked_collections(markers) or _collector_calls(context):
        yield collections
    else:
        missing.append("gc")
    if imports := _imports(markers):
        yield imports
    else:
        missing.append("import")
    if context.options.python_calls:
        if calls := _function_calls(markers):
            yield calls
        else:
            context.note(notes.MarkersMissing(context.name, "Python function"))
        if calls and context.python_version == (3, 11):
            # The `line` marker would turn them on too, but it can crash this version.
            context.note(notes.EntryMarkerIdle())
    if missing:
        spans = notes.MarkersMissing.OR.join(missing)
        context.note(notes.OptionalMarkersMissing(context.name, spans))


def _places(
    markers: Sequence[Marker], name: str, index: int, read: Callable[[Value], Reader]
) -> list[Place]:
    """Each marker of that name, reading one of its arguments."""
    found = ((m, marker_argument(m, index)) for m in markers if m.name == name)
    return [Place(marker, read(value) if value else ()) for marker, value in found]


def _named(kind: str, begins: list[Place], ends: list[Place], rare: bool) -> Probe | None:
    def describe(reading: Reading) -> Label | None:
        return Label(kind, name.text()) if (name := reading.fields[0]) else None

    if not begins or not ends:
        return None
    return Interval(Label(kind, "(unnamed)"), begins, ends, describe, rare)


def _imports(markers: Sequence[Marker]) -> Probe | None:
    begins = _places(markers, "import__find__load__start", 0, Value.as_string)
    ends = _places(markers, "import__find__load__done", 0, lambda _: ())
    return _named("import", begins, ends, rare=True)


def _function_calls(markers: Sequence[Marker]) -> Probe | None:
    """The name's address is the key, so a return whose entry was missed ends no other function."""
    begins = _places(markers, "function__entry", 1, lambda name: name.as_key() + name.as_string())
    ends = _places(markers, "function__return", 1, Value.as_key)
    return _named("python", begins, ends, rare=False)


def _describe_collection(reading: Reading) -> Label:
    generation = reading.fields[0].integer() if reading.fields[0] else -1
    # An automatic collection of 3.13 picks its generation only after the call has begun.
    return Label("gc", "gc", {"generation": generation} if 0 <= generation <= 2 else {})


def _marked_collections(markers: Sequence[Marker]) -> Probe | None:
    begins = _places(markers, "gc__start", 0, lambda generation: generation.as_integer(4))
    ends = _places(markers, "gc__done", 0, lambda _: ())
    if not begins or not ends:
        return None
    return Interval(Label("gc", "gc"), begins, ends, _describe_collection, rare=True)


def _collector_calls(context: Context) -> Probe | None:
    names = _COLLECTORS if context.python_version == (3, 9) else _COLLECTORS[:2]
    for name in names:
        if copies := context.elf.symbols.functions(rb"^%b(\.\w+\.\d+)*$" % name.encode()):
            return Call(
                Label("gc", "gc"),
                [Place(c, () if _is_rewritten(c) else argument(1).as_integer(4)) for c in copies],
                _describe_collection,
                rare=True,
            )
    return None


def _is_rewritten(function: Symbol) -> bool:
    """Whether the compiler may have changed the function's parameters."""
    return bool(re.search(r"\.(constprop|isra|part)\.", function.name))
