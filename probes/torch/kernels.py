"""The kernel that the dispatcher chooses for an operator, and short names for native frames."""

import functools
import re
import weakref
from collections.abc import Sequence

from tracer.binary.elf.file import ElfFile
from tracer.binary.elf.symbols import demangle
from tracer.probes.torch import build
from tracer.spec import (
    Label,
    NativeFrame,
    Reading,
)

_KERNEL_IN_WRAPPER = re.compile(
    r"CompileTimeFunctionPointer<.*?&\(?(?:[\w:]|\(anonymous namespace\))*::(\w+)"
)
_QUALIFIED_NAME_REVERSED = re.compile(rf"(?:[\w:]|{re.escape('(anonymous namespace)'[::-1])})+")
_dispatch_keys: "weakref.WeakKeyDictionary[ElfFile, build.DispatchKeys]" = (
    weakref.WeakKeyDictionary()
)


@functools.lru_cache(4096)
def _kernel_name(symbol: str) -> str | None:
    """Of the function that the dispatcher's wrapper was made for. None if it is no such wrapper."""
    if "wrap_kernel_functor_unboxed_" not in symbol:
        return None
    match = _KERNEL_IN_WRAPPER.search(demangle(symbol))
    return match[1] if match else ""


def describe_dispatch(reading: Reading) -> Label | None:
    callee, key_set = reading.fields
    libc10 = reading.code.file_named("libc10.")
    kernel = reading.code.frame_at(callee.integer()) if callee else None
    if not (key_set and libc10 and kernel and kernel.symbol):
        return None
    if (name := _kernel_name(kernel.symbol)) is None:
        return None
    if libc10 not in _dispatch_keys:
        _dispatch_keys[libc10] = build.DispatchKeys(libc10)
    earlier = reading.label.attrs.get("dispatch_keys", [])
    assert isinstance(earlier, list)
    return reading.label.with_attrs(
        dispatch_keys=[*earlier, _dispatch_keys[libc10].highest(key_set.integer()) or "(unknown)"],
        kernel=name or "(a function pointer)",
        kernel_symbol=kernel.symbol,
        kernel_library=kernel.library,
    )


def native_frames(frames: Sequence[NativeFrame]) -> list[dict[str, object]]:
    """The frames as attributes, with names that fit on a line."""
    named = (f._replace(function=_short_name(f.symbol or "") or f.function) for f in frames)
    return [frame.as_attrs() for frame in named]


@functools.lru_cache(4096)
def _short_name(symbol: str) -> str | None:
    """A template's instance has a name of a thousand characters; what it was made for says more."""
    return _kernel_name(symbol) or (lambda_name(demangle(symbol)) if "Ul" in symbol else None)


def lambda_name(demangled: str) -> str | None:
    """`f::(lambda)` for a lambda that is written in `f`, and for a template that only runs one."""
    owner, found, _ = demangled.partition("::'lambda")
    owner = owner.removesuffix(" const")
    if not found or not owner.endswith(")"):
        return None
    owner = _without_last(_without_last(owner, "(", ")"), "<", ">")
    name = _QUALIFIED_NAME_REVERSED.match(owner[::-1])
    return f"{name[0][::-1]}::(lambda)" if name else None


def _without_last(text: str, opening: str, closing: str) -> str:
    """The text up to the bracket that its last character closes."""
    depth = 0
    for at in reversed(range(len(text))):
        depth += (text[at] == closing) - (text[at] == opening)
        if depth == 0:
            return text[:at] if text[at] == opening else text
    return ""
