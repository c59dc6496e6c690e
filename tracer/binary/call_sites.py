"""Where a file calls a function that it imports, and where each of those calls comes back."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from tracer.binary.eh_frame import UnwindTable
from tracer.binary.elf import ElfFile
from tracer.binary.site_types import FunctionSites, SiteKind, Uncertain
from tracer.binary.sites import cached_sites

if TYPE_CHECKING:
    from tracer.binary.body import CodeMap

_CHUNK = 1 << 20
_MAX_CODE = 512 << 20
_MAX_CANDIDATES = 4096


def calls_to(elf: ElfFile, name: str) -> list[FunctionSites]:
    """A call that lies in code which cannot be decoded with certainty is left out."""

    def find() -> Iterator[FunctionSites | None]:
        from tracer.binary import x86  # a warm start does not load the disassembler
        from tracer.binary.body import CodeMap

        code_map = CodeMap(elf)
        slots = set(code_map.linkage.slots_of(name))
        # The bytes before a slot's displacement tell a call from the jump in the linker's stub.
        stubs = {
            start
            for end in references(elf, slots)
            for start in range(end - x86.MAX_STUB_SIZE, end)
            if elf.is_code(start) and code_map.linkage.stub_slot(start) in slots
        }
        for end in sorted(references(elf, slots | stubs))[:_MAX_CANDIDATES]:
            yield _call_ending_at(code_map, end, slots | stubs)

    return list(filter(None, cached_sites(elf, f"calls to {name}", find)))


def functions_pointing_to(elf: ElfFile, target: int) -> set[int | None]:
    """The starts of those that call or take this address; None for code of no known function."""
    from tracer.binary import x86

    table = UnwindTable(elf)
    ends = (e for e in references(elf, {target}) if x86.takes_address(elf.read_up_to(e - 7, 3)))
    return {fde.start if (fde := table.covering(end - 1)) else None for end in ends}


def references(elf: ElfFile, targets: set[int]) -> set[int]:
    """The addresses just after each four bytes of code that, as a displacement, lead to one."""
    ends: set[int] = set()
    for segment in elf.segments:
        size = min(segment.filesz, _MAX_CODE) if segment.executable and targets else 0
        for done in range(0, size - 3, _CHUNK):
            code = elf.read(segment.vaddr + done, min(_CHUNK + 3, size - done))
            displacements = np.ndarray((len(code) - 3,), "<i4", code, strides=(1,))
            after = np.arange(len(displacements)) + (segment.vaddr + done + 4)
            ends.update(after[np.isin(after + displacements, list(targets))].tolist())
    return ends


def _call_ending_at(code_map: "CodeMap", end: int, targets: set[int]) -> FunctionSites | None:
    from tracer.binary.body import Part
    from tracer.binary.x86 import Flow

    try:
        if (extent := code_map.extent_around(end)) is None:
            return None
        part = Part(code_map.elf, *extent)
        inside = (target for target in part.targets.values() if part.start <= target < part.end)
        if any(part.index_of(target) is None for target in inside):
            return None
        if not (after := part.index_of(end)) or part.flows.get(after - 1) is not Flow.CALL:
            return None
        if (part.targets.get(after - 1) or part.slot(after - 1)) not in targets:
            return None
        back = part.first_emulated_in_frame(after)
        return FunctionSites(
            part.site(after - 1, SiteKind.ENTRY), (part.site(back, SiteKind.RETURN),)
        )
    except Uncertain:
        return None
