"""The C heap keeps what a burst of work has freed, and that would count as our memory."""

import ctypes

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it


def release_heap() -> None:
    if _trim:
        _trim(0)
