"""CUDA's runtime and driver: launches, graphs, copies, allocations and waits, all in host time."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from tracer.binary.elf.file import ElfFile
from tracer.binary.elf.symbols import Symbol
from tracer.probes.cuda import driver, names
from tracer.probes.cuda import signatures as api
from tracer.probes.cuda.common import (
    Captures,
    has_device_code,
    stream_of,
    string_read,
    string_reader,
)
from tracer.probes.cuda.stubs import Stubs
from tracer.spec import (
    KEPT,
    RESULT,
    Annotation,
    Call,
    Context,
    Describe,
    Exits,
    Interval,
    Label,
    Place,
    Probe,
    Reader,
    Reading,
    StepHint,
    argument,
    return_address,
)

_API = "cuda"  # a call of the runtime and the driver calls inside it are one span
_PER_THREAD_SUFFIX = re.compile(r"_pt(sz|ds)$")
_MAX_WRAPPER_SIZE = 256
_DIRECTIONS = ("host_to_host", "host_to_device", "device_to_host", "device_to_device")
_IS_ON_DEVICE = {1: False, 2: True, 3: True}  # by CUmemorytype; unified memory may be either
_CAPTURE = re.compile(r"cu(da)?Stream(Begin|End)Capture(ToGraph|_v2)?")
# After these, any handle may come to mean another kernel.
_UNLOADS_ALL = re.compile(r"cu(LibraryUnload|CtxDestroy|DevicePrimaryCtxReset)(_v2)?")

Arguments = Mapping[str, int]
Attrs = dict[str, object]


def probes(context: Context) -> Iterator[Probe]:
    elf = context.elf
    if context.name.startswith(driver.FILE_PREFIX):
        exports = elf.symbols.functions(
            rb"^cu(Launch|Graph|Mem|Stream|Event|Ctx|Module|Library|Kernel|DevicePrimary|\w*Array)"
        )
        wanted = [export for export in exports if _is_wanted(_plain(export))]
        functions = driver.behind_thunks(elf, wanted)
        yield from _spans(functions, api.COPIES)
        yield from _driver_state(functions, catches_names=not driver.handles_have_names(elf))
    elif context.name.startswith("libcudart") or has_device_code(elf):
        Stubs(elf)  # fills the cache now: the seconds that torch takes could cost spans later
        functions = elf.symbols.functions(rb"^(__)?cuda[A-Z]\w+$")
        functions = [function for function in functions if not _is_wrapper(elf, function)]
        is_12 = any(function.name == "cudaGetDeviceProperties_v2" for function in functions)
        yield from _spans(functions, api.COPIES | (api.COPIES_OF_RUNTIME_12 if is_12 else {}))
        yield from _runtime_state(functions)


def _plain(function: Symbol) -> str:
    return _PER_THREAD_SUFFIX.sub("", function.name)


def _is_wrapper(elf: ElfFile, function: Symbol) -> bool:
    """For per-thread streams, the headers of CUDA 12 define launch functions of their own."""
    if function.name not in api.LAUNCHES or function.size > _MAX_WRAPPER_SIZE:
        return False
    from tracer.binary.constant_arguments import CallsOf  # it loads the disassembler

    return bool(CallsOf(elf, f"{function.name}_ptsz").in_function_at(function.address))


def _is_wanted(name: str) -> bool:
    tables = (api.LAUNCHES, api.REPLAYS, api.COPIES, api.ALLOCATIONS, api.FREES, api.WAITS)
    others = (api.MAPPINGS, _LOOK_UPS, ["cuModuleUnload"])
    return any(name in table for table in (*tables, *others)) or any(
        pattern.fullmatch(name) for pattern in (_CAPTURE, _UNLOADS_ALL)
    )


def _spans(functions: list[Symbol], copies: Mapping[str, str]) -> Iterator[Call]:
    for function in functions:
        name = _plain(function)
        if name in api.LAUNCHES:
            yield _launch(function, api.Signature(api.LAUNCHES[name]))
        elif name in api.REPLAYS:
            label = Label("launch", "graph replay", {"api": function.name, "graph": "replay"})
            yield replace(_call(function, label, api.REPLAYS[name]), step_hint=StepHint(0))
        elif name in copies:
            attrs: Attrs = {"direction": _direction_by_name(name), "blocking": "Async" not in name}
            yield _call(function, Label("memcpy", function.name, attrs), copies[name], _copy_attrs)
        elif name in api.ALLOCATIONS or name in api.FREES:
            flags = {"frees": name in api.FREES, "pinned": "Host" in name}
            attrs = {flag: True for flag in flags if flags[flag]}
            attrs |= {"waits_for": "device"} if name in api.FREES_THAT_WAIT else {}
            label = Label("alloc", function.name, attrs)
            yield _call(function, label, (api.ALLOCATIONS | api.FREES)[name], _size_attrs)
        elif mapping := api.MAPPINGS.get(name):
            label = Label("alloc", function.name, {"mapping": mapping})
            yield _call(function, label, "_ mapped_bytes", dict)
        elif what := api.WAITS.get(name):
            label = Label("sync", function.name, {"waits_for": what})
            yield _call(function, label, "stream" if what == "stream" else "")


def _api_call(function: Symbol, label: Label, reader: Reader, describe: Describe) -> Call:
    # A result can be read only at a `ret`. The runtime has no cheaper exit, but the driver does.
    is_checked = function.name.startswith("cuda") or label.kind == "alloc"
    places = [Place(function, reader)]
    return Call(label, places, describe, covers=_API, part_of=_API, returns_status=is_checked)


def _call(
    function: Symbol,
    label: Label,
    parameters: str,
    attrs_of: Callable[[Arguments], Attrs] = lambda _: {},
) -> Call:
    signature = api.Signature(parameters)

    def describe(reading: Reading) -> Label:
        given = signature.decode(reading.fields)
        attrs = {**_stream_attrs(reading, function, given), **label.attrs, **attrs_of(given)}
        return replace(label, attrs=attrs)

    return _api_call(function, label, signature.reader, describe)


def _stream_attrs(reading: Reading, function: Symbol, given: Arguments) -> Attrs:
    if "stream" not in given:
        return {}
    stream = stream_of(given["stream"], per_thread=function.name != _plain(function))
    if reading.label.kind == "sync":
        return {"stream": stream}
    return {"stream": stream, **reading.code.memo(Captures).attrs(stream)}


def _launch(function: Symbol, signature: api.Signature) -> Call:
    def describe(reading: Reading) -> Label:
        given = signature.decode(reading.fields)
        returns_to, *record = reading.fields[signature.field_count :]
        caller = returns_to.integer() - 1 if returns_to else 0
        attrs = {**reading.label.attrs, **_stream_attrs(reading, function, given)}
        for shape in ("grid", "block"):
            if None not in (sizes := [given.get(f"{shape}_{axis}") for axis in "xyz"]):
                attrs[shape] = sizes
        if (shared := given.get("shared", given.get("shared_int"))) is not None:
            attrs["shared_bytes"] = shared
        if symbol := names.kernel_symbol(reading.code, given["function"], record, caller):
            name, attrs["short_name"] = names.display_names(symbol)
            return Label("launch", name, attrs)
        if library := reading.code.frame_at(caller).library:
            attrs["library"] = library
        return Label("launch", "unnamed", attrs)

    record = names.record_reader(argument(signature.positions["function"]))
    reader = signature.reader + return_address().as_integer() + record
    return _api_call(function, Label("launch", "unnamed", {"api": function.name}), reader, describe)


def _direction_by_name(name: str) -> str:
    if "Peer" in name:
        return "device_to_device"
    way = re.search(r"([HDA])to([HDA])", name)
    return _DIRECTIONS[2 * (way[1] != "H") + (way[2] != "H")] if way else "unknown"


def _size_attrs(given: Arguments) -> Attrs:
    # The width of an array is counted in elements, whose size we do not know.
    if "bytes" not in given or given.get("from_array") or given.get("to_array"):
        return {}
    return {"bytes": math.prod(given.get(side, 1) for side in ("bytes", "rows", "layers"))}


def _copy_attrs(given: Arguments) -> Attrs:
    attrs = _size_attrs(given)
    source, target = (_IS_ON_DEVICE.get(given.get(end, 0)) for end in ("from_type", "to_type"))
    if source is not None and target is not None:
        attrs["direction"] = _DIRECTIONS[2 * source + target]
    elif given.get("kind") in range(len(_DIRECTIONS)):
        attrs["direction"] = _DIRECTIONS[given["kind"]]
    return attrs


def _runtime_state(functions: list[Symbol]) -> Iterator[Probe]:
    def places(verb: str) -> list[Place]:
        matching = (f for f in functions if _CAPTURE.fullmatch(_plain(f)) and verb in f.name)
        return [Place(function, argument(0).as_key()) for function in matching]

    if places("Begin") and places("End"):
        yield Interval(Label("range", "graph capture"), places("Begin"), places("End"), rare=True)
    for function in functions:
        if function.name == "__cudaGetKernel":
            yield from _look_up(function, argument(1).as_integer(), _by_stub)


def _driver_state(functions: list[Symbol], catches_names: bool) -> Iterator[Probe]:
    for function in functions:
        name = _plain(function)
        if _CAPTURE.fullmatch(name):
            yield _revision(function, _note_capture(function))
        elif name == "cuModuleUnload":
            yield _revision(function, lambda r: r.code.memo(names.Handles).forget(_integer(r, 0)))
        elif _UNLOADS_ALL.fullmatch(name):
            yield _revision(function, lambda r: r.code.memo(names.Handles).forget())
        elif name in _LOOK_UPS and catches_names:
            yield from _look_up(function, *_LOOK_UPS[name])


def _integer(reading: Reading, index: int) -> int:
    field = reading.fields[index]
    return field.integer() if field else 0


def _revision(function: Symbol, note: Describe) -> Call:
    places = [Place(function, argument(0).as_integer())]
    return Call(Label("native", function.name), places, note, rare=True, silent=True, revises=True)


def _note_capture(function: Symbol) -> Describe:
    def note(reading: Reading) -> None:
        stream = stream_of(_integer(reading, 0), per_thread=function.name != _plain(function))
        captures = reading.code.memo(Captures)
        (captures.begin if "Begin" in function.name else captures.end)(stream)

    return note


def _look_up(
    function: Symbol, reader: Reader, find: Callable[[Reading], tuple[str | None, int]]
) -> Iterator[Probe]:
    """For a function that stores a handle through its first argument. `find` says what that will
    stand for, and in which module."""

    def at_entry(reading: Reading) -> Label:
        symbol, module = find(reading)
        return replace(reading.label, attrs={"symbol": symbol, "module": module})

    def at_exit(reading: Reading) -> None:
        symbol, module = (reading.label.attrs.get(name) for name in ("symbol", "module"))
        if _integer(reading, 0) == 0 and isinstance(symbol, str | None) and isinstance(module, int):
            reading.code.memo(names.Handles).learn(_integer(reading, 1), symbol, module)

    places = [Place(function, argument(0).keep() + reader)]
    yield (call := Call(Label("native", function.name), places, at_entry, rare=True, silent=True))
    stored = RESULT.as_integer(4) + KEPT.load().as_integer()
    yield Annotation([Place(Exits(function), stored, call)], at_exit)


def _by_stub(reading: Reading) -> tuple[str | None, int]:
    return names.of_stub(reading.code, _integer(reading, 0)), 0


def _by_name(reading: Reading) -> tuple[str | None, int]:
    name = string_read(reading.code, *reading.fields[1:])
    return names.as_symbol(name.data) if name and not name.cut else None, _integer(reading, 0)


def _by_kernel(reading: Reading) -> tuple[str | None, int]:
    return reading.code.memo(names.Handles).symbols.get(_integer(reading, 0)), 0


_LOOK_UPS = {
    "cuModuleGetFunction": (argument(1).as_integer() + string_reader(argument(2)), _by_name),
    "cuLibraryGetKernel": (argument(1).as_integer() + string_reader(argument(2)), _by_name),
    "cuKernelGetFunction": (argument(1).as_integer(), _by_kernel),
}
