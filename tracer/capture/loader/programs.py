"""Load the compiled programs into the kernel."""

from collections.abc import Sequence

from tracer.capture.loader import btf
from tracer.capture.loader.compiled import compiled_programs
from tracer.capture.loader.compiler import KERNEL_OFFSETS
from tracer.linux import syscalls
from tracer.model.errors import TracerError


class Programs:
    """Loads programs by name, with our maps and the kernel's offsets patched in."""

    def __init__(self, map_fds: Sequence[int]) -> None:
        self._map_fds = map_fds
        self._compiled = compiled_programs()
        self._offsets = btf.running_kernel_offsets(KERNEL_OFFSETS)

    def load(self, name: str, kind: int, attach_type: int = 0) -> int:
        code, subprograms = self._compiled.link(name, self._map_fds, self._offsets)
        try:
            return syscalls.load_program(
                name, kind, code, attach_type, *btf.describe_functions(subprograms)
            )
        except OSError as error:
            raise TracerError(
                f"The kernel refused the program {name}: {error.strerror}",
                "Run `sudo tracer doctor`. If that finds no cause, please report this.",
            ) from None
