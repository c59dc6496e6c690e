"""The BPF maps of one tracing session, and the parts of them that are shared memory."""

import ctypes
import mmap
import os
from collections.abc import Sequence
from typing import Any, Self

from tracer.capture import abi
from tracer.capture.abi import const, struct
from tracer.linux import syscalls
from tracer.linux.syscalls import ARRAY, HASH, LRU_HASH, MMAPABLE, NO_PREALLOC, RING

MAX_THREADS = 1024
MAX_OPEN_RANGES = 1 << 14
MAX_SITES = 1 << 17
RING_SIZES = {"samples": 1 << 21, "definitions": 1 << 23, "events": 1 << 18, "alarms": 1 << 14}


def _shapes(span_ring_size: int) -> dict[str, tuple[int, ...]]:
    """Kind, key size, value size, entries and flags."""
    size = ctypes.sizeof
    rings = {**RING_SIZES, "spans": span_ring_size}
    return {
        "control": (ARRAY, 4, size(struct.control), 1, MMAPABLE),
        "processes": (ARRAY, 4, size(struct.process), const.MAX_PROCESSES, MMAPABLE),
        "family": (HASH, 4, size(struct.member), 4096),
        "sites": (HASH, 8, size(struct.site), MAX_SITES),
        "readers": (ARRAY, 4, size(struct.reader), const.MAX_READERS),
        "threads": (HASH, 4, size(struct.thread), MAX_THREADS),
        "off_cpu": (LRU_HASH, 4, size(struct.off_cpu), 1 << 14),
        "seen": (LRU_HASH, 8, 1, 1 << 16),
        "codes": (LRU_HASH, 8, 8, 1 << 15),
        "origins": (LRU_HASH, 8, size(struct.origin), 1 << 16),
        "ranges": (HASH, 8, size(struct.range), MAX_OPEN_RANGES),
        "call_counters": (HASH, 8, size(struct.call_count), 1 << 16, NO_PREALLOC),
        "scratch": (ARRAY, 4, const.SCRATCH_SIZE, const.SCRATCH_BUFFERS),
        **{name: (RING, 0, 0, ring_size) for name, ring_size in rings.items()},
    }


class Maps:
    def __init__(self, fds: Sequence[int]) -> None:
        self.fds = list(fds)  # in the order of `enum map`
        self.control = self._shared("control", struct.control)
        self.processes = self._shared("processes", struct.process * const.MAX_PROCESSES)

    @classmethod
    def create(cls, span_ring_size: int) -> Self:
        shapes = _shapes(span_ring_size)
        return cls([syscalls.create_map(name, *shapes[name]) for name in abi.names("MAP_")])

    def fd(self, name: str) -> int:
        return self.fds[abi.names("MAP_").index(name)]

    def _shared(self, name: str, layout: Any) -> Any:
        return layout.from_buffer(mmap.mmap(self.fd(name), ctypes.sizeof(layout)))

    def close(self) -> None:
        for fd in self.fds:
            os.close(fd)
