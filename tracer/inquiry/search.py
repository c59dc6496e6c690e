"""Which functions `reach` counts: those that a glob names, in each file that is mapped."""

import re
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from tracer.binary.debug_info import Source, functions_under, sources_of
from tracer.binary.elf import BadElf, ElfFile
from tracer.binary.sites import find_sites
from tracer.binary.symbols import Symbol
from tracer.errors import TracerError
from tracer.inquiry.near_matches import NearMatches
from tracer.probes.native import names_file
from tracer.spec import Context, Hook, Probe, Tally, UserProbe
from tracer.target.libraries import Libraries
from tracer.target.process import Process

MOST_FUNCTIONS = 16_000  # the kernel's table holds a few more, for the hooks

_SOURCE = re.compile(r"(?<!operator)/|\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|rs|f|f90)$")


@dataclass(frozen=True)
class Match:
    tally: Tally
    source: Source | None
    obstacle: str | None  # why it has no probe


class Search:
    def __init__(self, glob: str, libraries: Sequence[str]) -> None:
        self.glob = glob
        self.is_for_source = _SOURCE.search(glob) is not None
        self.matches: list[Match] = []
        self.searched: set[str] = set()
        self.incomplete: set[str] = set()  # stripped, or without debug information for a source
        self.near = NearMatches()
        self._libraries = [UserProbe(library, glob) for library in libraries]
        self._found: dict[str, list[Symbol]] = {}

    def check_size(self, process: Process) -> None:
        """Refuses too wide a glob before any time is spent on decoding functions."""
        with closing(Libraries(process)) as libraries:
            for library in libraries.refresh()[0]:
                with suppress(BadElf):  # the planner will say so
                    self._functions(library.name, library.elf)

    def choose(self, context: Context, probes: Sequence[Probe]) -> Iterable[Probe]:
        hooks = [probe for probe in probes if isinstance(probe, Hook)]
        functions = self._functions(context.name, context.elf)
        if not functions:
            return hooks
        hooked = {hook.function.address for hook in hooks}
        # The planner asks about this very list, and so finds the answer in the cache.
        planned = {each.address: each for each in (*(hook.function for hook in hooks), *functions)}
        sites = dict(zip(planned, find_sites(context.elf, list(planned.values())), strict=True))
        sources = sources_of(context.elf, [function.address for function in functions])
        tallies = [Tally(function, context.name) for function in functions]
        for tally in tallies:
            address, obstacle = tally.function.address, None
            if address in hooked:
                obstacle = "the tracer needs its entry for itself"
            elif sites[address] is None:
                obstacle = "its code could not be decoded with certainty"
            self.matches.append(Match(tally, sources.get(address), obstacle))
        return [*hooks, *tallies]

    def _functions(self, name: str, elf: ElfFile) -> list[Symbol]:
        if self._libraries and not any(names_file(wanted, name) for wanted in self._libraries):
            return []
        if elf.identity not in self._found:
            self._found[elf.identity] = self._search(name, elf)
            self.searched.add(name)
            if (total := sum(map(len, self._found.values()))) > MOST_FUNCTIONS:
                raise TracerError(
                    f"'{self.glob}' matches at least {total:,} functions, "
                    f"and the limit is {MOST_FUNCTIONS:,}.",
                    "Use a narrower pattern, or --lib.",
                )
            if total:
                self.near.close()
            elif not self.is_for_source:
                self.near.keep(name, elf)
        return self._found[elf.identity]

    def _search(self, name: str, elf: ElfFile) -> list[Symbol]:
        if self.is_for_source:
            found = functions_under(elf, self.glob, MOST_FUNCTIONS)
        else:
            found = elf.symbols.glob(self.glob, MOST_FUNCTIONS)
        if found is None or (not self.is_for_source and elf.symbols.is_stripped):
            self.incomplete.add(name)
        return found or []
