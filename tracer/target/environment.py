"""Reads a process's current environment, which /proc does not show.

`/proc/PID/environ` has the variables at exec, and only until `setproctitle` writes over them.
libc's `environ` points to those of now.
"""

import logging
import mmap
import struct
from collections.abc import Collection

from tracer.binary.elf.file import BadElf
from tracer.model.log import ignoring
from tracer.model.text import decode
from tracer.target.libraries import Libraries
from tracer.target.process import Process

_log = logging.getLogger(__name__)

_MAX_VARIABLES = 1 << 16  # Kubernetes adds seven for each service
_MAX_ENTRY = 64  # bytes of NAME=VALUE; a longer one counts as unset
_WORD = struct.Struct("<Q")


class Environment:
    """Follows some short variables of one process. While nothing is set, a look costs little."""

    def __init__(self, process: Process, names: Collection[str]) -> None:
        self._process = process
        self._names = names
        self._environ: int | None = None
        self._entries: list[int] = []
        at_exec = process.environment()
        self._values = {name: at_exec[name] for name in names if name in at_exec}

    def read(self, libraries: Libraries) -> dict[str, str]:
        """The variables as they are now, or else as they were when they could last be read."""
        if self._environ is None:
            self._environ = _find_environ(self._process, libraries)
        entries = self._read_entries(self._environ) if self._environ else None
        if entries is None or entries == self._entries:
            return self._values
        texts = self._read_texts(entries)
        if self._environ and entries == self._read_entries(self._environ):  # it was not torn
            # Of two entries with one name, `getenv` gives the first.
            pairs = (decode(text).partition("=") for text in reversed(texts))
            self._values = {name: value for name, _, value in pairs if name in self._names}
            self._entries = entries
        return self._values

    def _read_entries(self, environ: int) -> list[int] | None:
        """The address of each `NAME=VALUE`. None before libc has started."""
        (pointer,) = self._process.read_many([(environ, _WORD.size)])
        if not pointer or not (address := _WORD.unpack(pointer)[0]) or address % _WORD.size:
            return None
        entries: list[int] = []
        while len(entries) < _MAX_VARIABLES:
            (page,) = self._process.read_many([(address, _rest_of_page(address))])
            if page is None:
                return None
            words = [word for (word,) in _WORD.iter_unpack(page)]
            if 0 in words:
                return entries + words[: words.index(0)]
            entries += words
            address += len(page)
        return None

    def _read_texts(self, entries: list[int]) -> list[bytes]:
        """The short ones. Each is read in two parts, since the next page may not be mapped."""
        ranges = []
        for address in entries:
            size = min(_rest_of_page(address), _MAX_ENTRY)
            ranges += [(address, size), (address + size, _MAX_ENTRY - size)]
        parts = self._process.read_many(ranges)
        starts = (
            first + (rest or b"")
            for first, rest in zip(parts[::2], parts[1::2], strict=True)
            if first
        )
        return [start.partition(b"\0")[0] for start in starts if b"\0" in start]


def _rest_of_page(address: int) -> int:
    return mmap.PAGESIZE - address % mmap.PAGESIZE


def _find_environ(process: Process, libraries: Libraries) -> int | None:
    """None until libc is mapped. An executable that uses the variable may hold the live copy."""
    libc = [each for each in libraries if each.name.startswith(("libc.", "libc-", "ld-musl-"))]
    if not libc:
        return None
    executable = decode((process.read_link("exe") or b"").removesuffix(b" (deleted)"))
    for library in [*(each for each in libraries if each.path == executable), *libc]:
        with ignoring(_log, BadElf):
            if symbol := library.elf.symbols.find("environ") or library.elf.symbols.find(
                "__environ"
            ):
                return library.bias + symbol.address
    return 0
