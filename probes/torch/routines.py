"""The routine that does an operator's work, and the native frames that lead to it.

No single function marks that place, so several are watched, and the most telling one that an
operator passes wins: a kernel is looked up, starts a parallel region, runs a loop, calls a library.
"""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from tracer.binary.elf.file import ElfFile
from tracer.probes.torch.kernels import native_frames
from tracer.spec import RESULT, Annotation, Exits, Label, Place, Probe, Reader, Reading, argument


class _Sign(NamedTuple):
    """Functions whose call shows where the work is."""

    kind: str
    pattern: bytes
    does_work: bool = True  # itself; else its caller does, or the function that `reader` gives
    reader: Reader = ()
    at_exit: bool = False


_ONEDNN = rb"^_ZNK4dnnl4impl%b\w+7executeERKNS0_10exec_ctx_tE$"
# From the least telling to the most.
_SIGNS = (
    _Sign("operator", rb"^_ZN2at6native\d+structured_\w+4implE\w+$"),
    _Sign(
        "kernel",
        rb"^_ZN2at6native16DispatchStubImpl12get_call_ptrE\w+$",
        does_work=False,
        reader=RESULT.as_integer(),
        at_exit=True,
    ),
    # at::parallel_for calls this, also where it runs on one thread.
    _Sign("parallel", rb"^_ZN2at8internal14set_thread_numEi$", does_work=False),
    _Sign(
        "loop",
        rb"^_ZNK2at18TensorIteratorBase15serial_for_eachEN3c1012function_ref\w+$",
        does_work=False,
        reader=argument(1).as_integer(),
    ),
    _Sign("reorder", _ONEDNN % rb"\w*reorder"),
    _Sign(
        "blas",
        rb"^([sdcz](gemm|gemv|dot[cu]?|trsm|axpy)_|cblas_\w*gemm(_batch|_compute|_bf16bf16f32)?"
        rb"|dnnl_(sgemm|gemm_\w+|brgemm_execute))$",
    ),
    _Sign("onednn", _ONEDNN % rb"(?!\w*reorder)"),
)
_CHOOSES_A_KERNEL = re.compile("_fused_sdp_choice")
# Some signs are hundreds of functions. As probes of their own, only those in use go into windows.
_MAX_IN_GROUP = 64


def probes(elf: ElfFile) -> Iterator[Probe]:
    for rank, sign in enumerate(_SIGNS):
        functions = {each.address: each for each in elf.symbols.functions(sign.pattern)}.values()
        places = [Place(Exits(each) if sign.at_exit else each, sign.reader) for each in functions]
        describe = functools.partial(_describe, sign)
        for group in [[place] for place in places] if len(places) > _MAX_IN_GROUP else [places]:
            yield Annotation(group, describe, backtrace=True, rank=rank)


def _describe(sign: _Sign, reading: Reading) -> Label | None:
    frames = list(reading.backtrace if sign.does_work else reading.backtrace[1:])
    if sign.reader and (pointer := reading.fields[0]):
        frames.insert(0, reading.code.frame_at(pointer.integer()))
    found = native_frames(frames)
    if not found or _CHOOSES_A_KERNEL.search(frames[0].symbol or ""):
        return None
    label = reading.label
    if label.attrs.get("routine_kind") != sign.kind:
        attrs = {name: value for name, value in label.attrs.items() if name != "more_routines"}
        return Label(label.kind, label.name, attrs).with_attrs(
            routine_kind=sign.kind, native_frames=found
        )
    first, more = label.attrs["native_frames"], label.attrs.get("more_routines", [])
    assert isinstance(first, list) and isinstance(more, list)
    is_new = all(frame.get("function") != found[0].get("function") for frame in (first[0], *more))
    return label.with_attrs(more_routines=[*more, found[0]]) if is_new else None
