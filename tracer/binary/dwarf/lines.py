"""Reads DWARF line tables with libdw. A script, which debug_info.py runs as a confined child.

    dwarf_lines.py FD lines|entries SECONDS < addresses > {path: [[address, line], ...]}

It imports nothing of the tracer, so that it starts fast.
"""

import ctypes
import json
import os
import resource
import sys
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from ctypes import byref, c_bool, c_char_p, c_int, c_size_t, c_ssize_t, c_uint64, c_void_p

_MAX_HEAP = 2 << 30
_MAX_ANSWER = 32 << 20
_NOBODY = 65534
_EV_CURRENT, _ELF_C_READ_MMAP, _DWARF_C_READ = 1, 8, 0
_DW_AT_COMP_DIR = 0x1B


class _Opaque(ctypes.Array[c_uint64]):
    """The size of a Dwarf_Die, and room for a Dwarf_Attribute."""

    _type_ = c_uint64
    _length_ = 4


_Found = tuple[int, _Opaque, int]  # an address, its compilation unit and its row


class _LineTables:
    def __init__(self, library: ctypes.CDLL, fd: int) -> None:
        self._dw = library
        elf = library.elf_begin(fd, _ELF_C_READ_MMAP, None)
        self._dwarf = library.dwarf_begin_elf(elf, _DWARF_C_READ, None) if elf else None
        self._units = list(self._read_units()) if self._dwarf else []
        if not self._units:
            sys.exit("There is no compilation unit.")

    def lines(self, addresses: list[int]) -> Iterator[_Found]:
        """The row that covers each address."""
        for address in addresses:
            indexed = _Opaque()
            # Clang writes no index of addresses.
            is_indexed = self._dw.dwarf_addrdie(self._dwarf, address, indexed)
            for unit in [indexed] if is_indexed else self._units:
                if self._dw.dwarf_haspc(unit, address) == 1 and (
                    row := self._dw.dwarf_getsrc_die(unit, address)
                ):
                    yield address, unit, row
                    break

    def entries(self, addresses: list[int]) -> Iterator[_Found]:
        """The row that opens the function at each of the ascending addresses."""
        done: set[int] = set()
        for unit in self._units:
            for start, end in self._ranges(unit):
                first, last = bisect_left(addresses, start), bisect_left(addresses, end)
                for address in addresses[first:last]:
                    if address not in done and (row := self._opening_row(unit, address)):
                        done.add(address)
                        yield address, unit, row

    def source(self, unit: _Opaque, row: int) -> tuple[str, int] | None:
        dw, line = self._dw, c_int()
        path = dw.dwarf_linesrc(row, None, None)
        if not path or dw.dwarf_lineno(row, byref(line)) or line.value <= 0:
            return None
        attribute = _Opaque()
        folder = dw.dwarf_formstring(dw.dwarf_attr(unit, _DW_AT_COMP_DIR, attribute))
        # libdw has already put a relative one, as reproducible builds have, before the path.
        if folder and folder.startswith(b"/"):
            path = os.path.join(folder, path)
        return os.path.normpath(path).decode("utf-8", "backslashreplace"), line.value

    def _read_units(self) -> Iterator[_Opaque]:
        position = c_void_p()
        while True:
            unit = _Opaque()
            if self._dw.dwarf_get_units(
                self._dwarf, position, byref(position), None, None, unit, None
            ):
                return
            if any(unit):  # it is cleared for a version that libdw does not know
                yield unit

    def _ranges(self, unit: _Opaque) -> Iterator[tuple[int, int]]:
        base, start, end, position = c_uint64(), c_uint64(), c_uint64(), 0
        results = byref(base), byref(start), byref(end)
        while (position := self._dw.dwarf_ranges(unit, position, *results)) > 0:
            if start.value > 1:  # the linker moves what it discards to 0 or 1
                yield start.value, end.value

    def _opening_row(self, unit: _Opaque, address: int) -> int | None:
        """The first statement there. Later rows at the address may be of inlined code."""
        dw, table, count = self._dw, c_void_p(), c_size_t()
        if dw.dwarf_getsrclines(unit, byref(table), byref(count)):
            return None

        def address_of(index: int) -> int:
            found = c_uint64()
            dw.dwarf_lineaddr(dw.dwarf_onesrcline(table, index), byref(found))
            return found.value

        for index in range(bisect_left(range(count.value), address, key=address_of), count.value):
            if address_of(index) != address:
                break
            row: int = dw.dwarf_onesrcline(table, index)
            is_end, is_statement = c_bool(), c_bool()
            dw.dwarf_lineendsequence(row, byref(is_end))
            dw.dwarf_linebeginstatement(row, byref(is_statement))
            if is_statement and not is_end:
                return row
        return None


def _load() -> ctypes.CDLL:
    library = ctypes.CDLL("libdw.so.1")
    pointer = c_void_p
    for name, result, *arguments in (
        ("elf_begin", pointer, c_int, c_int, pointer),
        ("dwarf_begin_elf", pointer, pointer, c_int, pointer),
        ("dwarf_get_units", c_int, *[pointer] * 7),
        ("dwarf_addrdie", pointer, pointer, c_uint64, pointer),
        ("dwarf_haspc", c_int, pointer, c_uint64),
        ("dwarf_ranges", c_ssize_t, pointer, c_ssize_t, pointer, pointer, pointer),
        ("dwarf_attr", pointer, pointer, c_int, pointer),
        ("dwarf_formstring", c_char_p, pointer),
        ("dwarf_getsrc_die", pointer, pointer, c_uint64),
        ("dwarf_getsrclines", c_int, pointer, pointer, pointer),
        ("dwarf_onesrcline", pointer, pointer, c_size_t),
        ("dwarf_linesrc", c_char_p, pointer, pointer, pointer),
        ("dwarf_lineno", c_int, pointer, pointer),
        ("dwarf_lineaddr", c_int, pointer, pointer),
        ("dwarf_lineendsequence", c_int, pointer, pointer),
        ("dwarf_linebeginstatement", c_int, pointer, pointer),
    ):
        function = getattr(library, str(name))
        function.restype, function.argtypes = result, arguments
    library.elf_version(_EV_CURRENT)
    return library


def _confine(file_size: int, seconds: int) -> None:
    for limit, most in (
        (resource.RLIMIT_AS, file_size + _MAX_HEAP),
        (resource.RLIMIT_CPU, seconds),  # also ends it if the tracer has died
        (resource.RLIMIT_FSIZE, _MAX_ANSWER),
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_NPROC, 0),
        (resource.RLIMIT_NOFILE, 0),  # DWARF can name further files, and libdw would open them
    ):
        _, hard = resource.getrlimit(limit)
        allowed = most if hard == resource.RLIM_INFINITY else min(most, hard)
        resource.setrlimit(limit, (allowed, allowed))
    # Each fails without root, or in a user namespace that lacks the id.
    with suppress(OSError):
        os.setgroups([])
    with suppress(OSError):
        os.setgid(_NOBODY)
    with suppress(OSError):
        os.setuid(_NOBODY)


def _main(fd: int, question: str, seconds: int) -> None:
    library = _load()
    _confine(os.fstat(fd).st_size, seconds)
    addresses = json.load(sys.stdin)
    tables = _LineTables(library, fd)
    find = tables.entries if question == "entries" else tables.lines
    answer: dict[str, list[tuple[int, int]]] = {}
    for address, unit, row in find(addresses):
        if source := tables.source(unit, row):
            answer.setdefault(source[0], []).append((address, source[1]))
    sys.stdout.write(json.dumps(answer))


if __name__ == "__main__":
    _main(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
