"""One symbol section and its strings, read piece by piece and never kept whole."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from tracer.binary.elf.headers import Section, SectionedFile

SHT_SYMTAB, SHT_DYNSYM = 2, 11
STT_FUNC, STT_GNU_IFUNC = 2, 10
MAX_NAME = 1 << 16

_SHT_STRTAB = 3
_SHT_GNU_VERSYM = 0x6FFFFFFF
_VERSION_HIDDEN = 0x8000
_MAX_SYMBOLS = 4 << 20
_MAX_STRINGS = 1 << 30
_CHUNK = 1 << 20
_ROWS_PER_CHUNK = 1 << 16
_HEAD, WORD = 32, 4  # bytes of a name that are indexed, and that make one byte of the index

_ROW = np.dtype(
    [
        ("name", "<u4"),
        ("info", "u1"),
        # The visibility in the file. Here: whether a newer version of the symbol replaces it.
        ("superseded", "u1"),
        ("section", "<u2"),
        ("address", "<u8"),
        ("size", "<u8"),
    ]
)
Rows = NDArray[np.void]


class SymbolSection:
    """The rows and names of .symtab or .dynsym."""

    def __init__(self, elf: SectionedFile, section: Section) -> None:
        self._elf = elf
        self._section = section
        self.count = section.size // _ROW.itemsize
        if section.entry_size != _ROW.itemsize or section.link >= len(elf.sections):
            raise elf.bad("a symbol table is corrupt")
        self._strings = elf.sections[section.link]
        if self._strings.type != _SHT_STRTAB:
            raise elf.bad("a symbol table has no names")
        if self.count > _MAX_SYMBOLS or self._strings.size > _MAX_STRINGS:
            raise elf.bad("a symbol table is too large")
        elf.require_range(section.offset, section.size)
        elf.require_range(self._strings.offset, self._strings.size)
        self._heads: NDArray[np.uint64] | None = None
        self._versions = None
        if section.type == SHT_DYNSYM:
            self._versions = next((s for s in elf.sections if s.type == _SHT_GNU_VERSYM), None)

    def rows(self, first: int, count: int) -> Rows:
        count = max(0, min(count, self.count - first))
        content = self._elf.read_at_offset(
            self._section.offset + first * _ROW.itemsize, count * _ROW.itemsize
        )
        rows = np.frombuffer(bytearray(content), _ROW)
        rows["superseded"] = 0
        if self._versions is not None and self._versions.size == 2 * self.count:
            versions = self._elf.read_at_offset(self._versions.offset + 2 * first, 2 * count)
            rows["superseded"] = np.frombuffer(versions, "<u2") >= _VERSION_HIDDEN
        return rows

    def name_and_function(self, number: int) -> tuple[bytes, int | None]:
        """One row's name, and its address if it is a function that this file defines."""
        size = _ROW.itemsize
        content = self._elf.read_at_offset(self._section.offset + number * size, size)
        name, info, _, section, address, _ = np.frombuffer(content, _ROW).item(0)
        return self.name(name), address if section and info & 0xF == STT_FUNC else None

    def defined(self, having: bytes = b"") -> Iterator[Rows]:
        """Batches of the named, defined symbols: at least all whose name has that text."""
        return map(self._only_defined, (rows for _, rows in self._having(having)))

    def defined_from(self, starts: Iterable[bytes]) -> Iterator[Rows]:
        """As `defined`, for the names that begin so. It keeps an index until `drop_index`."""
        if (heads := self._heads) is None:
            heads = self._heads = self._index()
        wanted = [_digest_of_start(start[:_HEAD]) for start in starts]
        for first in range(0, self.count, _ROWS_PER_CHUNK):
            batch = heads[first : first + _ROWS_PER_CHUNK]
            matches = (batch & mask == digest for digest, mask in wanted)
            found = np.flatnonzero(functools.reduce(np.logical_or, matches))
            if len(found):
                low, high = found.item(0), found.item(-1)
                yield self._only_defined(self.rows(first + low, high + 1 - low).take(found - low))

    def drop_index(self) -> None:
        self._heads = None

    def numbers_of(self, name: bytes) -> list[int]:
        """The rows with exactly this name, be they defined or not."""
        return [
            number
            for numbers, rows in self._having(name + b"\0")
            for number, offset in zip(numbers.tolist(), rows["name"].tolist(), strict=True)
            if self.name(offset) == name
        ]

    def name(self, offset: int) -> bytes:
        """Empty if the name is out of bounds or has no end."""
        for size in (512, MAX_NAME):
            name, end, _ = self._read_strings(offset, size).partition(b"\0")
            if end:
                return name
        return b""

    def names(self, ascending_offsets: Iterable[int]) -> Iterator[bytes]:
        # Names may overlap, so a small hostile file could hold terabytes of them.
        allowance = 16 * self._strings.size + _CHUNK
        window, start = b"", 0
        for offset in ascending_offsets:
            end = window.find(0, offset - start)
            if end < 0:
                window, start = self._read_strings(offset, MAX_NAME), offset
                end = window.find(0)
            name = window[offset - start : max(end, 0)]
            allowance -= len(name) if end >= 0 else MAX_NAME
            if allowance < 0:
                raise self._elf.bad("its symbol names are corrupt")
            yield name

    def _only_defined(self, rows: Rows) -> Rows:
        names = rows["name"]
        return rows.compress((rows["section"] != 0) & (names != 0) & (names < self._strings.size))

    def _having(self, text: bytes) -> Iterator[tuple[NDArray[np.intp], Rows]]:
        """Batches of rows with their numbers: at least all whose name has that text."""
        strings = self._strings_having(text) if text else None
        if strings is not None and not len(strings):
            return
        for first in range(0, self.count, _ROWS_PER_CHUNK):
            rows = self.rows(first, _ROWS_PER_CHUNK)
            if strings is None:
                yield first + np.arange(len(rows)), rows
            else:
                found = np.flatnonzero(strings.searchsorted(rows["name"], "right") & 1)
                yield first + found, rows.take(found)

    def _index(self) -> NDArray[np.uint64]:
        """For each row a digest of how its name begins, from one pass over the strings."""
        names = np.empty(self.count, np.uint32)
        for first in range(0, self.count, _ROWS_PER_CHUNK):
            names[first : first + _ROWS_PER_CHUNK] = self.rows(first, _ROWS_PER_CHUNK)["name"]
        order = names.argsort()
        names.sort()
        heads = np.zeros(self.count, np.uint64)
        for start in range(0, self._strings.size, _CHUNK):
            size = min(_CHUNK, self._strings.size - start)
            low, high = names.searchsorted(np.array([start, start + size], np.uint32))
            chunk = self._read_strings(start, size + _HEAD).ljust(size + _HEAD, b"\0")
            at_each_byte = np.ndarray(size, f"S{_HEAD}", chunk, strides=(1,))
            for first in range(low, high, _ROWS_PER_CHUNK):
                batch = slice(first, min(first + _ROWS_PER_CHUNK, high))
                heads[order[batch]] = _digests(at_each_byte[names[batch] - start])
        return heads

    def _read_strings(self, offset: int, size: int) -> bytes:
        size = min(size, self._strings.size - offset)
        return self._elf.read_at_offset(self._strings.offset + offset, size) if size > 0 else b""

    def _strings_having(self, text: bytes) -> NDArray[np.uint32] | None:
        """Ascending pairs of a start and an end; None if so many that they narrow nothing.

        Ranges, since a linker lets one name be the tail of another.
        """
        bounds: list[int] = []
        position = 0
        while position < self._strings.size:
            chunk = self._read_strings(position, _CHUNK)
            whole = chunk.rfind(0) + 1 or len(chunk)
            end = 0
            while (hit := chunk.find(text, end, whole)) >= 0:
                start = max(chunk.rfind(0, end, hit) + 1, end)
                end = chunk.find(0, hit) + 1 or whole
                bounds += (position + start, position + end)
            if len(bounds) > 200_000:
                return None
            position += whole
        return np.array(bounds, np.uint32)


def _digest_of_start(start: bytes) -> tuple[np.uint64, np.uint64]:
    """With the mask of the digest's bytes that its whole words decide."""
    mask = np.uint64((1 << 8 * (len(start) // WORD)) - 1)
    return _digests(np.array([start], f"S{_HEAD}"))[0] & mask, mask


def _digests(heads: NDArray[np.bytes_]) -> NDArray[np.uint64]:
    """Hashes each word of a head to a byte, so heads that begin alike have the same low bytes."""
    hashes: NDArray[np.uint32] = heads.view(np.uint32) * np.uint32(0x9E3779B1) >> 24
    return hashes.astype(np.uint8).view(np.uint64)
