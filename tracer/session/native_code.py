"""Names for a live process's code addresses, and backtraces through them."""

import functools
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from tracer.arch import machine
from tracer.binary.dwarf.debug_info import sources_of
from tracer.binary.elf.file import BadElf, ElfFile
from tracer.binary.elf.symbols import Symbol, short_name
from tracer.spec import NativeFrame, State
from tracer.target.cpython.interpreter import Interpreter
from tracer.target.libraries import Libraries, Library
from tracer.target.rank import Membership

_log = logging.getLogger(__name__)

_MAX_FRAMES = 64
_LONGEST_NAME = 300


@functools.lru_cache(4096)
def _display_name(symbol: str) -> str:
    name = short_name(symbol)
    return name if len(name) <= _LONGEST_NAME else name[:_LONGEST_NAME] + "…"


class NativeCode:
    """A live process's libraries, as the modules of `probes/` ask about them."""

    def __init__(self, libraries: Libraries) -> None:
        self.libraries = libraries
        self.interpreter: Interpreter | None = None
        self._memos: dict[Callable[[], Any], Any] = {}
        self._epoch = 0
        self.rank: int | None = None
        self.probed_group: Membership | None = None  # what a probe has found, until it is taken

    def learn_rank(self, rank: int, world_size: int) -> None:
        self.probed_group = Membership(rank, world_size)

    def enter_epoch(self, epoch: int) -> None:
        if epoch > self._epoch:
            self._epoch = epoch
            self._memos.clear()

    def memo(self, make: Callable[[], State]) -> State:
        if make not in self._memos:
            self._memos[make] = make()
        state: State = self._memos[make]
        return state

    def libraries_mapped(self) -> list[Library]:
        return list(self.libraries)

    def file_named(self, prefix: str) -> ElfFile | None:
        return next((each.elf for each in self.libraries if each.name.startswith(prefix)), None)

    def constant(self, address: int, size: int) -> bytes:
        if (library := self.libraries.at(address)) is None:
            return b""
        segment = library.elf.segment_at(address - library.bias)
        if segment is None or segment.writable:
            return b""
        try:
            return library.elf.read_up_to(address - library.bias, size)
        except BadElf:
            _log.debug("%s cannot be read", library.name, exc_info=True)
            return b""

    def frame_at(self, address: int) -> NativeFrame:
        """Without its source line, which is costly to find."""
        if (library := self.libraries.at(address)) is None:
            return NativeFrame(None, None, None)
        symbol = _symbol(library.elf, address - library.bias)
        if symbol is None:
            return NativeFrame(None, None, library.name)
        return NativeFrame(_display_name(symbol.name), symbol.name, library.name)

    def unwind(self, registers: Sequence[int], stack: bytes) -> list[NativeFrame]:
        from tracer.binary.unwind import SP, StackCopy, Unwinder  # it loads the disassembler

        numbered = {
            number: registers[machine.REGISTER_OFFSETS[name] // 8]
            for name, number in machine.DWARF_NUMBERS.items()
        }
        unwinder = Unwinder(_Files(self.libraries, self.interpreter))
        try:
            found = unwinder.unwind(numbered, StackCopy(numbered[SP], stack)).frames
        finally:
            unwinder.close()
        python = self.interpreter and self.interpreter.library
        addresses = [frame.address for frame in found[:_MAX_FRAMES]]
        return self._with_sources(
            [a for a in addresses if self.libraries.at(a) not in (None, python)]
        )

    def _with_sources(self, addresses: Sequence[int]) -> list[NativeFrame]:
        by_library: dict[Library, list[int]] = defaultdict(list)
        for address in addresses:
            if library := self.libraries.at(address):
                by_library[library].append(address - library.bias)
        sources = {
            address + library.bias: source
            for library, own in by_library.items()
            for address, source in sources_of(library.elf, own).items()
        }
        return [
            NativeFrame(*self.frame_at(a)[:3], *(sources.get(a) or (None, None))) for a in addresses
        ]

    def close(self) -> None:
        self.libraries.close()
        self.interpreter = None
        self._memos.clear()


def _symbol(elf: ElfFile, address: int) -> Symbol | None:
    try:
        return elf.symbols.containing(address)
    except BadElf:
        _log.debug("the symbols of %s cannot be read", elf.path, exc_info=True)
        return None


class _Files:
    """For the unwinder, which is not shown the interpreter and so stops there."""

    def __init__(self, libraries: Libraries, python: Interpreter | None) -> None:
        self._libraries = libraries
        self._python = python and python.library

    def locate(self, address: int) -> tuple[ElfFile, int] | None:
        library = self._libraries.at(address)
        return (library.elf, library.bias) if library and library is not self._python else None

    def symbol(self, elf: ElfFile, address: int) -> Symbol | None:
        return _symbol(elf, address)
