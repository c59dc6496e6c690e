"""The C library, with its failures as `OSError`s. Only this package calls it."""

import ctypes
import os

from tracer.arch import machine

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long


def check(result: int) -> int:
    """Pass on what a function returned, or raise its `errno` if that is negative."""
    if result < 0:
        error = ctypes.get_errno()
        raise OSError(error, os.strerror(error))
    return result


def syscall(name: str, *arguments: object) -> int:
    return check(libc.syscall(*_words(machine.SYSCALLS[name], *arguments)))


def prctl(option: int, value: int) -> None:
    check(libc.prctl(option, *_words(value, 0, 0, 0)))


def _words(*arguments: object) -> list[object]:
    """ctypes would pass an `int` as 32 bits."""
    return [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
