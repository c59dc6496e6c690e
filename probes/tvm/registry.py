"""The names of TVM's registered functions and methods, read from a process's own tables.

The tables hang off unnamed statics of libtvm_ffi, so each word of its .bss is tried. Every step is
checked against what the C ABI promises, and a table of another layout yields no names.
"""

import re
import struct
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tracer.binary.sites.call_sites import functions_pointing_to
from tracer.spec import Code

# From tvm/ffi/c_api.h.
_INT, _SMALL_STRING, _OBJECT, _STRING, _FUNCTION, _MAP = 1, 11, 64, 65, 68, 72
OBJECT_HEADER = 24
_ANY = struct.Struct("<iIQ")
_METHOD_INFO = struct.Struct("<QQ40xiIQ")  # name, its length, and the function as an Any
_TYPE_INFO = struct.Struct("<i4xQQ20xi8xQ")  # index, key, its length, methods: count, array
_COLUMN = struct.Struct("<Qii")  # an Any per type, their count, and the first one's type
FUNCTION_CELL = 16  # safe_call and cpp_call, after the header

_MAP_FIELDS = struct.Struct("<8xi12xQQQ")  # type, data, size, slots
_IS_SMALL_MAP = 1 << 63
_BLOCK_SLOTS, _ITEM_SIZE, _FIRST_UNUSED_MARK = 16, 48, 0xFE
_TYPE_TABLE = struct.Struct("<8xQQ40xQQ8xQ")  # types, attribute columns, and the columns' names

_MAX_SEARCHED_BYTES = 8 << 20
_MAX_CLOSURES = 256
_MAX_WATCHED = 16
# For one look at the tables; the wheel's take a tenth of each.
_MAX_READS, _MAX_BYTES = 200_000, 16 << 20
_SAME_BATCH_S = 0.05
_MAX_STATICS = 1 << 16
_MAX_ENTRIES = 1 << 16
_NAME = re.compile(rb"[!-~]{1,200}")


def small_string(raw: bytes) -> str | None:
    """The text of an Any that holds a short string in place."""
    kind, length, _ = _ANY.unpack(raw)
    return as_name(raw[8 : 8 + length]) if kind == _SMALL_STRING and length < 8 else None


def is_string_object(raw: bytes) -> bool:
    return bool(_ANY.unpack(raw)[0] == _STRING)


def as_name(raw: bytes) -> str | None:
    return raw.decode() if _NAME.fullmatch(raw) else None


def cpp_call(cell: bytes | None) -> int:
    """A function's own code; 0 for one from Python or C."""
    return int.from_bytes((cell or b"")[8:], "little")


class _Function(NamedTuple):
    name: str
    cell: bytes | None  # tells it from a later function at the same address


class Registry:
    """The names of one process's registered TVM functions, read from its memory."""

    def __init__(self) -> None:
        self._functions: dict[int, _Function] = {}
        self._sizes: list[bytes | None] = []
        self._watched: list[int] = []  # the words that change when something is registered
        self._closures: dict[int, str | None] = {}
        self.globals: set[str] = set()
        self.is_stale = True
        self._looked_s = self._retry_s = 0.0

    def name_of(self, code: Code, handle: int, cell: bytes) -> str | None:
        if self.is_stale or handle not in self._functions:
            self.refresh(code)
        found = self._functions.get(handle)
        return found.name if found and found.cell == cell else None

    def closure_name(self, code: Code, address: int) -> str | None:
        """After the registered functions that make closures of this code, if nothing else does."""
        if address in self._closures or len(self._closures) >= _MAX_CLOSURES:
            return self._closures.get(address)
        self._closures[address] = None
        for library in code.libraries_mapped():
            elf, bias = library.elf, library.bias
            size = sum(segment.filesz for segment in elf.segments if segment.executable)
            if elf.is_code(address - bias) and size <= _MAX_SEARCHED_BYTES:
                by_code = [(cpp_call(f.cell) - bias, f.name) for f in self._functions.values()]
                makers = functions_pointing_to(elf, address - bias)
                helpers = makers - dict(by_code).keys() - {None}
                if len(helpers) <= 2:
                    callers = (
                        functions_pointing_to(elf, start or 0) or {None} for start in helpers
                    )
                    makers = (makers - helpers).union(*callers)
                names = sorted(name for start, name in by_code if start in makers)
                if 0 < len(names) <= 2 and makers <= dict(by_code).keys():
                    self._closures[address] = f"closure of {' or '.join(names)}"
        return self._closures[address]

    def refresh(self, code: Code) -> None:
        sizes = [code.read(address, 8) for address in self._watched]
        began_s = time.monotonic()
        is_fresh = not self.is_stale or began_s < self._looked_s + _SAME_BATCH_S
        if began_s < self._retry_s or (self._watched and sizes == self._sizes and is_fresh):
            return
        tables = _Tables(code)
        methods, functions = dict(tables.methods()), dict(tables.global_functions())
        cells = {h: tables.read(h + OBJECT_HEADER, FUNCTION_CELL) for h in methods | functions}
        # A process that went meanwhile leaves half a table. What was read before still holds.
        self._looked_s = time.monotonic()
        if not functions or None in cells.values():
            self._retry_s = self._looked_s + 20 * (self._looked_s - began_s)
            return
        self._functions = {
            h: _Function(name, cells[h]) for h, name in (methods | functions).items()
        }
        self.globals = set(functions.values())
        watched = list(tables.counts.items())[:_MAX_WATCHED]
        self._watched, self._sizes = [at for at, _ in watched], [size for _, size in watched]
        self.is_stale = False


