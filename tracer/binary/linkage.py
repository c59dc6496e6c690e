"""Which symbol a call or jump through the PLT or the GOT is bound for."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracer.binary import x86
from tracer.binary.elf import ElfFile, Section
from tracer.binary.symbol_section import STT_FUNC
from tracer.text import decode

_SHT_RELA = 4
_MAX_RELOCATION_SECTIONS = 4
_RELOCATION = np.dtype([("slot", "<u8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])
_CHUNK = _RELOCATION.itemsize << 16
_MAX_TABLE = 256 << 20


@dataclass(frozen=True, slots=True)
class Import:
    name: str
    address: int | None
    """Where this file itself defines the function, if it does."""


class Linkage:
    def __init__(self, elf: ElfFile) -> None:
        self._elf = elf

    def stub_slot(self, address: int) -> int | None:
        return x86.stub_slot(self._elf.read_up_to(address, x86.MAX_STUB_SIZE), address)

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
        row = symbols.rows(numbers.item(position), 1)[0]
        is_defined = row["section"] != 0 and row["info"] & 0xF == STT_FUNC
        name = decode(symbols.name(int(row["name"])))
        return Import(name, int(row["address"]) if is_defined else None)

    def slots_of(self, name: str) -> list[int]:
        slots = self._slots[0].tolist()
        return [slot for slot in slots if (bound := self.import_at(slot)) and bound.name == name]

    def relocated(self, section: Section) -> NDArray[np.uint64]:
        """Its words as if the file were loaded at 0. Imports are 0."""
        words = np.frombuffer(self._elf.read(section.address, section.size & -8), "<u8").copy()
        symbols = self._elf.symbols.dynamic
        addresses = symbols.rows(0, symbols.count)["address"] if symbols else np.zeros(1, "<u8")
        for rows in self._relocations(x86.POINTER_RELOCATIONS):
            indices = (rows["slot"] - np.uint64(section.address)) // np.uint64(8)
            is_inside = (indices < len(words)) & (rows["symbol"] < len(addresses))
            rows = rows.compress(is_inside)
            values = addresses[rows["symbol"]] + rows["addend"].astype(np.uint64)
            words[indices.compress(is_inside)] = values
        return words

    @cached_property
    def _slots(self) -> tuple[NDArray[np.uint64], NDArray[np.uint32]]:
        """Ascending addresses of slots, and the numbers of their symbols."""
        rows = np.concatenate([np.empty(0, _RELOCATION), *self._relocations(x86.SLOT_RELOCATIONS)])
        order = np.argsort(rows["slot"])
        return rows["slot"][order], rows["symbol"][order]

    def _relocations(self, types: tuple[int, ...]) -> Iterator[NDArray[Any]]:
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
