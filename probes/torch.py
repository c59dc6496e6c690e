"""PyTorch: ATen operators, boxed calls (`torch.ops`, custom operators) and `record_function`."""

import json
import re
from collections.abc import Iterator, Sequence

from tracer.binary.cache import cached
from tracer.binary.elf import ElfFile
from tracer.binary.symbols import Symbol
from tracer.spec import Call, Context, Field, Interval, Label, Place, Probe, argument

# Beside these, `--detail ops` leaves out every operator whose schema returns a view.
_ALLOCATION_AND_METADATA = re.compile(
    r"(new_)?empty(_like|_strided|_permuted)?|resize(_as)?_|set_|_unsafe_view|lift_fresh"
    r"|(as_strided|detach|squeeze|unsqueeze|t|transpose|requires_grad)_"
    r"|(sym_)?(size|stride|numel|storage_offset|is_contiguous)|result_type|can_cast|promote_types"
    r"|is_(complex|conj|floating_point|inference|leaf|neg|pinned|same_size|set_to|signed)"
    r"|_has_compatible_shallow_copy_type|_has_same_storage_numel|output_nr|_version|data"
)
_SCHEMA = re.compile(rb"([\w.]+)\(.*\) -> (.*)")
_VIEW = re.compile(rb"Tensor\([a-z]\)")
_OPERATOR_NAME = re.compile(r"\w+::\w+")


def probes(context: Context) -> Iterator[Probe]:
    if not context.name.startswith(("libtorch_cpu", "libtorch_python")):
        return
    symbols = context.elf.symbols
    boxed = _boxed_calls(context)
    if boxed.copies:
        yield boxed
    if context.name.startswith("libtorch_python"):
        return
    yield from _operators(context)
    if not boxed.copies:
        context.note(f"{context.name} is stripped: calls through torch.ops are not traced.")
    begins = symbols.functions(rb"^_ZN5torch8autograd8profiler25record_function_enter_newE")
    ends = symbols.functions(rb"^_ZN5torch8autograd8profilerL?24record_function_exit_newE")
    if not begins or not ends:
        context.note(f"{context.name} has no symbols for record_function: ranges are not traced.")
        return
    yield Interval(
        Label("range", "(unnamed)"),
        # The result, a handle, is returned in memory; the name is a std::string.
        [Place(f, argument(0).as_key() + argument(1).load().as_string()) for f in begins],
        [Place(f, argument(0).load().as_key()) for f in ends],
        describe=lambda fields: Label("range", fields[0].text()),
        returns_handle=True,
        carrier=boxed if boxed.copies else None,
    )


def _operators(context: Context) -> Iterator[Call]:
    functions = context.elf.symbols.functions(rb"^_ZN2at4_ops\d+\w+4callE")
    structs = {function: name for function in functions if (name := _struct_name(function))}
    if not structs:
        context.note(f"{context.name} has no at::_ops symbols: operators are not traced.")
        return
    schemas = json.loads(
        cached(
            f"torch schemas 2 {context.elf.identity}",
            lambda: json.dumps(_find_schemas(context.elf, set(structs.values()))).encode(),
        )
    )
    for function, struct in structs.items():
        if struct not in schemas:
            yield Call(Label("op", f"at::_ops::{struct}"), [Place(function)])
            continue
        name, overload, is_view = schemas[struct]
        if context.options.detail == "all" or not (
            is_view or _ALLOCATION_AND_METADATA.fullmatch(name)
        ):
            yield Call(_label(f"aten::{name}", overload), [Place(function)])


def _label(name: str, overload: str) -> Label:
    return Label("op", name, {"overload": overload} if overload else {})


def _struct_name(function: Symbol) -> str | None:
    """`add_Tensor` for `at::_ops::add_Tensor::call`."""
    match = re.match(r"_ZN2at4_ops(\d+)", function.name)
    if not match:
        return None
    end = match.end() + int(match[1])
    return function.name[match.end() : end] if function.name.startswith("4callE", end) else None


def _find_schemas(elf: ElfFile, structs: set[str]) -> dict[str, tuple[str, str, bool]]:
    """Name, overload and whether it is a view, by struct.

    A struct's name does not show where the overload begins (`sum_dim_IntList`, `max_pool2d`). The
    schemas that the library registers do: `sum.dim_IntList(Tensor self, …) -> Tensor`.
    """
    heads = {}
    for string in _strings_with(elf, b") -> "):
        if match := _SCHEMA.fullmatch(string):
            heads[match[1].decode()] = bool(_VIEW.fullmatch(match[2].removesuffix(b"[]")))
    schemas: dict[str, tuple[str, str, bool]] = {}
    # The linker stores `cos(…) -> Tensor` as the tail of `acos(…) -> Tensor`. Whole names win.
    for skip in range(max(map(len, heads), default=0)):
        for head, is_view in heads.items():
            name, _, overload = head[skip:].partition(".")
            struct = f"{name}_{overload}" if overload else name
            if struct in structs and name and skip < len(head.partition(".")[0]):
                schemas.setdefault(struct, (name, overload, is_view))
    return schemas


def _strings_with(elf: ElfFile, needle: bytes) -> Iterator[bytes]:
    chunk_size, longest = 1 << 22, 2048
    section = elf.section_named(".rodata")
    size = min(section.size, 1 << 30) if section else 0
    for start in range(0, size, chunk_size - 2 * longest):
        assert section
        chunk = elf.read_at_offset(section.offset + start, min(chunk_size, size - start))
        at = chunk.find(needle)
        while at >= 0:
            begin = chunk.rfind(0, max(at - longest, 0), at)
            end = chunk.find(0, at, at + longest)
            if begin >= 0 and end >= 0:
                yield chunk[begin + 1 : end]
            at = chunk.find(needle, end if end >= 0 else at + longest)


def _boxed_calls(context: Context) -> Call:
    """`Dispatcher::callBoxed` is an inline function, with a copy in each file that uses it."""
    copies = []
    for function in context.elf.symbols.functions(rb"^_ZNK3c1010Dispatcher9callBoxedE"):
        # The clones that GCC makes of it drop `this`, which it does not use.
        handle = argument(0 if re.search(r"\.(isra|constprop)\.", function.name) else 1)
        name = handle.load()  # OperatorHandle → OperatorDef, which begins with two std::strings
        overload = name.load(32 if _has_new_strings(context.elf) else 8)
        copies.append(Place(function, name.load().as_string() + overload.as_string()))
    return Call(Label("op", "(unnamed boxed operator)"), copies, _describe_boxed)


def _has_new_strings(elf: ElfFile) -> bool:
    return bool(elf.symbols.functions(rb"^_ZN5torch3jit\w*St7__cxx1112basic_string"))


def _describe_boxed(fields: Sequence[Field]) -> Label | None:
    name, overload = (field.text() for field in fields)
    is_sound = _OPERATOR_NAME.fullmatch(name) and re.fullmatch(r"\w*", overload)
    return _label(name, overload) if is_sound else None