class _Tables:
    def __init__(self, code: Code) -> None:
        self._code = code
        self._reads, self._bytes = _MAX_READS, _MAX_BYTES
        self.counts: dict[int, bytes | None] = {}
        self._roots: list[int] = []
        for library in code.libraries_mapped():
            if library.name.startswith("libtvm_ffi.") and (
                bss := library.elf.section_named(".bss")
            ):
                self._roots += self._words(library.bias + bss.address, min(bss.size, _MAX_STATICS))
        self._roots = [root for root in dict.fromkeys(self._roots) if root and not root % 8]

    def read(self, address: int, size: int) -> bytes | None:
        self._reads, self._bytes = self._reads - 1, self._bytes - size
        return self._code.read(address, size) if min(self._reads, self._bytes) >= 0 else None

    def global_functions(self) -> Iterator[tuple[int, str]]:
        for root in self._roots:
            for table in self._words(root, 8):
                for key, (kind, _, entry) in self._items(table):
                    found = kind == _OBJECT and self._method(entry + OBJECT_HEADER)
                    if found and found[1] == key:
                        yield found

    def methods(self) -> Iterator[tuple[int, str]]:
        for root in self._roots:
            if not (fields := self._unpack(_TYPE_TABLE, root)):
                continue
            first, end, columns, columns_end, column_names = fields
            infos = self._words(first, end - first) if 0 < end - first <= 8 * _MAX_ENTRIES else []
            keys = {}
            for index, info in enumerate(infos):
                if not info:
                    continue
                found, text, length, count, array = self._unpack(_TYPE_INFO, info) or [-1] * 5
                if found != index or not (key := self._text(text, length)):
                    break
                keys[index] = key
                for number in range(min(count, 256, self._reads)):
                    if method := self._method(array + number * _METHOD_INFO.size):
                        yield method[0], f"{key}.{method[1]}"
            if keys and 0 < columns_end - columns <= 8 * 1024:
                addresses = self._words(columns, columns_end - columns)
                for name, (kind, _, number) in self._items(column_names):
                    if kind == _INT and number < len(addresses):
                        yield from self._column(addresses[number], name, keys)

    def _column(self, address: int, name: str, keys: dict[int, str]) -> Iterator[tuple[int, str]]:
        array, count, first = self._unpack(_COLUMN, address) or (0, 0, 0)
        raw = self.read(array, count * _ANY.size) if 0 < count <= _MAX_ENTRIES else None
        values = list(_ANY.iter_unpack(raw or b""))
        uses = Counter(values)
        for index, (kind, _, handle) in enumerate(values, first):
            if kind == _FUNCTION and index in keys:
                # One function may serve many types.
                is_shared = uses[values[index - first]] > 1
                yield handle, name if is_shared else f"{keys[index]}.{name}"

    def _method(self, address: int) -> tuple[int, str] | None:
        text, length, kind, _, handle = self._unpack(_METHOD_INFO, address) or [0] * 5
        name = self._text(text, length) if kind == _FUNCTION else None
        return (handle, name) if name else None

    def _items(self, address: int) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Of a Map with string keys."""
        kind, data, size, slots = self._unpack(_MAP_FIELDS, address) or [0] * 4
        if kind != _MAP or not size <= slots & ~_IS_SMALL_MAP <= _MAX_ENTRIES:
            return
        self.counts[address + OBJECT_HEADER + 8] = struct.pack("<Q", size)
        if slots & _IS_SMALL_MAP:
            raw = self.read(data, 2 * _ANY.size * size) or b""
            offsets = list(range(0, len(raw), 2 * _ANY.size))
        else:
            block = _BLOCK_SLOTS * (1 + _ITEM_SIZE)
            raw = self.read(data, -(-slots // _BLOCK_SLOTS) * block) or b""
            offsets = [
                start + _BLOCK_SLOTS + slot * _ITEM_SIZE
                for start in range(0, len(raw), block)
                for slot in range(_BLOCK_SLOTS)
                if raw[start + slot] < _FIRST_UNUSED_MARK
            ]
        for at in offsets:
            if key := self._string(raw[at : at + _ANY.size]):
                yield key, _ANY.unpack_from(raw, at + _ANY.size)

    def _string(self, raw: bytes) -> str | None:
        if not is_string_object(raw):
            return small_string(raw)
        text, length = self._words(_ANY.unpack(raw)[2] + OBJECT_HEADER, 16) or (0, 0)
        return self._text(text, length)

    def _text(self, address: int, length: int) -> str | None:
        return as_name(self.read(address, length) or b"") if 0 < length <= 200 else None

    def _words(self, address: int, size: int) -> list[int]:
        return memoryview(self.read(address, size & -8) or b"").cast("Q").tolist()

    def _unpack(self, layout: struct.Struct, address: int) -> tuple[int, ...] | None:
        raw = self.read(address, layout.size)
        return layout.unpack(raw) if raw else None
