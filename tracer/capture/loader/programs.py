"""Load the compiled programs into the kernel."""

import struct
from collections.abc import Sequence

from tracer.capture.loader.compiler import compiled_programs
from tracer.linux import syscalls
from tracer.model.errors import TracerError

_LOAD_MAP = 0x18  # a 64-bit load; a source register other than 0 makes its operand a map


class Programs:
    """Loads programs by name, with the descriptors of our maps patched in."""

    def __init__(self, map_fds: Sequence[int]) -> None:
        self._map_fds = map_fds
        self._compiled = compiled_programs()

    def load(self, name: str, kind: int, attach_type: int = 0) -> int:
        code = bytearray(self._compiled[name])
        for at in range(0, len(code), 8):
            if code[at] == _LOAD_MAP and code[at + 1] >> 4:
                (number,) = struct.unpack_from("i", code, at + 4)
                struct.pack_into("i", code, at + 4, self._map_fds[number])
        try:
            return syscalls.load_program(name, kind, bytes(code), attach_type)
        except OSError as error:
            raise TracerError(
                f"The kernel refused the program {name}: {error.strerror}",
                "Run `tracer doctor`; tracer needs Linux 5.15 or later, without lockdown.",
            ) from None
