"""Reads the memory that a process's device library shares with us. probes/device/ring.h has the
layout. The process can write all of it, so nothing in it is believed."""

import ctypes
import fcntl
import mmap
import os
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracer.model import text

HEADER_BYTES = 4096
NAMES_BYTES = 16 << 20
MAX_NAME = 16384
RING_ROWS = 1 << 18


class State(IntEnum):
    """Whether the library collects, or else why not."""

    STARTING = 0
    COLLECTING = 1
    EXITED = 2
    STOPPED = 3
    GAVE_WAY = 4
    NO_CUPTI = 5
    UNKNOWN_CUPTI = 6
    TAKEN = 7
    REFUSED = 8


class RowKind(IntEnum):
    """What a row stands for."""

    KERNEL = 0
    MEMCPY = 1
    MEMSET = 2
    CALL = 3
    LOST = 4


ROW = np.dtype(
    [
        *((name, "u4") for name in ("kind", "name")),
        *((name, "i8") for name in ("start_ns", "end_ns", "amount")),
        *((name, "u4") for name in ("correlation", "tid", "device", "stream", "graph")),
        *((name, "u4", 3) for name in ("grid", "block")),
        ("unused", "u4"),
    ]
)
SHARED_BYTES = HEADER_BYTES + NAMES_BYTES + RING_ROWS * ROW.itemsize


class Header(ctypes.Structure):
    """The first bytes of the memory."""

    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("head", "tail")),
        *((name, ctypes.c_int64) for name in ("loaded_ns", "started_ns", "stopped_ns")),
        *((name, ctypes.c_uint32) for name in ("state", "give_way", "cupti_version")),
        ("refusal", ctypes.c_char * 124),
    )


class BadRing(ValueError):
    """The memory is not as the library makes it."""


class Ring:
    """One process's rows."""

    def __init__(self, fd: int) -> None:
        """The descriptor stays the caller's."""
        try:
            # Reading a mapped file that has shrunk would kill us.
            is_sealed = fcntl.fcntl(fd, fcntl.F_GET_SEALS) & fcntl.F_SEAL_SHRINK
            status = os.fstat(fd)
            if not is_sealed or status.st_size != SHARED_BYTES:
                raise BadRing("it is not sealed memory of the right size")
            self._memory = mmap.mmap(fd, SHARED_BYTES)
        except OSError as error:
            raise BadRing(error.strerror) from error
        self.header = Header.from_buffer(self._memory)
        self._rows = np.frombuffer(self._memory, ROW, RING_ROWS, HEADER_BYTES + NAMES_BYTES)
        self._tail = 0

    @property
    def state(self) -> State:
        if (state := self.header.state) > max(State):
            raise BadRing("its state is unknown")
        return State(state)

    @property
    def refusal(self) -> str:
        return text.decode(self.header.refusal)

    def take(self, limit: int) -> NDArray[Any]:
        """A copy of the oldest unread rows, up to the ring's end."""
        unread = self.header.head - self._tail
        if not 0 <= unread <= RING_ROWS:
            raise BadRing("its count of rows is impossible")
        first = self._tail % RING_ROWS
        rows: NDArray[Any] = self._rows[first : first + min(unread, limit)].copy()
        self._tail += len(rows)
        self.header.tail = self._tail
        return rows

    def name(self, offset: int) -> bytes:
        """A kernel's symbol; empty if the library had no room for it."""
        start = HEADER_BYTES + offset
        stop = min(start + MAX_NAME, HEADER_BYTES + NAMES_BYTES)
        return self._memory[start:stop].partition(b"\0")[0]
