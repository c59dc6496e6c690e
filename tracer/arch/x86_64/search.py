"""Searches x86-64 code for references to an address, without decoding it."""

import re
from collections.abc import Callable, Iterator

import numpy as np

_CHUNK = 1 << 20
# The byte before the displacement: in `call target` and `call *slot(%rip)`; and in those, `jmp`,
# `jcc` and `lea target(%rip)`.
_BEFORE_CALLED = (0xE8, 0x15)
_BEFORE_MENTIONED = (0xE8, 0xE9, *range(0x80, 0x90), *range(0x05, 0x40, 8))


def references(
    read: Callable[[int, int], bytes], extent: range, targets: set[int], calls_only: bool
) -> Iterator[int]:
    before = _BEFORE_CALLED if calls_only else _BEFORE_MENTIONED
    for base in range(extent.start, extent.stop - 4, _CHUNK):
        code = read(base, min(_CHUNK + 4, extent.stop - base))
        opcodes = np.frombuffer(code, np.uint8)[:-4]
        places = np.flatnonzero(np.logical_or.reduce([opcodes == byte for byte in before]))
        displacements = np.ndarray((len(opcodes),), "<i4", code, 1, (1,))[places]
        ends = base + places + 5
        for end in ends[np.isin(ends + displacements, list(targets))].tolist():
            first = max(end - 7, extent.start)
            if calls_only or _takes_address(read(first, end - 4 - first).rjust(3, b"\0")):
                yield end


def _takes_address(before: bytes) -> bool:
    """Whether a displacement after these three bytes may be that of a lea, a call or a jump."""
    return bool(re.fullmatch(rb"[\x48\x4c]\x8d.|..[\xe8\xe9]|.\x0f[\x80-\x8f]", before, re.DOTALL))
