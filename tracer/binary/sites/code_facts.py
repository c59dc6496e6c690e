"""Small facts that are read off a function's code, so that nothing need be assumed of a build."""

import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tracer.arch.types import Uncertain
from tracer.binary.cache import cached
from tracer.binary.elf.file import BadElf, ElfFile
from tracer.binary.elf.symbols import Symbol
from tracer.binary.sites.types import Site, SiteKind

if TYPE_CHECKING:
    from tracer.binary.sites.body import Part

_log = logging.getLogger(__name__)

_MAX_CASES = 1024
_MAX_STRING = 128


def _per_function(
    elf: ElfFile, what: str, functions: Sequence[Symbol], find: Callable[["Part"], Any]
) -> list[Any]:
    """What `find` makes of each function's code; an empty list where that is not certain."""

    def compute() -> bytes:
        from tracer.binary.sites.body import CodeMap  # a warm start does not load the disassembler

        code_map, found = CodeMap(elf), []
        for function in functions:
            try:
                found.append(find(code_map.main_part(function.address, function.size)))
            except (Uncertain, BadElf) as error:
                _log.debug("no %s in %s: %s", what, function.name, error)
                found.append([])
        return json.dumps(found).encode()

    if not functions:
        return []
    extents = repr([(function.address, function.size) for function in functions]).encode()
    key = f"{elf.identity} {what} {hashlib.sha256(extents).hexdigest()}"
    facts: list[Any] = json.loads(cached(key, compute))
    elf.require_unchanged()
    return facts


def indirect_calls(elf: ElfFile, functions: Sequence[Symbol]) -> list[list[tuple[Site, str]]]:
    """For each function, its calls through a register, with the register's name."""

    def find(part: "Part") -> list[tuple[int, str, str]]:
        inside = (target for target in part.targets.values() if part.start <= target < part.end)
        if any(part.index_of(target) is None for target in inside):
            raise Uncertain("a jump into the middle of an instruction")
        calls = ((index, part.called_register(index)) for index in part.flows)
        return [
            (part.addresses[i], part.code(i).hex(), register) for i, register in calls if register
        ]

    return [
        [
            (Site(at, bytes.fromhex(code), False, SiteKind.ENTRY), register)
            for at, code, register in calls
        ]
        for calls in _per_function(elf, "indirect calls", functions, find)
    ]


def constants(elf: ElfFile, name: str) -> set[int]:
    """The field offsets and immediate numbers in the function of that name, if there is one."""
    function = elf.symbols.find(name)
    found = _per_function(elf, "constants", [function] if function else [], lambda p: p.constants())
    return set(found[0]) if found else set()


def switch_strings(elf: ElfFile, name: str) -> list[str | None]:
    """For a function such as `toString(Enum)`: the string that it returns for 0, 1, 2, …"""

    def find(part: "Part") -> list[str | None]:
        strings: list[str | None] = []
        table = next(filter(None, map(part.loaded_address, range(len(part.addresses)))), None)
        while table and len(strings) < _MAX_CASES:
            offset = int.from_bytes(elf.read(table + 4 * len(strings), 4), "little", signed=True)
            if (case := part.index_of(table + offset)) is None:
                break
            text = part.returned_address(case)
            raw = elf.read_up_to(text, _MAX_STRING).partition(b"\0")[0] if text else b""
            strings.append(raw.decode() if raw and raw.isascii() else None)
        return strings

    function = elf.symbols.find(name)
    found = _per_function(elf, "switch strings", [function] if function else [], find)
    return found[0] if found else []
