"""Landlock, with which a process narrows its own reach. Linux 5.13 and later may have it."""

import logging
import os
import stat
import struct
from collections.abc import Iterable
from pathlib import Path

from tracer.linux.libc import syscall
from tracer.model.log import ignoring

_log = logging.getLogger(__name__)

_ASK_VERSION = _PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_OF_A_FILE = _WRITE_FILE | _READ_FILE | _TRUNCATE
_FILE_RIGHTS_BY_VERSION = {1: 13, 2: 14, 3: 15, 4: 15}  # how many; 16 from then on
_TCP_BIND_AND_CONNECT = _SIGNALS_AND_ABSTRACT_SOCKETS = 0b11


def version() -> int:
    """0 if the kernel has none, or a seccomp filter hides it."""
    try:
        return syscall("landlock_create_ruleset", 0, 0, _ASK_VERSION)
    except OSError:
        _log.debug("no Landlock", exc_info=True)
        return 0


def restrict(readable: Iterable[Path], writable: Iterable[Path]) -> None:
    """Forbid other files, running programs, new TCP sockets and signals, where the kernel can."""
    if not (known := version()):
        return
    every_right = (1 << _FILE_RIGHTS_BY_VERSION.get(known, 16)) - 1
    handled = struct.pack(
        "3Q",
        every_right,
        _TCP_BIND_AND_CONNECT if known >= 4 else 0,
        _SIGNALS_AND_ABSTRACT_SOCKETS if known >= 6 else 0,
    )
    ruleset = syscall("landlock_create_ruleset", handled, len(handled), 0)
    try:
        for path in readable:
            _allow(ruleset, path, _READ_FILE | _READ_DIR)
        for path in writable:
            _allow(ruleset, path, every_right & ~_EXECUTE)
        syscall("landlock_restrict_self", ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: Path, rights: int) -> None:
    with ignoring(_log, FileNotFoundError, PermissionError):
        descriptor = os.open(path, os.O_PATH)
        try:
            if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
                rights &= _OF_A_FILE
            syscall(
                "landlock_add_rule",
                ruleset,
                _PATH_BENEATH,
                struct.pack("=Qi", rights, descriptor),
                0,
            )
        finally:
            os.close(descriptor)
