"""Opening files inside another root, and asking about file systems."""

import ctypes
import os
import struct

from tracer.linux.libc import check, libc, syscall

_RESOLVE_NO_MAGICLINKS, _RESOLVE_IN_ROOT = 0x02, 0x10


def open_path_in(root: int, path: bytes) -> int:
    """An O_PATH descriptor. Neither `..` nor any link leads out of the folder `root`."""
    how = struct.pack("3Q", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT | _RESOLVE_NO_MAGICLINKS)
    return syscall("openat2", root, path, how, len(how))


def file_system_type(fd: int) -> int:
    """Its magic number, as in linux/magic.h."""
    statfs = (ctypes.c_uint64 * 16)()
    check(libc.fstatfs(fd, statfs))
    return int(statfs[0])
