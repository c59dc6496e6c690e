"""Where a file calls a function that it imports, and where each of those calls comes back."""

import bisect
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from tracer.arch.types import Flow, Uncertain
from tracer.binary.dwarf.eh_frame import UnwindTable
from tracer.binary.elf.file import ElfFile
from tracer.binary.elf.symbols import Symbol
from tracer.binary.sites.lookup import cached_sites
from tracer.binary.sites.types import FunctionSites, SiteKind

if TYPE_CHECKING:
    from tracer.binary.sites.body import CodeMap

_MAX_CODE = 512 << 20
_MAX_CANDIDATES = 4096
_ANYWHERE = range(1 << 63)


def calls_to(
    elf: ElfFile, name: str, callers: Sequence[Symbol] = (), *, by_jump: bool = False
) -> list[FunctionSites]:
    """Those in `callers`, also of a function of the file's own, or else in the whole file.

    A call that lies in code which cannot be decoded with certainty is left out. With `by_jump` they
    are the tail calls, which do not come back and so have no exit.
    """
    extents = [range(caller.address, caller.address + caller.size) for caller in callers]

    def find() -> Iterator[FunctionSites | None]:
        from tracer.binary.sites.body import CodeMap  # a warm start does not load the disassembler

        code_map = CodeMap(elf)
        targets = code_map.linkage.ways_to(name)
        if callers and (own := elf.symbols.find(name)):
            targets.add(own.address)
        first = min((each.start for each in extents), default=0)
        last = max((each.stop for each in extents), default=_ANYWHERE.stop)
        ends = references(elf, targets, calls_only=not by_jump, within=range(first, last))
        wanted = (end for end in ends if not extents or any(end - 1 in each for each in extents))
        for end in islice(wanted, _MAX_CANDIDATES):
            yield _call_ending_at(code_map, end, targets, Flow.JUMP if by_jump else Flow.CALL)

    return list(filter(None, cached_sites(elf, f"calls to {name} in {extents} {by_jump}", find)))


def functions_pointing_to(elf: ElfFile, target: int) -> set[int | None]:
    """The starts of those that call or take this address; None for code of no known function."""
    table = UnwindTable(elf)
    ends = references(elf, {target}, calls_only=False)
    return {fde.start if (fde := table.covering(end - 1)) else None for end in ends}


def references(
    elf: ElfFile, targets: set[int], calls_only: bool, within: range = _ANYWHERE
) -> Iterator[int]:
    """In order, the ends of what may be instructions that call, jump to or take a target."""
    from tracer.arch.code import disassembler

    text = elf.section_named(".text")  # a segment may hold device code too
    for segment in elf.segments:
        size = min(segment.filesz, _MAX_CODE) if segment.executable and targets else 0
        start = max(segment.vaddr, within.start, text.address if text else 0)
        end = min(segment.vaddr + size, within.stop, text.address + text.size if text else 1 << 63)
        yield from disassembler.references(elf.read, range(start, end), targets, calls_only)


def _call_ending_at(
    code_map: "CodeMap", end: int, targets: set[int], flow: Flow
) -> FunctionSites | None:
    from tracer.binary.sites.body import Part

    try:
        if (extent := code_map.extent_around(end - 1)) is None:
            return None
        part = Part(code_map.elf, *extent)
        inside = (target for target in part.targets.values() if part.start <= target < part.end)
        if any(part.index_of(target) is None for target in inside):
            return None
        index = bisect.bisect_left(part.addresses, end) - 1
        if (
            part.addresses[index] + len(part.code(index)) != end
            or part.flows.get(index) is not flow
        ):
            return None
        if (part.targets.get(index) or part.slot(index)) not in targets:
            return None
        entry = part.site(index, SiteKind.ENTRY)
        if flow is Flow.JUMP:
            return FunctionSites(entry, ())
        if end == part.end:
            return None
        back = part.first_emulated_in_frame(index + 1)
        return FunctionSites(entry, (part.site(back, SiteKind.RETURN),))
    except Uncertain:
        return None
