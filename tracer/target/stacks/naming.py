"""Gives native addresses their files and names, for the length of one snapshot."""

import logging
import os
import re
from collections.abc import Iterable

from tracer.binary.dwarf.debug_info import Source, sources_of
from tracer.binary.elf.file import BadElf, ElfFile
from tracer.binary.elf.symbols import Symbol, SymbolTable, short_name
from tracer.model.log import ignoring
from tracer.target.libraries import Libraries, Library
from tracer.target.maps import Mapping
from tracer.target.process import Process, Unreadable
from tracer.target.stacks.model import StackFrame

_log = logging.getLogger(__name__)

_VDSO = "[vdso]"
# The interpreter's functions that only pass a call on.
_PASSES_CALL_ON = re.compile(
    r"vectorcall|^_?PyEval_(Eval|Vector)|^_TAIL_CALL_|^_?PyObject_(Fast|MakeTp)?Call|^slot_tp_"
    r"|^_?Py_?\w*Call\w*_?StackRef|^(cfunction_call|call_function|do_call_core|function_code_)",
    re.IGNORECASE,
)


class Namer:
    """Names the code addresses of one process."""

    def __init__(
        self,
        process: Process,
        libraries: Libraries,
        mappings: list[Mapping],
        python: Library | None,
    ) -> None:
        self._libraries = libraries
        self._python = python
        self._vdso = _copy_vdso(process, mappings)
        # Not the files' own tables, whose indexes would outlive the snapshot.
        self._symbols: dict[ElfFile, SymbolTable] = {}
        self._frames: dict[int, StackFrame] = {}
        self._sources: dict[int, Source] = {}

    def close(self) -> None:
        self._symbols.clear()
        if self._vdso:
            self._vdso[0].close()

    def locate(self, address: int) -> tuple[ElfFile, int] | None:
        """The file and its load bias."""
        if library := self._libraries.at(address):
            return library.elf, library.bias
        if self._vdso and self._vdso[0].is_code(address - self._vdso[1]):
            return self._vdso
        return None

    def symbol(self, elf: ElfFile, address: int) -> Symbol | None:
        try:
            if elf not in self._symbols:
                self._symbols[elf] = SymbolTable(elf)
            return self._symbols[elf].containing(address)
        except BadElf as error:
            _log.debug("no symbols in %s: %s", elf.path, error)
            return None

    def find_sources(self, addresses: Iterable[int]) -> None:
        """Gives the frames made later their lines. At once, as each file costs a process."""
        by_file: dict[tuple[ElfFile, int], set[int]] = {}
        for address in addresses:
            if library := self._libraries.at(address):
                by_file.setdefault((library.elf, library.bias), set()).add(address - library.bias)
        for (elf, bias), in_file in by_file.items():
            self._sources |= {bias + at: found for at, found in sources_of(elf, in_file).items()}

    def frame(self, address: int) -> StackFrame:
        if address not in self._frames:
            self._frames[address] = self._describe(address)
        return self._frames[address]

    def _describe(self, address: int) -> StackFrame:
        if (located := self.locate(address)) is None:
            return StackFrame("native", address=address)
        elf, bias = located
        library = self._libraries.at(address)
        symbol = self.symbol(elf, address - bias)
        function = short_name(symbol.name) if symbol else None
        plumbing = (
            library is not None
            and library is self._python
            and (function is None or bool(_PASSES_CALL_ON.search(function)))
        )
        path = library.path if library else _VDSO
        source_file, source_line = self._sources.get(address, (None, None))
        return StackFrame(
            "native",
            function,
            path,
            address=address - bias,
            plumbing=plumbing,
            source_file=source_file,
            source_line=source_line,
        )


def _copy_vdso(process: Process, mappings: list[Mapping]) -> tuple[ElfFile, int] | None:
    """The kernel's own library, where clock_gettime runs, has no file to open."""
    for mapping in mappings:
        if mapping.path == _VDSO.encode():
            with ignoring(_log, Unreadable, BadElf, OSError):
                image = process.read(mapping.start, mapping.end - mapping.start)
                with open(os.memfd_create("vdso"), "wb") as file:
                    file.write(image)
                    file.flush()
                    elf = ElfFile(os.dup(file.fileno()), _VDSO)
                return elf, mapping.start - elf.segments[0].vaddr
    return None
