"""The consumer's end of a BPF ring buffer."""

import functools
import mmap
import struct
from collections.abc import Iterator

_HEADER = struct.Struct("I4x")
_BUSY = 1 << 31
# The kernel maps the data twice in a row so that no record wraps. Only this much of the second
# copy is needed, and the rest would count as our memory.
_LONGEST_RECORD = 1 << 16


class Ring:
    """Reads one ring's records from shared memory, with no system call."""

    def __init__(self, fd: int, size: int) -> None:
        page = mmap.PAGESIZE
        self.fd = fd
        self._size = size
        self._consumer = memoryview(mmap.mmap(fd, page)).cast("Q")
        self._producer = self._map(page).cast("Q")

    @functools.cached_property
    def _data(self) -> memoryview:
        """Mapped with the first record, so that an empty ring takes none of our memory."""
        page = mmap.PAGESIZE
        return self._map(page + self._size + min(self._size, _LONGEST_RECORD))[page:]

    def _map(self, length: int) -> memoryview:
        return memoryview(mmap.mmap(self.fd, length, prot=mmap.PROT_READ, offset=mmap.PAGESIZE))

    def head(self) -> int:
        """The position up to which records have been begun."""
        return self._producer[0]

    def is_read_to(self, position: int) -> bool:
        return self._consumer[0] >= position

    def records(self, until: int) -> Iterator[bytes]:
        """Records of any size. It stops early at one that is still being written."""
        while (position := self._consumer[0]) < until:
            at = position % self._size
            (length,) = _HEADER.unpack_from(self._data, at)
            if length & _BUSY:
                return
            record = bytes(self._data[at + _HEADER.size : at + _HEADER.size + length])
            self._consumer[0] = position + _HEADER.size + (length + 7 & ~7)
            yield record

    def take(self, record_size: int, until: int, most: int) -> bytes:
        """Up to `most` records of one size, each still behind its 8-byte header."""
        stride = _HEADER.size + record_size
        if (position := self._consumer[0]) >= until:
            return b""
        at = position % self._size
        count = min((until - position) // stride, (len(self._data) - at) // stride, most)
        # The headers are read before the data, which is complete once its header says so.
        top_bytes = bytes(self._data[at + 3 : at + count * stride : stride])
        count -= len(top_bytes.lstrip(b"\0"))
        records = bytes(self._data[at : at + count * stride])
        self._consumer[0] = position + count * stride
        return records
