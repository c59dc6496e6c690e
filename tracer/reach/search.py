"""Which functions `reach` counts: those that a glob names, in each file that is mapped."""

import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass

from tracer.binary.dwarf.debug_info import Source, functions_under, sources_of
from tracer.binary.elf.file import BadElf, ElfFile
from tracer.binary.elf.patterns import Glob
from tracer.binary.elf.symbol_section import STT_GNU_IFUNC
from tracer.binary.elf.symbols import Symbol
from tracer.binary.sites.lookup import find_sites
from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.model.options import UserProbe
from tracer.model.text import decode
from tracer.probes.native import names_file
from tracer.reach.near_matches import NearMatches
from tracer.reach.registered import RegisteredCalls
from tracer.spec import CallCounter, Context, Hook, Probe
from tracer.target.libraries import Libraries
from tracer.target.process import Process

_log = logging.getLogger(__name__)

MAX_FUNCTIONS = 16_000  # the kernel's table holds a few more, for the hooks

_INDIRECT = "an indirect function (IFUNC): name the implementations that it stands for"
_SOURCE = re.compile(r"(?<!operator)/|\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|rs|f|f90)$")


@dataclass(frozen=True)
class Match:
    """A function that the glob matches."""

    counter: CallCounter
    source: Source | None
    obstacle: str | None  # why it has no probe


class Search:
    """Finds the glob's functions in each library, and plans a call counter for each."""

    def __init__(self, glob: str, libraries: Sequence[str]) -> None:
        self.glob = glob
        self.is_for_source = _SOURCE.search(glob) is not None
        self.matches: list[Match] = []
        self.searched: set[str] = set()
        self.incomplete: set[str] = set()  # stripped, or without debug information for a source
        self.near = NearMatches()
        self.registered = RegisteredCalls(glob)
        self._libraries = [UserProbe(library, glob) for library in libraries]
        self._found: dict[str, list[Symbol]] = {}
        self._indirect: dict[str, dict[str, Symbol]] = {}

    def check_size(self, process: Process) -> None:
        """Refuses too wide a glob before any time is spent on decoding functions."""
        with closing(Libraries(process)) as libraries:
            for library in libraries.refresh()[0]:
                with ignoring(_log, BadElf):  # the planner will say so
                    self._functions(library.name, library.elf)

    def choose(self, context: Context, probes: Sequence[Probe]) -> Iterable[Probe]:
        hooks = [probe for probe in probes if isinstance(probe, Hook)]
        functions = self._functions(context.name, context.elf)
        indirect = self._indirect.get(context.elf.identity, {})
        names = {function.name for function in functions}
        self.matches += [
            Match(CallCounter(function, context.name), None, _INDIRECT)
            for name, function in indirect.items()
            if name not in names
        ]
        named = self.registered.choose(probes) if self._is_wanted(context.name) else []
        if not functions:
            return [*hooks, *named]
        hooked = {hook.function.address for hook in hooks}
        # The planner asks about this very list, and so finds the answer in the cache.
        planned = {each.address: each for each in (*(hook.function for hook in hooks), *functions)}
        sites = dict(zip(planned, find_sites(context.elf, list(planned.values())), strict=True))
        sources = sources_of(context.elf, [function.address for function in functions])
        call_counters = [CallCounter(function, context.name) for function in functions]
        for counter in call_counters:
            address, obstacle = counter.function.address, None
            if address in hooked:
                obstacle = "the tracer needs its entry for itself"
            elif counter.function.name in indirect:  # this is only an old version of it
                obstacle = _INDIRECT
            elif sites[address] is None:
                obstacle = "its code could not be decoded with certainty"
            self.matches.append(Match(counter, sources.get(address), obstacle))
        return [*hooks, *call_counters, *named]

    def _is_wanted(self, name: str) -> bool:
        return not self._libraries or any(names_file(wanted, name) for wanted in self._libraries)

    def _functions(self, name: str, elf: ElfFile) -> list[Symbol]:
        if not self._is_wanted(name):
            return []
        if elf.identity not in self._found:
            self._found[elf.identity] = self._search(name, elf)
            self.searched.add(name)
            if (total := sum(map(len, self._found.values()))) > MAX_FUNCTIONS:
                raise TracerError(
                    f"'{self.glob}' matches at least {total:,} functions, "
                    f"and the limit is {MAX_FUNCTIONS:,}.",
                    "Use a narrower pattern, or --lib.",
                )
            if total:
                self.near.close()
            elif not self.is_for_source:
                self.near.keep(name, elf)
        return self._found[elf.identity]

    def _search(self, name: str, elf: ElfFile) -> list[Symbol]:
        if self.is_for_source:
            found = functions_under(elf, self.glob, MAX_FUNCTIONS)
        else:
            found = elf.symbols.glob(self.glob, MAX_FUNCTIONS)
            self._indirect[elf.identity] = _indirect_functions(elf, Glob(self.glob))
        if found is None or (not self.is_for_source and elf.symbols.is_stripped):
            self.incomplete.add(name)
        return found or []


def _indirect_functions(elf: ElfFile, glob: Glob) -> dict[str, Symbol]:
    """The exported ones, by name. Their address is that of a resolver, which calls never reach."""
    if (section := elf.symbols.dynamic) is None:
        return {}
    found = (
        Symbol(decode(section.name(int(row["name"]))), int(row["address"]), int(row["size"]))
        for rows in section.defined()
        for row in rows.compress(rows["info"] & 0xF == STT_GNU_IFUNC)
    )
    return {f.name: f for f in found if glob.matches_raw(f.name) or glob.matches_demangled(f.name)}
