"""The calls by which the HTTP server and the daemon give up privilege. Each acts on one thread."""

import ctypes
import itertools
import os
import struct
from collections.abc import Collection

_PR_SET_KEEPCAPS, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 8, 24, 38
_CAPABILITY_VERSION = 0x20080522

libc = ctypes.CDLL(None, use_errno=True)


def shrink_bounding_set(kept_bits: Collection[int] = ()) -> None:
    """Does nothing without CAP_SETPCAP; `forbid_new_privileges` holds either way."""
    for bit in itertools.count():
        if bit not in kept_bits and _prctl(_PR_CAPBSET_DROP, bit):
            break  # past the last, or not ours to drop


def set_capabilities(mask: int) -> None:
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
    check(libc.capset(header, struct.pack("6I", mask, mask, 0, 0, 0, 0)))


def keep_capabilities_across_setuid() -> None:
    check(_prctl(_PR_SET_KEEPCAPS, 1))


def forbid_new_privileges() -> None:
    check(_prctl(_PR_SET_NO_NEW_PRIVS, 1))


def check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _prctl(option: int, value: int) -> int:
    return int(libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))
