"""The calls by which a thread gives up privilege, or takes on another user's rights to files."""

import contextlib
import ctypes
import itertools
import os
import struct
from collections.abc import Collection

from tracer.linux.libc import check, libc, prctl, syscall

_PR_SET_KEEPCAPS, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 8, 24, 38
_CAPABILITY_VERSION = 0x20080522
_Header = ctypes.c_uint32 * 2
_Sets = ctypes.c_uint32 * 6  # effective, permitted, inheritable: low halves, then high


def shrink_bounding_set(kept_bits: Collection[int] = ()) -> None:
    """Does nothing without CAP_SETPCAP; `forbid_new_privileges` holds either way."""
    with contextlib.suppress(OSError):  # past the last, or not ours to drop
        for bit in itertools.count():
            if bit not in kept_bits:
                prctl(_PR_CAPBSET_DROP, bit)


def set_capabilities(mask: int) -> None:
    check(libc.capset(_Header(_CAPABILITY_VERSION, 0), _Sets(mask, mask)))


def limit_effective_capabilities(mask: int) -> None:
    header, sets = _Header(_CAPABILITY_VERSION, 0), _Sets()
    check(libc.capget(header, sets))
    sets[0] &= mask & 0xFFFFFFFF
    sets[3] &= mask >> 32
    check(libc.capset(header, sets))


def keep_capabilities_across_setuid() -> None:
    prctl(_PR_SET_KEEPCAPS, 1)


def forbid_new_privileges() -> None:
    prctl(_PR_SET_NO_NEW_PRIVS, 1)


def set_file_user(user: int) -> bool:
    """Tells whether the thread now opens files as that user."""
    libc.setfsuid(user)
    return bool(libc.setfsuid(-1) % 2**32 == user)  # it reports no errors, only the last value


def open_files_as(user: int, group: int, groups: Collection[int]) -> None:
    """Raises `PermissionError` unless this thread now does."""
    if set(groups) != set(os.getgroups()):
        # The C library's setgroups would change every thread.
        syscall("setgroups", len(groups), struct.pack(f"{len(groups)}I", *groups))
    libc.setfsgid(group)
    if libc.setfsgid(-1) % 2**32 != group or not set_file_user(user):
        raise PermissionError
