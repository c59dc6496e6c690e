"""Decodes what a code object holds: its names and its line table."""

import struct
from collections.abc import Iterator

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


def line_of(
    version: tuple[int, int], line_table: bytes, first_line: int, instruction: int
) -> int | None:
    """The line of an instruction, or None if it has none or the table does not reach it.

    `instruction` is f_lasti up to 3.10, and the byte offset from co_code_adaptive after that.
    The table of 3.9 does not mark its own end, so there it must be whole.
    """
    if instruction < 0:
        line = first_line if instruction >= -2 else None
    elif version <= (3, 9):
        line = _line_in_lnotab(line_table, first_line, instruction)
    elif version == (3, 10):
        line = _line_in_ranges(line_table, first_line, instruction * 2)
    else:
        line = _line_in_locations(line_table, first_line, instruction)
    return line if line is not None and 0 <= line < 2**31 else None


def _pairs(table: bytes) -> Iterator[tuple[int, int]]:
    return struct.iter_unpack("Bb", table[: len(table) & ~1])


def _line_in_lnotab(table: bytes, line: int, offset: int) -> int | None:
    start = 0
    for skipped, step in _pairs(table):
        start += skipped
        if start > offset:
            return line
        line += step
    return None if len(table) % 2 else line


def _line_in_ranges(table: bytes, line: int, offset: int) -> int | None:
    end = 0
    for length, step in _pairs(table):
        end += length
        has_line = step != -128
        if has_line:
            line += step
        if offset < end:
            return line if has_line else None
    return None


def _line_in_locations(table: bytes, line: int, offset: int) -> int | None:
    end = 0
    for position, byte in enumerate(table):
        if byte < 0x80:  # only the first byte of an entry has its top bit set
            continue
        form = byte >> 3 & 15
        if form in (_NO_COLUMNS, _LONG):
            step = _signed_varint(table, position + 1)
            if step is None:
                return None
            line += step
        elif _ONE_LINE <= form < _NO_COLUMNS:
            line += form - _ONE_LINE
        end += 2 * ((byte & 7) + 1)
        if offset < end:
            return None if form == _NO_LOCATION else line
    return None


def _signed_varint(table: bytes, position: int) -> int | None:
    value = 0
    for index, byte in enumerate(table[position : position + 6]):
        value |= (byte & 0x3F) << 6 * index
        if not byte & 0x40:
            return -(value >> 1) if value & 1 else value >> 1
    return None
