"""The C heap keeps what a burst of work has freed, and that would count as our memory."""

import ctypes

from tracer.linux.libc import libc

_M_ARENA_MAX = -8
# Only glibc has these two.
_trim, _set_option = getattr(libc, "malloc_trim", None), getattr(libc, "mallopt", None)


def release_heap() -> None:
    if _trim:
        _trim(0)


def use_one_arena() -> None:
    """All threads allocate from one heap from now on."""
    if _set_option:
        _set_option(_M_ARENA_MAX, 1)


def free(pointer: ctypes.c_void_p) -> None:
    """For memory that a C library has handed over."""
    libc.free(pointer)
