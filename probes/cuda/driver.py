"""What NVIDIA's libcuda.so says about itself in its own code."""

import json
import logging
import weakref
from collections.abc import Sequence

from tracer.arch.types import Uncertain
from tracer.binary.cache import cached
from tracer.binary.elf.file import ElfFile
from tracer.binary.elf.symbols import Symbol

_log = logging.getLogger(__name__)

FILE_PREFIX = "libcuda.so"
# A CUfunction or CUkernel points to a record that begins with its type, 1 or 2, and its name.
HANDLE_TYPES = (1, 2)
NAME_OFFSET = 8

_MAX_THUNK_SIZE = 256
_GETTER_BYTES = 2048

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


def _slot(elf: ElfFile, export: Symbol, jumps_only: bool = False) -> int | None:
    """The pointer through which a short function passes its call on, if there is just one."""
    from tracer.arch.code import disassembler  # a warm start does not load it

    code = elf.read_up_to(export.address, export.size) if export.size <= _MAX_THUNK_SIZE else b""
    slots = disassembler.slots_used(code, export.address, jumps_only)
    return slots[0] if len(slots) == 1 else None


def _targets(elf: ElfFile, slots: Sequence[int | None]) -> list[int | None]:
    from tracer.binary.elf.linkage import Linkage

    pointers = Linkage(elf).own_pointers(list(filter(None, slots)))
    return [pointers.get(slot or 0) for slot in slots]


def _offset_returned(elf: ElfFile, start: int) -> int | None:
    """N, for a function that does `*first = second[N]` in one place only."""
    from tracer.arch.code import disassembler
    from tracer.binary.dwarf.eh_frame import UnwindTable

    try:
        extent = UnwindTable(elf).covering(start)
    except Uncertain:
        _log.debug("no unwind record for a getter of %s", elf.path, exc_info=True)
        return None
    if extent is None or extent.start != start:
        return None
    code = elf.read_up_to(start, min(extent.end - start, _GETTER_BYTES))
    return disassembler.getter_offset(code, start)
