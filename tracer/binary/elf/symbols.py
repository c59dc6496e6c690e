"""Finding symbols by name, pattern and address, in files that have half a million of them."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tracer.binary.cache import cached
from tracer.binary.elf.headers import SectionedFile
from tracer.binary.elf.names import demangle, short_name
from tracer.binary.elf.patterns import Glob, required_text
from tracer.binary.elf.symbol_section import (
    SHT_DYNSYM,
    SHT_SYMTAB,
    STT_FUNC,
    STT_GNU_IFUNC,
    Rows,
    SymbolSection,
)
from tracer.binary.lazy import cached_property
from tracer.model.errors import TracerError
from tracer.model.text import decode, printable

__all__ = ["Symbol", "SymbolTable", "demangle", "is_cold_part", "short_name"]

# A smaller table is read faster than a cache entry is written.
_MIN_SYMBOLS_TO_CACHE = 20_000
# How many more names a glob that is past its limit demangles, only to tell the count.
_MAX_DEMANGLED_TO_COUNT = 5000
_MAX_NESTED_FUNCTIONS = 16
_SECTION_SHIFT = 31
_STB_LOCAL = 0
_COLD_SUFFIX = re.compile(r"\.cold(?:\.|$)")


@dataclass(frozen=True, slots=True)
class Symbol:
    """A name in a file, with the extent that it stands for."""

    name: str
    address: int
    size: int


def is_cold_part(name: str) -> bool:
    """Whether this is the rarely run piece of a function, which is jumped to and never called."""
    return ".cold" in name and _COLD_SUFFIX.search(name) is not None


class SymbolTable:
    """.dynsym and .symtab together. Of several names for one address, an exported one wins."""

    def __init__(self, elf: SectionedFile) -> None:
        self._elf = elf
        self.dynamic = self._open_section(SHT_DYNSYM)
        full = self._open_section(SHT_SYMTAB)
        self.is_stripped = full is None
        self._sections = [section for section in (self.dynamic, full) if section is not None]

    def find(self, name: str) -> Symbol | None:
        """The defined symbol of any type with this raw name."""
        found = self._cached_symbols(f"find {name}", lambda: self._find(name))
        return found[0] if found else None

    def functions(self, pattern: bytes) -> list[Symbol]:
        """True function entries in whose raw name `pattern` is found, by address, once each."""
        search = re.compile(pattern).search

        def compute() -> list[Symbol]:
            found: dict[int, Symbol] = {}
            for name, address, size in self._entries(required_text(pattern), search):
                found.setdefault(address, Symbol(name, address, size))
            return [found[address] for address in sorted(found)]

        return self._cached_symbols(f"functions {pattern!r}", compute)

    def glob(self, glob: str, limit: int) -> list[Symbol]:
        """As `functions`, for a shell pattern over plain, mangled or demangled names."""
        return self._cached_symbols(f"glob {limit} {glob}", lambda: self._glob(glob, limit))

    def containing(self, address: int) -> Symbol | None:
        """The function, or cold part of one, whose extent covers `address`."""
        if not 0 <= address < 1 << 64:
            return None
        starts, sizes, names = self._extents
        after = int(starts.searchsorted(np.uint64(address), "right"))
        for index in reversed(range(max(0, after - _MAX_NESTED_FUNCTIONS), after)):
            start, size = starts.item(index), sizes.item(index)
            if address < start + size:
                section, offset = divmod(names.item(index), 1 << _SECTION_SHIFT)
                name = self._sections[section].name(offset)
                return Symbol(decode(name), start, size) if name else None
        return None

    def _open_section(self, section_type: int) -> SymbolSection | None:
        section = next((s for s in self._elf.sections if s.type == section_type), None)
        return None if section is None else SymbolSection(self._elf, section)

    def _cached(self, what: str, compute: Callable[[], bytes]) -> bytes:
        if sum(section.count for section in self._sections) < _MIN_SYMBOLS_TO_CACHE:
            return compute()
        return cached(f"{self._elf.identity} {what}", compute)

    def _cached_symbols(self, what: str, compute: Callable[[], list[Symbol]]) -> list[Symbol]:
        def encode() -> bytes:
            return json.dumps([(s.name, s.address, s.size) for s in compute()]).encode()

        return [Symbol(*fields) for fields in json.loads(self._cached(what, encode))]

    def _find(self, name: str) -> list[Symbol]:
        wanted = name.encode("utf-8", "surrogatepass")
        for section in self._sections:
            for found, address, size in _named(section, section.defined(wanted + b"\0")):
                if found == wanted:
                    return [Symbol(name, address, size)]
        return []

    def _glob(self, glob: str, limit: int) -> list[Symbol]:
        pattern = Glob(glob)
        longest, *others = pattern.required_texts or [b""]
        found: list[Symbol] = []
        addresses: set[int] = set()
        may_demangle = _MAX_DEMANGLED_TO_COUNT
        candidates = self._entries(longest, lambda name: all(map(name.__contains__, others)))
        for name, address, size in candidates:
            if address in addresses:
                continue
            if not pattern.matches_raw(name):
                may_demangle -= len(addresses) > limit
                if may_demangle < 0:
                    break
                if not pattern.matches_demangled(name):
                    continue
            addresses.add(address)
            if len(addresses) <= limit:
                found.append(Symbol(name, address, size))
        if len(addresses) > limit:
            count = f"at least {len(addresses)}" if may_demangle < 0 else len(addresses)
            raise TracerError(
                f"'{printable(glob)}' matches {count} functions in {printable(self._elf.path)}, "
                f"and the limit is {limit}.",
                "Use a narrower pattern.",
            )
        return sorted(found, key=lambda symbol: symbol.address)

    def _entries(
        self, having: bytes, accept: Callable[[bytes], object]
    ) -> Iterator[tuple[str, int, int]]:
        for section in self._sections:
            batches = (self._code(rows, STT_FUNC) for rows in section.defined(having))
            for raw_name, address, size in _named(section, batches):
                if raw_name and accept(raw_name) and not is_cold_part(name := decode(raw_name)):
                    yield name, address, size

    def _code(self, rows: Rows, *types: int) -> Rows:
        addresses = rows["address"]
        in_code = np.zeros(len(rows), bool)
        for segment in self._elf.segments:
            if segment.executable:
                end = segment.vaddr + segment.filesz
                in_code |= (addresses >= segment.vaddr) & (addresses < end)
        return rows.compress(in_code & np.isin(rows["info"] & 0xF, types))

    @cached_property
    def _extents(self) -> tuple[NDArray[np.uint64], NDArray[np.uint32], NDArray[np.uint32]]:
        """Ascending starts, with sizes and references to names: 16 bytes a function."""
        packed = self._cached("extents", self._pack_extents)
        count = len(packed) // 16
        return (
            np.frombuffer(packed, np.uint64, count),
            np.frombuffer(packed, np.uint32, count, 8 * count),
            np.frombuffer(packed, np.uint32, count, 12 * count),
        )

    def _pack_extents(self) -> bytes:
        starts, sizes, names = [], [], []
        for number, section in enumerate(self._sections):
            for rows in section.defined():
                rows = self._code(rows, STT_FUNC, STT_GNU_IFUNC)
                rows = rows.compress((rows["size"] > 0) & (rows["size"] < 1 << 32))
                starts.append(rows["address"].copy())
                sizes.append(rows["size"].astype(np.uint32))
                names.append(rows["name"] | np.uint32(number << _SECTION_SHIFT))
        if not starts:
            return b""
        _, first = np.unique(np.concatenate(starts), return_index=True)
        return b"".join(np.concatenate(c)[first].tobytes() for c in (starts, sizes, names))


def _named(section: SymbolSection, batches: Iterable[Rows]) -> Iterator[tuple[bytes, int, int]]:
    """Name, address and size: current global symbols first, then old versions and local ones."""
    filled = [rows for rows in batches if len(rows)]
    if not filled:
        return
    rows = np.concatenate(filled)
    del filled
    lesser = (rows["superseded"] != 0) | (rows["info"] >> 4 == _STB_LOCAL)
    for members in (np.flatnonzero(~lesser), np.flatnonzero(lesser)):
        order = members[np.argsort(rows["name"][members], kind="stable")]
        # A memoryview yields plain integers without a list of them all.
        offsets, addresses, sizes = (
            rows[field][order].data for field in ("name", "address", "size")
        )
        yield from zip(section.names(offsets), addresses, sizes, strict=True)
