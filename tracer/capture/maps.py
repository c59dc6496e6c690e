"""The BPF maps, each with the type of its values. Nothing else handles a map's descriptor.

A new map has a member in `enum map`, an entry in `shapes` and, if Python uses it, one in `Maps`.
"""

import ctypes
import mmap
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from typing_extensions import Self

from tracer.capture import abi
from tracer.capture.abi import Record, const, struct
from tracer.capture.ring import Ring
from tracer.linux import syscalls
from tracer.linux.syscalls import ARRAY, HASH, LRU_HASH, MMAPABLE, RING

Value = TypeVar("Value", bound=Record | ctypes.c_uint8)

MAX_THREADS = 1024
MAX_SITES = 1 << 17
MAX_OPEN_RANGES = 1 << 14
_RING_SIZES = {
    const.MAP_SAMPLES: 1 << 21,
    const.MAP_DEFINITIONS: 1 << 24,  # a new stack takes 48 bytes a frame, and long to decode
    const.MAP_EVENTS: 1 << 18,
    const.MAP_ALARMS: 1 << 14,
}


class _Shape(NamedTuple):
    kind: int
    key_size: int
    value_size: int
    entries: int
    flags: int = 0


def shapes(span_ring_size: int, memory_ring_size: int = 1 << 20) -> dict[int, _Shape]:
    """All are preallocated: before Linux 6.1, a probe that uses another kind causes a WARN."""
    size = ctypes.sizeof
    rings = {**_RING_SIZES, const.MAP_SPANS: span_ring_size, const.MAP_MEMORY: memory_ring_size}
    return {
        const.MAP_CONTROL: _Shape(ARRAY, 4, size(struct.control), 1, MMAPABLE),
        const.MAP_PROCESSES: _Shape(ARRAY, 4, size(struct.process), const.MAX_PROCESSES, MMAPABLE),
        const.MAP_FAMILY: _Shape(HASH, 4, size(struct.member), 4096),
        const.MAP_SITES: _Shape(HASH, 8, size(struct.site), MAX_SITES),
        const.MAP_READERS: _Shape(ARRAY, 4, size(struct.reader), const.MAX_READERS),
        const.MAP_THREADS: _Shape(HASH, 4, size(struct.thread), MAX_THREADS),
        const.MAP_OFF_CPU: _Shape(LRU_HASH, 4, size(struct.off_cpu), 1 << 14),
        const.MAP_SEEN: _Shape(LRU_HASH, 8, 1, 1 << 16),
        const.MAP_CODES: _Shape(LRU_HASH, 8, 8, 1 << 15),
        const.MAP_ORIGINS: _Shape(LRU_HASH, 8, size(struct.origin), 1 << 16),
        const.MAP_RANGES: _Shape(HASH, 8, size(struct.range), MAX_OPEN_RANGES),
        const.MAP_CALL_COUNTERS: _Shape(HASH, 8, size(struct.call_count), 1 << 16),
        const.MAP_SCRATCH: _Shape(ARRAY, 4, const.SCRATCH_SIZE, const.SCRATCH_BUFFERS),
        **{number: _Shape(RING, 0, 0, ring_size) for number, ring_size in rings.items()},
    }


class Table(Generic[Value]):
    """A map that is reached through system calls, so that each value is a copy."""

    def __init__(self, fd: int, value_type: type[Value]) -> None:
        self._fd = fd
        self._value_type = value_type

    def get(self, key: int) -> Value | None:
        value: Value | None = syscalls.lookup(self._fd, key, self._value_type)
        return value

    def put(self, key: int, value: Value, *, existing: bool = False) -> None:
        """With `existing`, raise `FileNotFoundError` rather than add the key."""
        syscalls.update(self._fd, key, value, existing=existing)

    def put_many(self, values: Mapping[int, Value]) -> None:
        """In one system call. The map's keys must have 64 bits."""
        if values:
            syscalls.update_many(self._fd, list(values), b"".join(map(bytes, values.values())))

    def delete(self, key: int) -> None:
        syscalls.delete(self._fd, key)

    def items(self) -> Iterator[tuple[int, Value]]:
        """The entries, which may change meanwhile."""
        return syscalls.items(self._fd, self._value_type)


class Maps:
    """All maps of one kernel side. `control` and `processes` are memory shared with it."""

    def __init__(self, fds: Sequence[int]) -> None:
        self.fds = list(fds)  # in the order of `enum map`
        self.control = struct.control.from_buffer(self._memory(const.MAP_CONTROL, struct.control))
        memory = self._memory(const.MAP_PROCESSES, struct.process, const.MAX_PROCESSES)
        self.processes = [
            struct.process.from_buffer(memory, slot * ctypes.sizeof(struct.process))
            for slot in range(const.MAX_PROCESSES)
        ]
        self.family = Table(fds[const.MAP_FAMILY], struct.member)
        self.sites = Table(fds[const.MAP_SITES], struct.site)
        self.readers = Table(fds[const.MAP_READERS], struct.reader)
        self.threads = Table(fds[const.MAP_THREADS], struct.thread)
        self.ranges = Table(fds[const.MAP_RANGES], struct.range)
        self.off_cpu = Table(fds[const.MAP_OFF_CPU], struct.off_cpu)
        self.seen = Table(fds[const.MAP_SEEN], ctypes.c_uint8)
        self.call_counters = Table(fds[const.MAP_CALL_COUNTERS], struct.call_count)

    @classmethod
    def create(cls, span_ring_size: int, memory_ring_size: int) -> Self:
        wanted, names = shapes(span_ring_size, memory_ring_size), abi.names("MAP_")
        return cls([syscalls.create_map(name, *wanted[at]) for at, name in enumerate(names)])

    def open_ring(self, number: int, size: int | None = None) -> Ring:
        """Become a ring's one consumer. Those of spans and of memory need their `size`."""
        return Ring(self.fds[number], size or _RING_SIZES[number])

    def _memory(self, number: int, record: type[Record], count: int = 1) -> mmap.mmap:
        return mmap.mmap(self.fds[number], count * ctypes.sizeof(record))

    def close(self) -> None:
        for fd in self.fds:
            os.close(fd)
