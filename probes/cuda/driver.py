"""What NVIDIA's libcuda.so says about itself in its x86-64 code."""

import json
import weakref
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from tracer.binary.cache import cached
from tracer.binary.elf.file import ElfFile
from tracer.binary.elf.symbols import Symbol
from tracer.binary.sites.types import Uncertain

if TYPE_CHECKING:
    from iced_x86 import Instruction

FILE_PREFIX = "libcuda.so"
# A CUfunction or CUkernel points to a record that begins with its type, 1 or 2, and its name.
HANDLE_TYPES = (1, 2)
NAME_OFFSET = 8

_LONGEST_THUNK = 256
_GETTER_BYTES = 2048
_PROLOGUE = 12  # instructions

_has_names: "weakref.WeakKeyDictionary[ElfFile, bool]" = weakref.WeakKeyDictionary()


def behind_thunks(elf: ElfFile, exports: Sequence[Symbol]) -> list[Symbol]:
    """Driver 535 exports thunks that end in `jmp *slot`, so a call ends in the slot's function."""

    def compute() -> bytes:
        slots = [_slot(elf, export, jumps_only=True) for export in exports]
        return json.dumps(_targets(elf, slots)).encode()

    key = f"{elf.identity} thunks {[export.address for export in exports]}"
    return [
        Symbol(export.name, target, 0) if target else export
        for export, target in zip(exports, json.loads(cached(key, compute)), strict=True)
    ]


def handles_have_names(elf: ElfFile) -> bool:
    """Whether the driver's own two getters take a kernel's name from where we would."""

    def compute() -> bytes:
        getters = elf.symbols.functions(rb"^cu(Func|Kernel)GetName$")
        targets = _targets(elf, [_slot(elf, getter) for getter in getters])
        starts = (target or getter.address for target, getter in zip(targets, getters, strict=True))
        offsets = [_offset_returned(elf, start) for start in starts]
        return json.dumps(offsets == [NAME_OFFSET] * 2).encode()

    if elf not in _has_names:
        _has_names[elf] = json.loads(cached(f"{elf.identity} handles have names", compute))
    return _has_names[elf]


def _decode(elf: ElfFile, address: int, size: int) -> list["Instruction"]:
    from iced_x86 import Decoder  # a warm start does not load the disassembler

    return list(Decoder(64, elf.read_up_to(address, size), ip=address))


def _slot(elf: ElfFile, export: Symbol, jumps_only: bool = False) -> int | None:
    """The pointer through which a short function passes its call on, if there is just one."""
    slots = [
        each.ip_rel_memory_address
        for each in _decode(elf, export.address, export.size * (export.size <= _LONGEST_THUNK))
        if each.is_ip_rel_memory_operand
        and (each.is_jmp_near_indirect or (each.is_call_near_indirect and not jumps_only))
    ]
    return slots[0] if len(slots) == 1 else None


def _targets(elf: ElfFile, slots: Sequence[int | None]) -> list[int | None]:
    from tracer.binary.elf.linkage import Linkage

    pointers = Linkage(elf).own_pointers(list(filter(None, slots)))
    return [pointers.get(slot or 0) for slot in slots]


def _offset_returned(elf: ElfFile, start: int) -> int | None:
    """N, for a function that does `*first = second[N]` in one place only."""
    from iced_x86 import Code, Register

    from tracer.binary.dwarf.eh_frame import UnwindTable

    try:
        extent = UnwindTable(elf).covering(start)
    except Uncertain:
        return None
    if extent is None or extent.start != start:
        return None
    code = _decode(elf, start, min(extent.end - start, _GETTER_BYTES))
    first, second = {Register.RDI}, {Register.RSI}
    for each in code[:_PROLOGUE]:
        for copies in (first, second):
            if each.code in (Code.MOV_RM64_R64, Code.MOV_R64_RM64) and each.op1_register in copies:
                copies |= {each.op0_register} - {Register.NONE}
    offsets = [
        load.memory_displacement
        for load, store in pairwise(code)
        if (load.code, store.code) == (Code.MOV_R64_RM64, Code.MOV_RM64_R64)
        and load.memory_base in second
        and store.memory_base in first
        and load.op0_register == store.op1_register
        and not (load.memory_index or store.memory_index or store.memory_displacement)
    ]
    return offsets[0] if len(offsets) == 1 else None
