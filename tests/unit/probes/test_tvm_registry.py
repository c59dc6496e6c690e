"""The reader of TVM's tables, on memory that holds no such tables."""

import struct
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from tracer.probes.tvm.registry import Registry

BASE, SIZE = 0x10000, 1 << 22


class MemoryDouble:
    """The same words over and over, all of them in libtvm_ffi's .bss."""

    def __init__(self, words):
        image = struct.pack(f"<{len(words)}Q", *words)
        self._image = image * (SIZE // len(image))
        self.reads = self.bytes = 0

    def libraries_mapped(self):
        bss = SimpleNamespace(address=BASE, size=512)
        elf = SimpleNamespace(section_named=lambda name: bss)
        return [SimpleNamespace(name="libtvm_ffi.so", bias=0, elf=elf)]

    def read(self, address, size):
        self.reads, self.bytes = self.reads + 1, self.bytes + size
        data = self._image[address - BASE : address - BASE + size] if address >= BASE else b""
        return data if len(data) == size else None


pointers = st.integers(0, 64).map(lambda index: BASE + 8 * index)
telling = st.sampled_from([0, 1, 11, 64, 65, 68, 72, 1 << 16, 1 << 63, 2**64 - 1, BASE + (1 << 19)])


@given(st.lists(pointers | telling, min_size=1, max_size=32))
def test_any_memory_costs_bounded_work_and_names_nothing(words):
    memory = MemoryDouble(words)
    assert Registry().name_of(memory, BASE, bytes(16)) is None
    assert memory.reads <= 200_000 and memory.bytes <= 16 << 20
