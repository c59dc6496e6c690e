"""Mounts that only the calling thread, and what it starts later, can see."""

import ctypes
from pathlib import Path

from tracer.linux.libc import check, libc

_CLONE_NEWNS = 0x20000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000


def enter_own_namespace() -> None:
    """The host's later mounts still show here, but ours do not show there."""
    check(libc.unshare(_CLONE_NEWNS))
    _mount("none", Path("/"), None, _MS_REC | _MS_SLAVE)


def mount(file_system: str, target: Path, options: bytes = b"") -> None:
    """For a file system that has no device, such as tmpfs."""
    _mount(file_system, target, file_system.encode(), 0, options)


def bind(source: str, target: Path) -> None:
    _mount(source, target, None, _MS_BIND | _MS_REC)


def _mount(source: str, target: Path, kind: bytes | None, flags: int, options: bytes = b"") -> None:
    check(libc.mount(source.encode(), bytes(target), kind, ctypes.c_ulong(flags), options))
