"""The rules for leaving a frame, from a file's .eh_frame as libdw reads it.

Only libdw's table reader is used. Its own unwinder falls back on guessing a frame pointer, and
its module layer may ask debuginfod servers.
"""

import ctypes
import mmap
from ctypes import POINTER, byref, c_bool, c_int, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from tracer.binary.elf.file import ElfFile
from tracer.linux import heap
from tracer.model.errors import TracerError

_SECTION_TABLE_FIELDS = ((40, 48), (60, 64))  # e_shoff; e_shnum and e_shstrndx
_EV_CURRENT = 1


class NoLibdw(TracerError):
    """libdw is not installed."""


class Operation(NamedTuple):
    """One step of a DWARF expression. Its operands are unsigned, and wrap."""

    code: int
    first: int
    second: int


Expression = tuple[Operation, ...]


@dataclass(frozen=True)
class Rules:
    """How to find the caller's registers at one instruction."""

    frame_address: Expression  # the stack pointer before the call that made this frame
    saved: dict[int, Expression]  # where the caller's registers are, for those that have a rule
    return_register: int
    is_signal_frame: bool


class _DwarfOp(ctypes.Structure):
    _fields_ = (
        ("atom", ctypes.c_uint8),
        ("number", c_uint64),
        ("number2", c_uint64),
        ("offset", c_uint64),
    )


class FrameTable:
    """A file's unwind rules, through libdw. It maps the file until `close`."""

    def __init__(self, elf: ElfFile, register_count: int) -> None:
        self._library = load()
        self._register_count = register_count
        try:
            self._image = mmap.mmap(elf.fd, 0, access=mmap.ACCESS_COPY)
        except (OSError, ValueError) as error:
            raise elf.bad(f"mapping it failed ({error})") from None
        if elf.eh_frame_header:
            # Going by sections, libdw overlooks an index that comes after its table, as libtorch's
            # does, and spends 0.15 s and 30 MB on a scan. So our private copy has no sections.
            for start, end in _SECTION_TABLE_FIELDS:
                self._image[start:end] = bytes(end - start)
        address = ctypes.addressof(ctypes.c_char.from_buffer(self._image))
        self._elf = self._library.elf_memory(address, len(self._image))
        self._table = self._library.dwarf_getcfi_elf(self._elf) if self._elf else None

    def close(self) -> None:
        if self._table:
            self._library.dwarf_cfi_end(self._table)
        if self._elf:
            self._library.elf_end(self._elf)
        self._table = self._elf = None
        self._image.close()

    def rules_at(self, address: int) -> Rules | None:
        library, frame = self._library, c_void_p()
        if not self._table or library.dwarf_cfi_addrframe(self._table, address, byref(frame)):
            return None
        try:
            is_signal_frame, operations, count = c_bool(), POINTER(_DwarfOp)(), c_size_t()
            result = byref(operations), byref(count)
            return_register = library.dwarf_frame_info(frame, None, None, byref(is_signal_frame))
            if return_register < 0 or library.dwarf_frame_cfa(frame, *result) or not count.value:
                return None
            frame_address = _expression(operations[: count.value])
            saved = {}
            scratch = (_DwarfOp * 3)()
            for register in range(self._register_count):
                if library.dwarf_frame_register(frame, register, scratch, *result):
                    return None
                if count.value:
                    saved[register] = _expression(operations[: count.value])
            return Rules(frame_address, saved, return_register, is_signal_frame.value)
        finally:
            heap.free(frame)


def _expression(operations: list[_DwarfOp]) -> Expression:
    return tuple(Operation(op.atom, op.number, op.number2) for op in operations)


@cache
def load() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libdw.so.1")  # which brings libelf
    except OSError:
        raise NoLibdw(
            "libdw is not installed.", "Install it with `sudo apt-get install libdw1`."
        ) from None
    pointer = c_void_p
    for name, result, *arguments in (
        ("elf_memory", pointer, pointer, c_size_t),
        ("elf_end", c_int, pointer),
        ("dwarf_getcfi_elf", pointer, pointer),
        ("dwarf_cfi_end", c_int, pointer),
        ("dwarf_cfi_addrframe", c_int, pointer, c_uint64, pointer),
        ("dwarf_frame_info", c_int, pointer, pointer, pointer, pointer),
        ("dwarf_frame_cfa", c_int, pointer, pointer, pointer),
        ("dwarf_frame_register", c_int, pointer, c_int, pointer, pointer, pointer),
    ):
        function = getattr(library, str(name))
        function.restype, function.argtypes = result, arguments
    library.elf_version(_EV_CURRENT)
    return library
