"""From a class's name in a stripped file's RTTI to its vtables."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tracer.binary.elf.file import ElfFile

_MAX_SECTION = 128 << 20


@dataclass(frozen=True)
class Rtti:
    """Follows the pointers of a file's C++ type information.

    A type_info is (vtable, name, …), and a vtable is (offset, type_info, functions…).
    """

    strings: bytes  # .rodata
    words: NDArray[np.uint64]  # .data.rel.ro, relocated
    strings_address: int
    words_address: int

    @classmethod
    def of(cls, elf: ElfFile) -> "Rtti | None":
        from tracer.binary.elf.linkage import Linkage  # a warm start loads no disassembler

        strings, tables = elf.section_named(".rodata"), elf.section_named(".data.rel.ro")
        if not strings or not tables or max(strings.size, tables.size) > _MAX_SECTION:
            return None
        words = Linkage(elf).relocated(tables)
        return cls(elf.read(strings.address, strings.size), words, strings.address, tables.address)

    def pointers_to_type_info(self, name_at: int, most: int) -> Iterator[int]:
        """Indices into `words`, for a name in `strings`. Each step follows `most` references."""
        for in_type_info in self._holding(self.strings_address + name_at, most):
            yield from self._holding(self.words_address + 8 * (in_type_info - 1), most)

    def _holding(self, address: int, most: int) -> list[int]:
        return [int(index) for index in np.flatnonzero(self.words == address)[:most]]
