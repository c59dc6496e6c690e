"""The compiled BPF programs: those that ship with the package, or fresh ones if the C has changed.

They fit any kernel. Each map, and each offset in a struct of the kernel, is a 64-bit load of a
number, which `link` replaces.
"""

import json
import logging
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tracer.binary.cache import cached
from tracer.capture.loader import compiler

_log = logging.getLogger(__name__)

SHIPPED = compiler.MACHINE_HEADER.with_name("programs.json")
_LOAD_64 = 0x18  # its source register says what the operand is; 0 is a plain number
_CALL = 0x85  # of a helper, or of a subprogram if its source register is 1
_SIZE = 8


class Subprogram(NamedTuple):
    """A function in a linked program."""

    start: int  # in instructions
    argument_size: int


@dataclass(frozen=True)
class Compiled:
    """The instructions of each program by its name, and of each subprogram by its number."""

    programs: dict[str, bytes]
    subprograms: list[bytes]

    def link(
        self, name: str, map_fds: Sequence[int], kernel_offsets: Sequence[int]
    ) -> tuple[bytes, list[Subprogram]]:
        """A program as the kernel takes it, followed by the subprograms that it calls."""
        code, at = bytearray(self.programs[name]), 0
        added: dict[int, Subprogram] = {}
        while at < len(code):
            if code[at] in (_LOAD_64, _CALL):
                kind, (number,) = code[at + 1] >> 4, struct.unpack_from("i", code, at + 4)
                if code[at] == _CALL and (callee := number >> compiler.SUBPROGRAM_SHIFT):
                    if callee not in added:
                        argument_size = number % (1 << compiler.SUBPROGRAM_SHIFT)
                        added[callee] = Subprogram(len(code) // _SIZE, argument_size)
                        code += self.subprograms[callee - 1]
                    kind, number = 1, added[callee].start - at // _SIZE - 1
                elif kind == compiler.KERNEL_OFFSET:
                    kind, number = 0, kernel_offsets[number]
                elif kind:
                    number = map_fds[number]
                code[at + 1] = kind << 4 | code[at + 1] & 0xF
                struct.pack_into("i", code, at + 4, number)
            at += _SIZE
        return bytes(code), list(added.values())


def shipped_are_current() -> bool:
    return bool(json.loads(SHIPPED.read_bytes())["source"] == compiler.source_digest())


def compiled_programs() -> Compiled:
    document, digest = json.loads(SHIPPED.read_bytes()), compiler.source_digest()
    if document["source"] != digest:
        _log.debug("the C source has changed since %s was made", SHIPPED)
        document = json.loads(cached(f"bpf {digest}", compiler.compile_programs))
    return Compiled(
        {name: bytes.fromhex(code) for name, code in document["programs"].items()},
        [bytes.fromhex(code) for code in document["subprograms"].values()],
    )
