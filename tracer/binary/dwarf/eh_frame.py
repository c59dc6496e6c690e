"""The unwind table as a second witness: where functions lie, and where they hold a frame."""

import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracer.arch import machine
from tracer.arch.types import Uncertain
from tracer.binary.elf.file import ElfFile
from tracer.binary.lazy import cached_property

_MAX_RECORD = 1 << 20
_MAX_RECORDS = 1 << 22
_USUAL_RECORD = 256  # bytes; nearly all fit, and so take one read
# Version 1, then the encodings that every linker uses for the sorted index.
_FRAME_ADDRESS_AT_CALL = (machine.DWARF_NUMBERS[machine.STACK_POINTER], machine.STACK_ARGUMENTS_AT)
_USUAL_INDEX = b"\x01\x1b\x03\x3b"
_INDEX_HEADER_SIZE = 12
_PC_RELATIVE = 0x10
_FIXED_FORMATS = {0: "<Q", 2: "<H", 3: "<I", 4: "<Q", 10: "<h", 11: "<i", 12: "<q"}

_ADVANCE, _OFFSET = 1, 2
_ADVANCE_SIZES = {0x02: 1, 0x03: 2, 0x04: 4}
_REMEMBER_STATE, _RESTORE_STATE = 0x0A, 0x0B
_DEF_CFA, _DEF_CFA_REGISTER, _DEF_CFA_OFFSET, _DEF_CFA_EXPRESSION = 0x0C, 0x0D, 0x0E, 0x0F
_REGISTER_EXPRESSIONS = (0x10, 0x16)
# Instructions that leave the frame address alone, with their counts of operands.
_OPERAND_COUNTS = {0: 0, 5: 2, 6: 1, 7: 1, 8: 1, 9: 2, 0x11: 2, 0x14: 2, 0x15: 2, 0x2E: 1, 0x2F: 2}


def _leb128(content: Iterator[int]) -> int:
    value = shift = 0
    for byte in content:
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
        if (shift := shift + 7) == 70:
            break
    raise Uncertain("a number in an unwind record has no end")


def _take(content: Iterator[int], size: int) -> bytes:
    taken = bytes(islice(content, min(size, 2 * _MAX_RECORD)))
    if len(taken) != size:
        raise Uncertain("an unwind record is cut short")
    return taken


class _Cursor:
    def __init__(self, content: bytes, address: int) -> None:
        self.content = content
        self.address = address
        self.position = 0

    def take(self, size: int) -> bytes:
        start = self.position
        self.position += size
        if self.position > len(self.content):
            raise Uncertain("an unwind record is cut short")
        return self.content[start : self.position]

    def rest(self) -> bytes:
        return self.content[self.position :]

    def fixed(self, layout: str) -> int:
        value: int = struct.unpack(layout, self.take(struct.calcsize(layout)))[0]
        return value

    def leb128(self) -> int:
        return _leb128(iter(lambda: self.take(1)[0], None))

    def pointer(self, encoding: int) -> int:
        layout = _FIXED_FORMATS.get(encoding & 0xF)
        if layout is None or encoding & 0x70 not in (0, _PC_RELATIVE):
            raise Uncertain("an unwind record has an unknown encoding")
        base = self.address + self.position if encoding & _PC_RELATIVE else 0
        return base + self.fixed(layout)


class _Cie(NamedTuple):
    encoding: int
    is_augmented: bool
    has_handlers: bool
    program: bytes


class Fde(NamedTuple):
    """The unwind record of one function, or of one piece of a function."""

    start: int
    end: int
    has_handlers: bool
    program: bytes

    def is_frameless_at(self, address: int) -> bool:
        """Whether the return address is on top of the stack there, as it is just after a call."""
        program = iter(self.program)
        location, register, offset = self.start, -1, 0
        remembered = []
        for operation in program:
            if location > address:
                break
            if operation >> 6 == _ADVANCE:
                location += operation & 0x3F
            elif operation >> 6 == _OFFSET:
                _leb128(program)
            elif operation >> 6:
                continue
            elif operation in _OPERAND_COUNTS:
                for _ in range(_OPERAND_COUNTS[operation]):
                    _leb128(program)
            elif operation in _ADVANCE_SIZES:
                location += int.from_bytes(_take(program, _ADVANCE_SIZES[operation]), "little")
            elif operation == _DEF_CFA:
                register, offset = _leb128(program), _leb128(program)
            elif operation == _DEF_CFA_REGISTER:
                register = _leb128(program)
            elif operation == _DEF_CFA_OFFSET:
                offset = _leb128(program)
            elif operation == _DEF_CFA_EXPRESSION:
                register = -1
                _take(program, _leb128(program))
            elif operation in _REGISTER_EXPRESSIONS:
                _leb128(program)
                _take(program, _leb128(program))
            elif operation == _REMEMBER_STATE:
                remembered.append((register, offset))
            elif operation == _RESTORE_STATE and remembered:
                register, offset = remembered.pop()
            else:
                raise Uncertain("an unwind record has an unknown instruction")
        return (register, offset) == _FRAME_ADDRESS_AT_CALL


