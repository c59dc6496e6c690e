"""The addresses that a file passes to a function, where its code spells them out."""

from collections.abc import Iterator

from tracer.arch.code import disassembler
from tracer.arch.types import Uncertain
from tracer.binary.elf.file import ElfFile
from tracer.binary.sites.body import CodeMap
from tracer.binary.sites.call_sites import references

_MAX_FUNCTION = 4 << 20
_MAX_REMEMBERED_SLOTS = 1024

Arguments = list[int | None]  # the first four, as addresses in the file


class CallsOf:
    """The calls of a function that a file defines or imports."""

    def __init__(self, elf: ElfFile, name: str) -> None:
        self._elf = elf
        self._map = CodeMap(elf)
        imported = self._map.linkage.ways_to(name)
        own = None if imported else elf.symbols.find(name)
        self._bound: dict[int, int | None] = {}
        self._targets = {own.address} if own else imported

    def everywhere(self) -> Iterator[Arguments]:
        decoded_until = 0
        for end in references(self._elf, self._targets, calls_only=True):
            if end > decoded_until and (extent := self._extent(end - 1)):
                decoded_until = extent.stop
                yield from self._within(extent)

    def in_function_at(self, address: int) -> list[Arguments]:
        extent = self._extent(address) if self._targets else None
        return self._within(extent) if extent else []

    def _extent(self, address: int) -> range | None:
        try:
            fde = self._map.unwind.covering(address)
        except Uncertain:
            return None
        return range(fde.start, fde.end) if fde and fde.end - fde.start <= _MAX_FUNCTION else None

    def _within(self, extent: range) -> list[Arguments]:
        code = self._elf.read_up_to(extent.start, len(extent))
        return disassembler.constant_arguments(code, extent.start, self._targets, self._bound_to)

    def _bound_to(self, slot: int) -> int | None:
        if slot not in self._bound:
            if len(self._bound) >= _MAX_REMEMBERED_SLOTS:
                self._bound.clear()
            bound = self._map.linkage.import_at(slot)
            self._bound[slot] = bound.address if bound else None
        return self._bound[slot]
