"""Reads another process's memory, which neither stops nor changes it, and maps code into ours."""

import ctypes
import errno
import mmap
from array import array
from collections.abc import Sequence
from itertools import accumulate, chain

from tracer.linux.libc import check, libc

MAX_READ = 64 << 20
_MAX_RANGES = 1024  # IOV_MAX

_readv = libc.process_vm_readv
_readv.restype = ctypes.c_ssize_t
_POINTER, _COUNT = ctypes.c_void_p, ctypes.c_ulong
_readv.argtypes = [ctypes.c_int, _POINTER, _COUNT, _POINTER, _COUNT, ctypes.c_ulong]
_Vector = ctypes.c_uint64 * 2


def read_range(pid: int, address: int, size: int) -> bytes | None:
    """All of the range, or None."""
    if not _is_plausible(address, size):
        return None
    buffer = bytearray(size)
    return bytes(buffer) if _read_into(buffer, pid, _Vector(address, size), 1) == size else None


def read_ranges(pid: int, ranges: Sequence[tuple[int, int]]) -> list[bytes | None]:
    """`read_range` for each (address, size), in few system calls."""
    results: list[bytes | None] = [None] * len(ranges)
    wanted = [index for index, (address, size) in enumerate(ranges) if _is_plausible(address, size)]
    done = 0
    batch_size = _MAX_RANGES
    while done < len(wanted):
        batch = wanted[done : done + batch_size]
        ends = list(accumulate(ranges[index][1] for index in batch))
        if ends[-1] > MAX_READ:
            batch_size //= 2
            continue
        vectors = array("Q", chain.from_iterable(ranges[index] for index in batch))
        buffer = bytearray(ends[-1])
        count = _read_into(buffer, pid, vectors.buffer_info()[0], len(batch))
        if count < 0 and ctypes.get_errno() != errno.EFAULT:
            break
        data = bytes(buffer)
        start = 0
        batch_size = min(batch_size * 2, _MAX_RANGES)
        for index, end in zip(batch, ends, strict=True):
            done += 1
            if end > max(count, 0):
                # The kernel stopped at this range. Where one is bad, more tend to be.
                batch_size = 8
                break
            results[index] = data[start:end]
            start = end
    return results


def map_code(fd: int, size: int) -> int:
    """Map the start of a file as code, for good, and return its address."""
    # Python's mmap gives no address for memory that is not writable, and uprobes take no other.
    libc.mmap.restype = ctypes.c_ssize_t
    protection, offset = mmap.PROT_READ | mmap.PROT_EXEC, ctypes.c_long(0)
    return check(libc.mmap(None, ctypes.c_size_t(size), protection, mmap.MAP_PRIVATE, fd, offset))


def _is_plausible(address: int, size: int) -> bool:
    return 0 <= size <= MAX_READ and 0 <= address < 1 << 63


def _read_into(buffer: bytearray, pid: int, vectors: object, count: int) -> int:
    if not buffer:
        return 0
    local = _Vector(ctypes.addressof(ctypes.c_char.from_buffer(buffer)), len(buffer))
    return int(_readv(pid, local, 1, vectors, count, 0))
