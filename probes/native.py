"""Any native code: the functions that `--probe` names, C++ exceptions, and the loader."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from tracer.binary.dwarf.debug_info import sources_of
from tracer.binary.elf.symbols import demangle, short_name
from tracer.model import notes
from tracer.model.options import UserProbe
from tracer.spec import Call, Context, Hook, Label, Place, Probe

MAX_FUNCTIONS_PER_GLOB = 5000


def probes(context: Context) -> Iterator[Probe]:
    wanted = [probe for probe in context.options.probes if names_file(probe, context.name)]
    # A probed library may carry its own copy of the C++ runtime.
    if wanted or context.name.startswith(("libstdc++", "libc++abi")):
        yield from (Hook("catch", f) for f in context.elf.symbols.functions(b"^__cxa_begin_catch$"))
    if context.options.hold_at_load and context.name.startswith("ld-"):
        yield from (Hook("load", f) for f in context.elf.symbols.functions(b"^_dl_debug_state$"))
    for probe in wanted:
        functions = context.elf.symbols.glob(probe.glob, MAX_FUNCTIONS_PER_GLOB)
        if not functions:
            context.note(_no_match(context, probe.glob))
        sources = sources_of(context.elf, [function.address for function in functions])
        for function in functions:
            attrs: dict[str, object] = {
                "library": context.name,
                "signature": demangle(function.name),
                "symbol": function.name,
            }
            if source := sources.get(function.address):
                attrs["file"], attrs["line"] = source
            label = Label("native", short_name(function.name), attrs)
            yield Call(label, [Place(function)], nests=True)


def names_file(probe: UserProbe, name: str) -> bool:
    """`libm`, `libm.so` and `libm.so.*` all name `libm.so.6`."""
    pattern = probe.library.rpartition("/")[2]
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def _no_match(context: Context, glob: str) -> notes.Note:
    is_stripped = context.elf.symbols.is_stripped
    cause = "it is stripped, so only exports are known" if is_stripped else "inlined?"
    command = f"nm {'-CD' if is_stripped else '-C'} --defined-only {context.elf.path}"
    return notes.NoFunctionMatches(context.name, glob, cause, command)
