"""Which symbol a call or jump through the PLT or the GOT is bound for."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracer.arch import machine
from tracer.binary.elf.file import ElfFile
from tracer.binary.elf.headers import Section
from tracer.binary.lazy import cached_property
from tracer.model.text import decode

_SHT_RELA = 4
_MAX_RELOCATION_SECTIONS = 4
_RELOCATION = np.dtype([("slot", "<u8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])
_CHUNK = _RELOCATION.itemsize << 16
_MAX_TABLE = 256 << 20
_STUB_SECTIONS = (".plt", ".plt.sec", ".plt.got")
_MAX_STUBS = 4 << 20
_STUB_ALIGNMENT = 8


class Import(NamedTuple):
    """The symbol that a slot of the GOT is bound to."""

    name: str
    address: int | None
    """Where this file itself defines the function, if it does."""


class Linkage:
    """Reads a file's relocations and the linker's stubs."""

    def __init__(self, elf: ElfFile) -> None:
        self._elf = elf

    def stub_slot(self, address: int) -> int | None:
        return machine.stub_slot(self._elf.read_up_to(address, machine.MAX_STUB_SIZE), address)

    def import_at(self, slot: int) -> Import | None:
        symbols = self._elf.symbols.dynamic
        slots, numbers = self._slots
        if symbols is None or slot < 0:
            return None
        position = int(slots.searchsorted(np.uint64(slot)))
        if position == len(slots) or slots.item(position) != slot:
            return None
        if numbers.item(position) >= symbols.count:
            raise self._elf.bad("a relocation names a symbol that does not exist")
        name, function = symbols.name_and_function(numbers.item(position))
        return Import(decode(name), function)

    def ways_to(self, name: str) -> set[int]:
        """The slots of an imported function, and the linker's stubs that jump through them."""
        symbols = self._elf.symbols.dynamic
        named = symbols.numbers_of(name.encode()) if symbols else []
        slots = set(self._slots[0][np.isin(self._slots[1], named)].tolist()) if named else set()
        stubs = set()
        for section in filter(None, map(self._elf.section_named, _STUB_SECTIONS if slots else ())):
            code = self._elf.read_up_to(section.address, min(section.size, _MAX_STUBS))
            for at in range(0, len(code), _STUB_ALIGNMENT):
                if (
                    machine.stub_slot(code[at : at + machine.MAX_STUB_SIZE], section.address + at)
                    in slots
                ):
                    stubs.add(section.address + at)
        return slots | stubs

    def own_pointers(self, slots: Collection[int]) -> dict[int, int]:
        """The addresses in this file that the loader puts into those slots."""
        found: dict[int, int] = {}
        for rows in self._relocations((machine.RELATIVE_RELOCATION,)) if slots else ():
            rows = rows.compress(np.isin(rows["slot"], list(slots)))
            found.update(zip(rows["slot"].tolist(), rows["addend"].tolist(), strict=True))
        return found

    def relocated(self, section: Section) -> NDArray[np.uint64]:
        """Its words as if the file were loaded at 0. Imports are 0."""
        content = self._elf.read(section.address, section.size & -8)
        words: NDArray[np.uint64] = np.frombuffer(content, "<u8").copy()
        symbols = self._elf.symbols.dynamic
        addresses = symbols.rows(0, symbols.count)["address"] if symbols else np.zeros(1, "<u8")
        for rows in self._relocations(machine.POINTER_RELOCATIONS):
            indices = (rows["slot"] - np.uint64(section.address)) // np.uint64(8)
            is_inside = (indices < len(words)) & (rows["symbol"] < len(addresses))
            rows = rows.compress(is_inside)
            values = addresses[rows["symbol"]] + rows["addend"].astype(np.uint64)
            words[indices.compress(is_inside)] = values
        return words

    @cached_property
    def _slots(self) -> tuple[NDArray[np.uint64], NDArray[np.uint32]]:
        """Ascending addresses of slots, and the numbers of their symbols."""
        rows = np.concatenate(
            [np.empty(0, _RELOCATION), *self._relocations(machine.SLOT_RELOCATIONS)]
        )
        order = np.argsort(rows["slot"])
        return rows["slot"][order], rows["symbol"][order]

    def _relocations(self, types: Sequence[int]) -> Iterator[NDArray[Any]]:
        # Tables that the loader does not see have no address.
        tables = [s for s in self._elf.sections if s.type == _SHT_RELA and s.address]
        for table in tables[:_MAX_RELOCATION_SECTIONS]:
            if table.size % _RELOCATION.itemsize or table.size > _MAX_TABLE:
                raise self._elf.bad("a relocation table is corrupt")
            for done in range(0, table.size, _CHUNK):
                chunk = self._elf.read_at_offset(
                    table.offset + done, min(_CHUNK, table.size - done)
                )
                rows = np.frombuffer(chunk, _RELOCATION)
                yield rows.compress(np.isin(rows["type"], types))