class UnwindTable:
    """Finds the unwind record of an address. Its methods raise Uncertain if that is damaged."""

    def __init__(self, elf: ElfFile) -> None:
        self._elf = elf
        self._cies: dict[int, _Cie] = {}

    def covering(self, address: int) -> Fde | None:
        fde = self.last_starting_by(address)
        return fde if fde is not None and address < fde.end else None

    def last_starting_by(self, address: int) -> Fde | None:
        base, starts, records = self._index
        position = bisect_right(starts, address - base) - 1
        if position < 0:
            return None
        fde = self._fde(self._record(base + records[position]))
        if fde is None or fde.start != base + starts[position]:
            raise Uncertain("the unwind index disagrees with its records")
        return fde

    @cached_property
    def _index(self) -> tuple[int, Sequence[int], Sequence[int]]:
        """An address, and from there the ascending starts of functions, and their records."""
        header = self._elf.eh_frame_header
        head = self._elf.read_up_to(header.vaddr, _INDEX_HEADER_SIZE) if header else b""
        pairs: NDArray[np.int32 | np.int64]
        if header and len(head) == _INDEX_HEADER_SIZE and head.startswith(_USUAL_INDEX):
            count = int.from_bytes(head[8:], "little")
            if count > _MAX_RECORDS:
                raise self._elf.bad(f"it claims {count} unwind records")
            table = self._elf.read(header.vaddr + _INDEX_HEADER_SIZE, 8 * count)
            base, pairs = header.vaddr, np.frombuffer(table, np.int32)
        else:
            base, pairs = 0, np.array(sorted(self._scan()), np.int64).reshape(-1)
        starts, records = pairs[::2], pairs[1::2]
        if np.any(starts[1:] < starts[:-1]):
            raise self._elf.bad("its unwind index is not sorted")
        return base, starts.data, records.data

    def _scan(self) -> list[tuple[int, int]]:
        """For files with no index, such as static executables."""
        section = self._elf.section_named(".eh_frame")
        if section is None:
            return []
        pairs = []
        address = section.address
        try:
            for _ in range(_MAX_RECORDS):
                if address >= section.address + section.size:
                    break
                record = self._record(address)
                if not record.content:
                    break
                fde = self._fde(record)
                if fde is not None and self._elf.is_code(fde.start):
                    pairs.append((fde.start, address))
                address = record.address + len(record.content)
        except Uncertain as error:
            raise self._elf.bad(str(error)) from error
        return pairs

    def _record(self, address: int) -> _Cursor:
        head = self._elf.read_up_to(address, _USUAL_RECORD)
        length = _Cursor(head, address).fixed("<I")
        content = head[4 : 4 + length]
        if len(content) != length:
            content = self._elf.read_up_to(address + 4, min(length, _MAX_RECORD))
        if len(content) != length:
            raise Uncertain("an unwind record is cut short")
        return _Cursor(content, address + 4)

    def _fde(self, record: _Cursor) -> Fde | None:
        distance_to_cie = record.fixed("<I")
        if not distance_to_cie:
            return None
        cie = self._cie(record.address - distance_to_cie)
        start = record.pointer(cie.encoding)
        size = record.pointer(cie.encoding & 0xF)
        augmentation = record.take(record.leb128()) if cie.is_augmented else b""
        has_handlers = cie.has_handlers and any(augmentation)
        return Fde(start, start + size, has_handlers, cie.program + record.rest())

    def _cie(self, address: int) -> _Cie:
        if address not in self._cies:
            if len(self._cies) >= 64:
                self._cies.clear()
            self._cies[address] = _parse_cie(self._record(address))
        return self._cies[address]


def _parse_cie(record: _Cursor) -> _Cie:
    identifier, _version = record.fixed("<I"), record.take(1)
    letters = record.rest().partition(b"\0")[0]
    record.take(len(letters) + 1)
    code_alignment, _data_alignment, _return_register = (record.leb128() for _ in range(3))
    if identifier or code_alignment != 1 or letters[:1] not in b"z" or len(letters) > 8:
        raise Uncertain("an unwind record is of an unknown kind")
    encoding = 0
    augmentation = _Cursor(record.take(record.leb128()) if letters else b"", 0)
    for letter in letters[1:].decode("latin-1"):
        if letter == "R":
            encoding = augmentation.take(1)[0]
        elif letter == "P":
            augmentation.pointer(augmentation.take(1)[0])
        elif letter == "L":
            augmentation.take(1)
        elif letter != "S":
            raise Uncertain("an unwind record is of an unknown kind")
    return _Cie(encoding, bool(letters), b"L" in letters, record.rest())
