"""One virtual function across many classes of a stripped file, found by their RTTI names."""

import json
import re
from itertools import islice

from tracer.binary.cache import cached
from tracer.binary.elf.file import ElfFile
from tracer.binary.elf.rtti import Rtti

_MAX_CLASSES = _MAX_REFERENCES = 256


def vtable_starts(elf: ElfFile, pattern: bytes, count: int) -> dict[str, list[int | None]]:
    """By RTTI name, such as `N2ns4TaskE`: the first `count` entries of the class's main vtable.

    An entry is None unless it is code of this file. A virtual destructor takes two entries.
    """

    def compute() -> bytes:
        if (rtti := Rtti.of(elf)) is None:
            return b"{}"
        words, found = rtti.words, {}
        names = re.finditer(rb"(?:%b)(?=\0)" % pattern, rtti.strings)
        for name in islice(names, _MAX_CLASSES):
            entries = [
                [to if elf.is_code(to) else None for to in words[at + 1 :][:count].tolist()]
                for at in rtti.pointers_to_type_info(name.start(), _MAX_REFERENCES)
                if at and not words[at - 1]  # a main vtable's offset is 0
            ]
            if len(entries := [row for row in entries if len(row) == count and any(row)]) == 1:
                found[name[0].decode("latin-1")] = entries[0]
        return json.dumps(found).encode()

    starts: dict[str, list[int | None]] = json.loads(
        cached(f"{elf.identity} vtable starts {count} {pattern!r}", compute)
    )
    elf.require_unchanged()
    return starts
