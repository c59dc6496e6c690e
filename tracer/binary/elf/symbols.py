"""Finding symbols by name, pattern and address, in files that have half a million of them."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracer.binary.cache import cached
from tracer.binary.elf.headers import SectionedFile
from tracer.binary.elf.names import demangle, short_name
from tracer.binary.elf.patterns import Glob, required_starts, required_text
from tracer.binary.elf.symbol_section import (
    SHT_DYNSYM,
    SHT_SYMTAB,
    STT_FUNC,
    STT_GNU_IFUNC,
    WORD,
    Rows,
    SymbolSection,
)
from tracer.binary.lazy import cached_property
from tracer.model.errors import TracerError
from tracer.model.text import decode, printable

__all__ = ["Symbol", "SymbolTable", "demangle", "is_cold_part", "short_name"]

# A smaller table is read faster than a cache entry is written.
_MIN_SYMBOLS_TO_CACHE = 2000
# How many more names a glob that is past its limit demangles, only to tell the count.
_MAX_DEMANGLED_TO_COUNT = 5000
_MAX_NESTED_FUNCTIONS = 16
# Fewer bytes, such as `_ZN5`, begin too many names to narrow a search.
_MIN_TELLING_START = 8
_SECTION_SHIFT = 31
_STB_LOCAL = 0
_COLD_SUFFIX = re.compile(r"\.cold(?:\.|$)")


class Symbol(NamedTuple):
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
        self._is_indexed = False

    @contextmanager
    def indexed(self) -> Iterator[None]:
        """Speeds up many searches of a large table, for 8 bytes a symbol while it lasts."""
        self._is_indexed = self._is_large()
        try:
            yield
        finally:
            self._is_indexed = False
            for section in self._sections:
                section.drop_index()

    def find(self, name: str) -> Symbol | None:
        """The defined symbol of any type with this raw name."""
        found = self._cached_symbols(f"find {name}", lambda: self._find(name))
        return found[0] if found else None

    def functions(self, pattern: bytes) -> list[Symbol]:
        """True function entries in whose raw name `pattern` is found, by address, once each."""

        def compute() -> list[Symbol]:
            found: dict[int, Symbol] = {}
            for symbol in self._matching(pattern):
                found.setdefault(symbol.address, symbol)
            return [found[address] for address in sorted(found)]

        return self._cached_symbols(f"functions {pattern!r}", compute)

    def has_function(self, pattern: bytes) -> bool:
        """Whether `functions` would find any."""
        first = self._cached_symbols(
            f"first {pattern!r}", lambda: list(islice(self._matching(pattern), 1))
        )
        return bool(first)

    def may_export(self, text: bytes) -> bool:
        """False if no exported name has this text. It spares a search of the larger .symtab."""

        def compute() -> bytes:
            return b"1" if self.dynamic and any(map(len, self.dynamic.defined(text))) else b""

        return bool(self._cached(f"exports {text!r}", compute))

    def glob(self, glob: str, limit: int) -> list[Symbol]:
        """As `functions`, for a shell pattern over plain, mangled or demangled names."""
        return self._cached_symbols(f"glob {limit} {glob}", lambda: self._glob(glob, limit))

    def containing(self, address: int) -> Symbol | None:
        """The function, or cold part of one, whose extent covers `address`."""
        starts, sizes, names = self._extents
        after = bisect_right(starts, address)
        for index in reversed(range(max(0, after - _MAX_NESTED_FUNCTIONS), after)):
            start, size = starts[index], sizes[index]
            if address < start + size:
                section, offset = divmod(names[index], 1 << _SECTION_SHIFT)
                name = self._sections[section].name(offset)
                return Symbol(decode(name), start, size) if name else None
        return None

    def _open_section(self, section_type: int) -> SymbolSection | None:
        section = next((s for s in self._elf.sections if s.type == section_type), None)
        return None if section is None else SymbolSection(self._elf, section)

    def _is_large(self) -> bool:
        return sum(section.count for section in self._sections) >= _MIN_SYMBOLS_TO_CACHE

    def _cached(self, what: str, compute: Callable[[], bytes]) -> bytes:
        return cached(f"{self._elf.identity} {what}", compute) if self._is_large() else compute()

    def _cached_symbols(self, what: str, compute: Callable[[], list[Symbol]]) -> list[Symbol]:
        rows = json.loads(self._cached(what, lambda: json.dumps(compute()).encode()))
        return list(map(Symbol._make, rows))

    def _candidates(
        self, section: SymbolSection, text: bytes, starts: Collection[bytes]
    ) -> Iterator[Rows]:
        """At least the defined symbols whose name has `text` and begins with one of `starts`."""
        shortest = min(map(len, starts))
        if self._is_indexed and shortest >= max(WORD, min(len(text), _MIN_TELLING_START)):
            return section.defined_from(starts)
        return section.defined(text)

    def _matching(self, pattern: bytes) -> Iterator[Symbol]:
        search = re.compile(pattern).search
        return self._entries(required_text(pattern), search, required_starts(pattern))

    def _find(self, name: str) -> list[Symbol]:
        wanted = name.encode("utf-8", "surrogatepass")
        for section in self._sections:
            batches = self._candidates(section, wanted + b"\0", [wanted + b"\0"])
            for found, address, size in _named(section, batches):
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
        self, having: bytes, accept: Callable[[bytes], object], starts: Collection[bytes] = (b"",)
    ) -> Iterator[Symbol]:
        for section in self._sections:
            candidates = self._candidates(section, having, starts)
            batches = (self._code(rows, STT_FUNC) for rows in candidates if len(rows))
            for raw_name, address, size in _named(section, batches):
                if raw_name and accept(raw_name) and not is_cold_part(name := decode(raw_name)):
                    yield Symbol(name, address, size)

    def _code(self, rows: Rows, *types: int) -> Rows:
        addresses = rows["address"]
        in_code = np.zeros(len(rows), bool)
        for segment in self._elf.segments:
            if segment.executable:
                end = segment.vaddr + segment.filesz
                in_code |= (addresses >= segment.vaddr) & (addresses < end)
        has_type = np.logical_or.reduce([rows["info"] & 0xF == each for each in types])
        return rows.compress(in_code & has_type)

    @cached_property
    def _extents(self) -> tuple[Sequence[int], Sequence[int], Sequence[int]]:
        """Ascending starts, with sizes and references to names: 16 bytes a function."""
        packed = memoryview(self._cached("extents", self._pack_extents))
        count = len(packed) // 16
        return (
            packed[: 8 * count].cast("Q"),
            packed[8 * count : 12 * count].cast("I"),
            packed[12 * count :].cast("I"),
        )

    def _pack_extents(self) -> bytes:
        starts, sizes, names = bytearray(), bytearray(), bytearray()
        for number, section in enumerate(self._sections):
            for rows in section.defined():
                rows = self._code(rows, STT_FUNC, STT_GNU_IFUNC)
                rows = rows.compress((rows["size"] > 0) & (rows["size"] < 1 << 32))
                starts += rows["address"].tobytes()
                sizes += rows["size"].astype(np.uint32).tobytes()
                names += (rows["name"] | np.uint32(number << _SECTION_SHIFT)).tobytes()
        if not starts:
            return b""
        first = _first_of_each(np.frombuffer(starts, np.uint64))
        for column, kind in ((starts, np.uint64), (sizes, np.uint32), (names, np.uint32)):
            column[:] = np.frombuffer(column, kind)[first].data
        return b"".join((starts, sizes, names))


def _first_of_each(values: NDArray[np.uint64]) -> NDArray[np.intp]:
    """The `return_index` of `np.unique`, whose stable sort takes four times as long."""
    order = values.argsort()
    ascending = values[order]
    is_new = np.append(True, ascending[1:] != ascending[:-1])
    del ascending
    return np.minimum.reduceat(order, np.flatnonzero(is_new))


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
