"""One virtual function across many classes of a stripped file, found by their RTTI names."""

import json
import re
from itertools import islice

import numpy as np

from tracer.binary.cache import cached
from tracer.binary.elf import ElfFile

_MAX_SECTION = 128 << 20
_MAX_CLASSES = _MAX_REFERENCES = 256


def vtable_starts(elf: ElfFile, pattern: bytes, count: int) -> dict[str, list[int | None]]:
    """By RTTI name, such as `N2ns4TaskE`: the first `count` entries of the class's main vtable.

    An entry is None unless it is code of this file. A virtual destructor takes two entries.
    """

    def compute() -> bytes:
        from tracer.binary.linkage import Linkage  # a warm start loads no disassembler

        strings, tables = elf.section_named(".rodata"), elf.section_named(".data.rel.ro")
        if not strings or not tables or max(strings.size, tables.size) > _MAX_SECTION:
            return b"{}"
        words, found = Linkage(elf).relocated(tables), {}

        def holding(address: int) -> list[int]:
            return [int(at) for at in np.flatnonzero(words == address)[:_MAX_REFERENCES]]

        names = re.finditer(rb"(?:%b)(?=\0)" % pattern, elf.read(strings.address, strings.size))
        for name in islice(names, _MAX_CLASSES):
            # A type_info is (vtable, name, base), and a main vtable is (0, type_info, functions…).
            entries = [
                [to if elf.is_code(to) else None for to in words[at + 1 :][:count].tolist()]
                for at_name in holding(strings.address + name.start())
                for at in holding(tables.address + 8 * (at_name - 1))
                if at and not words[at - 1]
            ]
            if len(entries := [row for row in entries if len(row) == count and any(row)]) == 1:
                found[name[0].decode("latin-1")] = entries[0]
        return json.dumps(found).encode()

    starts: dict[str, list[int | None]] = json.loads(
        cached(f"{elf.identity} vtable starts {count} {pattern!r}", compute)
    )
    elf.require_unchanged()
    return starts
