"""How far this host's clock may be from true time."""

import ctypes

from tracer.linux.libc import libc

_TIME_ERROR = 5  # adjtimex's answer when nothing synchronises the clock
_TIMEX_WORDS = 26
_MAXERROR_US = 3  # its word in struct timex


def clock_error_ns() -> int | None:
    timex = (ctypes.c_long * _TIMEX_WORDS)()  # no modes are set, so this only reads
    state = libc.adjtimex(timex)
    return timex[_MAXERROR_US] * 1000 if 0 <= state < _TIME_ERROR else None
