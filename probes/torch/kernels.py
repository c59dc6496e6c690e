"""The way from an operator through the dispatcher to the routine that does its work."""

import functools
import re
import weakref
from collections.abc import Iterator

from tracer.binary.elf.file import ElfFile
from tracer.binary.elf.symbols import demangle
from tracer.probes.torch import build
from tracer.spec import (
    Annotation,
    Label,
    Place,
    Probe,
    Reading,
)

# Where an operator's work leaves ATen: BLAS, oneDNN, or a kernel chosen for the processor.
_LEAVES = (
    rb"^([sdcz](gemm|gemv|dot[cu]?|trsm|axpy)_|cblas_\w*gemm(_batch|_compute|_bf16bf16f32)?"
    rb"|dnnl_primitive_execute|_ZN2at6native16DispatchStubImpl12get_call_ptrE\w+)$"
)
_KERNEL_IN_WRAPPER = re.compile(
    r"CompileTimeFunctionPointer<.*?&\(?(?:[\w:]|\(anonymous namespace\))*::(\w+)"
)
_dispatch_keys: "weakref.WeakKeyDictionary[ElfFile, build.DispatchKeys]" = (
    weakref.WeakKeyDictionary()
)


def routines(elf: ElfFile) -> Iterator[Probe]:
    leaves = list(map(Place, elf.symbols.functions(_LEAVES)))
    yield Annotation(leaves, _describe_leaf, backtrace=True)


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


def native_frames(reading: Reading) -> list[dict[str, object]]:
    """A dispatcher's wrapper has a name of a thousand characters; its kernel's says as much."""
    named = ((frame, _kernel_name(frame.symbol or "")) for frame in reading.backtrace)
    return [frame._replace(function=name or frame.function).as_attrs() for frame, name in named]


def _describe_leaf(reading: Reading) -> Label | None:
    return (
        reading.label.with_attrs(native_frames=native_frames(reading))
        if reading.backtrace
        else None
    )
