"""The virtual functions of a class in a stripped file, found from the name in its RTTI."""

import json
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from tracer.arch.types import Uncertain
from tracer.binary.cache import cached
from tracer.binary.elf.file import ElfFile
from tracer.binary.elf.rtti import Rtti
from tracer.binary.elf.symbols import Symbol
from tracer.model.text import decode

_MAX_SLOTS = 256
_MAX_TEXT = 400
_MAX_NAME_COPIES = 8


class Virtual(NamedTuple):
    """A virtual function. It has no name, but its assertions often spell it."""

    function: Symbol
    texts: list[str]  # those that its code points to and that contain the class's plain name
    constants: list[int]  # its field offsets and immediate numbers


def virtual_functions(elf: ElfFile, mangled_class: str, plain_class: str) -> list[Virtual]:
    def compute() -> bytes:
        from tracer.binary.sites.body import Body, CodeMap  # a warm start loads no disassembler

        code_map, found = CodeMap(elf), []
        for address in dict.fromkeys(_slots(elf, mangled_class)):
            try:
                body = Body(code_map, address, 0)
            except Uncertain:
                continue
            pointed = {at for part in body.parts for at in part.mentioned_addresses(True)}
            texts = (decode(elf.read_up_to(at, _MAX_TEXT).partition(b"\0")[0]) for at in pointed)
            own = sorted(text for text in texts if plain_class in text)
            found.append((address, body.main.end - address, own, body.main.constants()))
        return json.dumps(found).encode()

    rows = json.loads(cached(f"{elf.identity} virtuals {mangled_class} {plain_class}", compute))
    elf.require_unchanged()
    return [Virtual(Symbol(plain_class, at, size), *facts) for at, size, *facts in rows]


def _slots(elf: ElfFile, mangled_class: str) -> Iterator[int]:
    if (rtti := Rtti.of(elf)) is None:
        return
    name, at = mangled_class.encode() + b"\0", -1
    for _ in range(_MAX_NAME_COPIES):
        if (at := rtti.strings.find(name, at + 1)) < 0:
            return
        for in_vtable in rtti.pointers_to_type_info(at, _MAX_NAME_COPIES):
            slots = rtti.words[in_vtable + 1 :][:_MAX_SLOTS].tolist()
            # An imported function reads as 0, so the next vtable's type_info marks the end.
            yield from filter(None, takewhile(lambda a: not a or elf.is_code(a), slots))
