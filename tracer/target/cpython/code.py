"""Decodes what a code object holds: its names and its line table."""

import struct
from array import array
from bisect import bisect_right
from collections.abc import Iterator

_NO_LINE = -1
_LAST_CODE_POINT = 0x10FFFF
_REPLACEMENT = "\ufffd"

# The forms of an entry in the location table of 3.11 and later. Lower ones keep the line.
_ONE_LINE = 10  # 10, 11 and 12 advance by 0, 1 and 2 lines
_NO_COLUMNS = 13
_LONG = 14
_NO_LOCATION = 15


def decode_text(raw: bytes, kind: int) -> str:
    """The characters of a str that has `kind` bytes for each. May hold lone surrogates."""
    if kind not in (2, 4):
        return raw.decode("latin-1")
    # Not UTF-16, which would join two surrogates that the target keeps apart.
    points = struct.unpack_from(f"<{len(raw) // kind}{'H' if kind == 2 else 'I'}", raw)
    return "".join(chr(point) if point <= _LAST_CODE_POINT else _REPLACEMENT for point in points)


def is_trampoline(file: str, first_line: int) -> bool:
    """Whether this is the code that 3.13 and later put beneath a specialised call of `__init__`.

    Its frames are owned like any other, but Python's own tracebacks leave them out.
    """
    return first_line == 0 and file == "__init__"


class LineTable:
    """Maps the instructions of a code object to lines.

    Decoded only as far as it is asked, and only once: a module's can have megabytes.

    The table of 3.9 does not mark its own end, so there it must be whole.
    """

    def __init__(self, version: tuple[int, int], table: bytes, first_line: int) -> None:
        decode = {(3, 9): _lnotab, (3, 10): _ranges}.get(version, _locations)
        self._undecoded = decode(table, first_line)
        self._first_line = first_line
        self._instruction_size = 2 if version == (3, 10) else 1
        self._ends = array("q")
        self._lines = array("q")

    def line_at(self, instruction: int) -> int | None:
        """None if the instruction has no line, or the table does not reach it.

        `instruction` is f_lasti up to 3.10, and the byte offset from co_code_adaptive after that.
        """
        if instruction < 0:
            line = self._first_line if instruction >= -2 else _NO_LINE
        else:
            line = self._find(instruction * self._instruction_size)
        return line if 0 <= line < 2**31 else None

    def _find(self, offset: int) -> int:
        while not self._ends or self._ends[-1] <= offset:
            if (stretch := next(self._undecoded, None)) is None:
                return _NO_LINE
            self._ends.append(stretch[0])
            self._lines.append(stretch[1])
        return self._lines[bisect_right(self._ends, offset)]


# Each of the three formats gives stretches of bytecode, as (where it ends, its line).


def _pairs(table: bytes) -> Iterator[tuple[int, int]]:
    return struct.iter_unpack("Bb", table[: len(table) & ~1])


def _lnotab(table: bytes, line: int) -> Iterator[tuple[int, int]]:
    end = 0
    for length, step in _pairs(table):
        end += length
        yield end, line
        line += step
    if len(table) % 2 == 0:
        yield 2**62, line


def _ranges(table: bytes, line: int) -> Iterator[tuple[int, int]]:
    end = 0
    for length, step in _pairs(table):
        end += length
        has_line = step != -128
        if has_line:
            line += step
        yield end, line if has_line else _NO_LINE


def _locations(table: bytes, line: int) -> Iterator[tuple[int, int]]:
    end = 0
    for position, byte in enumerate(table):
        if byte < 0x80:  # only the first byte of an entry has its top bit set
            continue
        form = byte >> 3 & 15
        if form in (_NO_COLUMNS, _LONG):
            step = _signed_varint(table, position + 1)
            if step is None:
                return
            line += step
        elif _ONE_LINE <= form < _NO_COLUMNS:
            line += form - _ONE_LINE
        end += 2 * ((byte & 7) + 1)
        yield end, _NO_LINE if form == _NO_LOCATION else line


def _signed_varint(table: bytes, position: int) -> int | None:
    value = 0
    for index, byte in enumerate(table[position : position + 6]):
        value |= (byte & 0x3F) << 6 * index
        if not byte & 0x40:
            return -(value >> 1) if value & 1 else value >> 1
    return None
