"""CPython: garbage collections, imports and, on request, function calls."""

import re
from collections.abc import Iterator, Sequence

from tracer.binary.elf import Marker
from tracer.binary.symbols import Symbol
from tracer.spec import (
    Call,
    Context,
    Field,
    Hook,
    Interval,
    Label,
    Place,
    Probe,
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
    imports = _named(markers, "import", "import__find__load__start", "import__find__load__done", 0)
    if imports:
        yield imports
    else:
        missing.append("import")
    if context.options.python_calls:
        if calls := _named(markers, "python", "function__entry", "function__return", 1):
            yield calls
        else:
            missing.append("Python function")
    if missing:
        context.note(
            f"No {' or '.join(missing)} spans: {context.name} lacks the USDT markers for them "
            "(Debian's Python 3.11 has all). Call sites are not affected."
        )


def _called(markers: Sequence[Marker], name: str) -> list[Marker]:
    return [marker for marker in markers if marker.name == name]


def _named(
    markers: Sequence[Marker], kind: str, begin: str, end: str, name_at: int
) -> Probe | None:
    begins = [
        Place(marker, name.as_string() if (name := marker_argument(marker, name_at)) else ())
        for marker in _called(markers, begin)
    ]
    ends = [Place(marker) for marker in _called(markers, end)]
    if not begins or not ends:
        return None
    return Interval(
        Label(kind, "(unnamed)"),
        begins,
        ends,
        describe=lambda fields: Label(kind, fields[0].text()),
        rare=kind == "import",
    )


def _describe_collection(fields: Sequence[Field]) -> Label:
    generation = fields[0].integer()
    # An automatic collection of 3.13 picks its generation only after the call has begun.
    return Label("gc", "gc", {"generation": generation} if 0 <= generation <= 2 else {})


def _marked_collections(markers: Sequence[Marker]) -> Probe | None:
    begins = [
        Place(
            marker, generation.as_integer(4) if (generation := marker_argument(marker, 0)) else ()
        )
        for marker in _called(markers, "gc__start")
    ]
    ends = [Place(marker) for marker in _called(markers, "gc__done")]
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
