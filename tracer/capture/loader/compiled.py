"""The compiled BPF programs: those that ship with the package, or fresh ones if the C has changed.

They fit any kernel. Each map, and each offset in a struct of the kernel, is a 64-bit load of a
number, which `link` replaces.
"""

import json
import logging
import struct
from collections.abc import Sequence
from pathlib import Path

from tracer.binary.cache import cached
from tracer.capture.loader import compiler

_log = logging.getLogger(__name__)

SHIPPED = compiler.MACHINE_HEADER.with_name("programs.json")
_LOAD_64 = 0x18  # its source register says what the operand is; 0 is a plain number


def _read(path: Path) -> dict[str, str] | None:
    shipped = json.loads(path.read_bytes())
    programs: dict[str, str] = shipped["programs"]
    return programs if shipped["source"] == compiler.source_digest() else None


def shipped_are_current() -> bool:
    return _read(SHIPPED) is not None


def compiled_programs() -> dict[str, bytes]:
    """Each program's instructions, by its name."""
    programs = _read(SHIPPED)
    if programs is None:
        _log.debug("the C source has changed since %s was made", SHIPPED)
        fresh = cached(f"bpf {compiler.source_digest()}", compiler.compile_programs)
        programs = json.loads(fresh)["programs"]
    return {name: bytes.fromhex(code) for name, code in programs.items()}


def link(program: bytes, map_fds: Sequence[int], kernel_offsets: Sequence[int]) -> bytes:
    """The program as the kernel takes it."""
    code = bytearray(program)
    for at in range(0, len(code), 8):
        if code[at] == _LOAD_64 and (kind := code[at + 1] >> 4):
            (number,) = struct.unpack_from("i", code, at + 4)
            if kind == compiler.KERNEL_OFFSET:
                code[at + 1] &= 0xF
                struct.pack_into("i", code, at + 4, kernel_offsets[number])
            else:
                struct.pack_into("i", code, at + 4, map_fds[number])
    return bytes(code)
