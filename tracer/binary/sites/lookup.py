"""Breakpoint sites for the entries and exits of functions, remembered between runs."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from itertools import starmap
from typing import Any

from tracer.binary.cache import cached
from tracer.binary.elf.file import ElfFile
from tracer.binary.elf.symbols import Symbol
from tracer.binary.sites.types import FunctionSites, Site, SiteKind

__all__ = ["FunctionSites", "Site", "SiteKind", "cached_sites", "find_sites", "instruction_site"]

_KINDS = {kind.value: kind for kind in SiteKind}


def find_sites(
    elf: ElfFile, functions: Sequence[Symbol], *, cheaply: bool = True
) -> list[FunctionSites | None]:
    """For each function its sites, or None if it cannot be decoded with certainty.

    Each call fires the entry once, and each normal return fires one exit. A symbol of size 0
    takes its extent from the unwind table. Unless `cheaply`, no exit is a CUT.
    """
    if not functions:
        return []

    def find() -> Iterable[FunctionSites | None]:
        # Imported here so that a warm start does not load the disassembler.
        from tracer.binary.sites.finder import SiteFinder

        return map(SiteFinder(elf, cheaply).function_sites, functions)

    extents = repr([(function.address, function.size) for function in functions])
    return cached_sites(
        elf, f"sites {cheaply} {hashlib.sha256(extents.encode()).hexdigest()}", find
    )


def cached_sites(
    elf: ElfFile, what: str, find: Callable[[], Iterable[FunctionSites | None]]
) -> list[FunctionSites | None]:
    def compute() -> bytes:
        return json.dumps([s and list(map(_fields, (s.entry, *s.exits))) for s in find()]).encode()

    results = [
        sites and FunctionSites(_site(*sites[0]), tuple(starmap(_site, sites[1:])))
        for sites in json.loads(cached(f"{elf.identity} {what}", compute))
    ]
    elf.require_unchanged()
    return results


def instruction_site(elf: ElfFile, address: int) -> Site | None:
    """The site of the USDT marker at `address`, or None if no marker's nop is there."""

    def compute() -> bytes:
        from tracer.binary.sites.finder import SiteFinder

        site = SiteFinder(elf).marker_site(address)
        return json.dumps(site and _fields(site)).encode()

    fields = json.loads(cached(f"{elf.identity} marker {address}", compute))
    elf.require_unchanged()
    return _site(*fields) if fields else None


def _fields(site: Site) -> tuple[Any, ...]:
    return site.address, site.code.hex(), site.emulated, site.kind, site.condition


def _site(address: int, code: str, emulated: bool, kind: int, condition: int | None) -> Site:
    return Site(address, bytes.fromhex(code), emulated, _KINDS[kind], condition)
