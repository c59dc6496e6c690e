"""From probe specs to the instructions to probe. A plan is per file, whoever maps it."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import tracer.probes
from tracer.binary.elf import BadElf, ElfFile, Marker
from tracer.binary.sites import FunctionSites, Site, SiteKind, find_sites, instruction_site
from tracer.binary.symbols import Symbol, short_name
from tracer.errors import TracerError
from tracer.spec import Call, Context, Hook, Interval, Place, Probe, Reader

Tier = Literal["calls", "rare", "code", "loader"]

_HOOK_TIERS: dict[str, Tier] = {"catch": "calls", "free_code": "code", "load": "loader"}
_EXITS = {SiteKind.CUT: "cut", SiteKind.RETURN: "return", SiteKind.TAIL: "tail"}


@dataclass(slots=True)
class PlannedSite:
    """An instruction, and what a hit there means: see `struct site` in records.h."""

    address: int
    code: bytes
    stepped: bool
    tier: Tier
    semaphore: int = 0
    action: str = "none"
    probe: Probe | None = None
    reader: Reader = ()
    tail_calls: bool = False
    exit: str = "none"
    leaves: Probe | None = None
    condition: int | None = None


@dataclass(slots=True)
class PlannedProbe:
    """Sites that go in and out together."""

    probe: Probe
    tier: Tier
    entries: list[PlannedSite] = field(default_factory=list)
    exits: list[PlannedSite] = field(default_factory=list)


@dataclass
class FilePlan:
    probes: list[PlannedProbe] = field(default_factory=list)
    sites: dict[int, PlannedSite] = field(default_factory=dict)


@functools.cache
def _specs() -> list[Callable[[Context], Iterator[Probe]]]:
    """The frameworks come first, so that their names win over those of `--probe`."""
    names = [module.name for module in pkgutil.iter_modules(tracer.probes.__path__)]
    names.sort(key=lambda name: name == "native")
    return [importlib.import_module(f"tracer.probes.{name}").probes for name in names]


def plan_file(context: Context, refuse: Callable[[TracerError], None]) -> FilePlan:
    """`refuse` is told of a request that cannot be met. If it returns, the rest is planned."""
    probes: list[Probe] = []
    try:
        for spec in _specs():
            try:
                probes += spec(context)
            except BadElf:
                raise
            except TracerError as error:
                refuse(error)
        return _Planner(context.elf, probes).plan(context) if probes else FilePlan()
    except BadElf as error:
        context.note(f"{context.name} is not traced: {error.cause}")
        return FilePlan()


def _places(probe: Probe) -> Sequence[Place]:
    if isinstance(probe, Call):
        return probe.copies
    if isinstance(probe, Interval):
        return [*probe.begins, *probe.ends]
    return [Place(probe.function)]


class _Planner:
    def __init__(self, elf: ElfFile, probes: Sequence[Probe]) -> None:
        self._elf = elf
        self._probes = probes
        self._plan = FilePlan()
        places = (place.at for probe in probes for place in _places(probe))
        functions = list({at.address: at for at in places if isinstance(at, Symbol)}.values())
        found = find_sites(elf, functions)
        self._functions = {f.address: sites for f, sites in zip(functions, found, strict=True)}

    def plan(self, context: Context) -> FilePlan:
        refused = []
        for probe in self._probes:
            located = [(place, self._locate(place.at)) for place in _places(probe)]
            unsound = [place.at.name for place, sites in located if sites is None]
            refused += unsound
            # One copy of a call is better than none, but an interval needs all of its ends.
            if not unsound or isinstance(probe, Call):
                self._add(probe, [(place, sites) for place, sites in located if sites])
        if refused:
            context.note(
                f"{len(refused)} function(s) of {context.name} are not traced, because their code "
                f"could not be decoded with certainty: {', '.join(map(short_name, refused[:3]))}"
                + ", …"
                * (len(refused) > 3)
            )
        return self._plan

    def _locate(self, at: Symbol | Marker) -> FunctionSites | None:
        if isinstance(at, Symbol):
            return self._functions[at.address]
        site = instruction_site(self._elf, at.address)
        return FunctionSites(site, ()) if site else None

    def _add(self, probe: Probe, located: list[tuple[Place, FunctionSites]]) -> None:
        if isinstance(probe, Hook):
            planned = PlannedProbe(probe, _HOOK_TIERS[probe.meaning])
        else:
            planned = PlannedProbe(probe, "rare" if probe.rare else "calls")
        for place, sites in located:
            if self._is_taken(sites, planned.tier):
                continue
            entry = self._site(sites.entry, planned.tier)
            entry.probe, entry.reader = probe, place.reader
            if isinstance(place.at, Marker):
                entry.semaphore = place.at.semaphore
            if isinstance(probe, Hook):
                entry.action = probe.meaning
            elif isinstance(probe, Call):
                entry.action = "call"
                entry.tail_calls = _ends_elsewhere(place.at, sites)
                self._add_exits(planned, sites, None)
            else:
                entry.action = "end" if place in probe.ends else "begin"
                if entry.action == "begin" and probe.returns_handle:
                    self._add_exits(planned, sites, "handle")
            (planned.exits if entry.action == "end" else planned.entries).append(entry)
        if planned.entries:
            self._plan.probes.append(planned)

    def _is_taken(self, sites: FunctionSites, tier: Tier) -> bool:
        """An instruction begins one thing at most, and belongs to one tier."""
        entry = self._plan.sites.get(sites.entry.address)
        shared = (self._plan.sites.get(site.address) for site in (sites.entry, *sites.exits))
        return bool(entry and entry.probe) or any(site and site.tier != tier for site in shared)

    def _add_exits(self, planned: PlannedProbe, sites: FunctionSites, meaning: str | None) -> None:
        for found in sites.exits:
            site = self._site(found, planned.tier)
            site.exit = meaning or _EXITS[found.kind]
            site.leaves, site.condition = planned.probe, found.condition
            planned.exits.append(site)

    def _site(self, found: Site, tier: Tier) -> PlannedSite:
        if found.address not in self._plan.sites:
            site = PlannedSite(found.address, found.code, not found.emulated, tier)
            self._plan.sites[found.address] = site
        return self._plan.sites[found.address]


def _ends_elsewhere(function: Symbol | Marker, sites: FunctionSites) -> bool:
    size = function.size if isinstance(function, Symbol) else 0
    returns = (site.address for site in sites.exits if site.kind is SiteKind.RETURN)
    return any(not 0 <= address - function.address < size for address in returns)
