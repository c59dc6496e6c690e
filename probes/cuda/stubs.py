"""The host stubs that nvcc makes for kernels. Their code tells all, so stripped files work too.

A constructor registers each stub with its kernel's name. With nvcc 13 a stub then trades its own
address for a handle, once, and keeps that in a static variable. The symbols of both would mislead:
they spell a lambda as the host sees it, in a mangling of NVIDIA's own.
"""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tracer.binary.cache import cached
from tracer.binary.elf.file import ElfFile
from tracer.binary.lazy import cached_property
from tracer.probes.cuda.common import LONGEST_STRING

if TYPE_CHECKING:
    from tracer.binary.constant_arguments import CallsOf


class Stubs:
    """Finds the kernel that each host stub of one file launches, by the file's own addresses."""

    def __init__(self, elf: ElfFile) -> None:
        self._elf = elf
        packed = cached(f"{elf.identity} registered kernels", self._find_registered)
        self._registered: NDArray[np.uint64] = np.frombuffer(packed, np.uint64).reshape(-1, 2)

    def kernel(self, stub: int) -> bytes | None:
        """Empty if the linker has folded the stubs of several kernels into this one."""
        addresses = self._registered[self._registered[:, 0] == np.uint64(stub), 1].tolist()
        texts = (self._elf.read_up_to(address, LONGEST_STRING) for address in addresses[:16])
        names = {text.partition(b"\0")[0] for text in texts}
        return None if not names else names.pop() if len(names) == 1 else b""

    def by_variable(self, caller: int) -> dict[int, int]:
        """The stubs whose code is part of the function at `caller`."""
        calls = self._trades.in_function_at(caller) if len(self._registered) else []
        return {variable: stub for variable, stub, *_ in calls if variable and stub}

    @cached_property
    def _trades(self) -> "CallsOf":
        return self._calls_of("__cudaGetKernel")

    def _find_registered(self) -> bytes:
        calls = self._calls_of("__cudaRegisterFunction").everywhere()
        pairs = [(stub, name) for _, stub, _, name in calls if stub and name]
        return np.array(pairs, np.uint64).tobytes()

    def _calls_of(self, name: str) -> "CallsOf":
        from tracer.binary.constant_arguments import CallsOf  # it loads the disassembler

        return CallsOf(self._elf, name)
