"""From probe specs to the instructions to probe. A plan is per file, whoever maps it."""

import functools
import importlib
import logging
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import tracer.probes
from tracer.arch import machine
from tracer.binary.elf.file import BadElf, ElfFile, Marker
from tracer.binary.elf.symbols import Symbol, short_name
from tracer.binary.sites.call_sites import calls_to
from tracer.binary.sites.code_facts import indirect_calls
from tracer.binary.sites.lookup import FunctionSites, Site, SiteKind, find_sites, instruction_site
from tracer.model import kinds, notes
from tracer.model.errors import TracerError
from tracer.model.step_rule import StepRule
from tracer.spec import (
    Allocator,
    Annotation,
    Call,
    CallCounter,
    CallsTo,
    Context,
    Exits,
    Hook,
    IndirectCalls,
    Interval,
    Moment,
    Origin,
    Place,
    Probe,
    Reader,
    Scope,
    Step,
)

_log = logging.getLogger(__name__)

Tier = Literal["calls", "rare", "frequent", "code", "loader", "call_counters", "steps"]

_HOOK_TIERS: dict[str, Tier] = {
    "catch": "calls",
    "free_code": "code",
    "load": "loader",
    "step_cue": "steps",
}
_ACTIONS: dict[type, str] = {
    Call: "call",
    Moment: "moment",
    Annotation: "annotate",
    Origin: "origin",
    CallCounter: "count",
    Allocator: "allocation",
}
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
    in_caller: bool = False
    within: Call | None = None
    exit: str = "none"
    leaves: Probe | None = None
    condition: int | None = None
    has_status: bool = False


@dataclass(slots=True)
class PlannedProbe:
    """Sites that go in and out together."""

    probe: Probe
    tier: Tier
    entries: list[PlannedSite] = field(default_factory=list)
    exits: list[PlannedSite] = field(default_factory=list)
    is_marker: bool = False  # its entries get a step marker from the start


@dataclass
class FilePlan:
    """All that is to be probed in one file."""

    probes: list[PlannedProbe] = field(default_factory=list)
    sites: dict[int, PlannedSite] = field(default_factory=dict)
    scope: Scope | None = None
    # The end of its addresses, or 0 if Python calls the file directly: then its calls of its own
    # functions may be a line's own.
    own_callers_below: int = 0


@functools.cache
def _specs() -> list[Callable[[Context], Iterator[Probe]]]:
    """The frameworks come first, so that their names win over those of `--probe`."""
    found = pkgutil.iter_modules(tracer.probes.__path__)
    names = [module.name for module in found if not module.name.startswith("_")]
    names.sort(key=lambda name: name == "native")
    modules = [importlib.import_module(f"tracer.probes.{name}") for name in names]
    # A package lists its specs, so that a fault in one leaves the others in place.
    return [
        spec for module in modules for spec in getattr(module, "SPECS", None) or [module.probes]
    ]


def plan_file(context: Context, refuse: Callable[[TracerError], None]) -> FilePlan:
    """`refuse` is told of a request that cannot be met. If it returns, the rest is planned."""
    try:
        with context.elf.symbols.indexed():
            probes = list(_for_steps(_wanted(context, refuse), context.options.step))
            return _Planner(context.elf, probes).plan(context) if probes else FilePlan()
    except BadElf as error:
        context.note(notes.LibraryUnreadable(context.name, error.cause))
        return FilePlan()


def _wanted(context: Context, refuse: Callable[[TracerError], None]) -> list[Probe]:
    probes: list[Probe] = []
    for spec in _specs():
        try:
            probes += spec(context)
        except BadElf:
            raise
        except TracerError as error:
            refuse(error)
        except Exception as error:  # a file is untrusted, and must not end the tracing
            _log.debug("a spec failed on %s", context.name, exc_info=True)
            context.note(notes.SpecFailed(context.name, f"{error!r:.200}"))
    return list(context.options.choose(context, probes)) if context.options.choose else probes


def _for_steps(probes: Sequence[Probe], rule: StepRule) -> Iterator[Probe]:
    for probe in probes:
        if rule.kind == "range" and isinstance(probe, Interval) and probe.label.kind == "range":
            yield replace(probe, rare=True)  # its spans are the steps, so it must stay in
        elif rule.kind == "auto" or _tier(probe) != "steps":
            yield probe


def _is_marker(probe: Probe, rule: StepRule) -> bool:
    if rule.kind == "range":
        return isinstance(probe, Interval) and probe.label.kind == "range"
    if not isinstance(probe, Call | Interval):
        return _tier(probe) == "steps"
    if rule.kind == "op":
        return rule.names(probe.label.kind, probe.label.name)
    return rule.kind == "auto" and probe.step_hint is not None


def _places(probe: Probe) -> Sequence[Place]:
    match probe:
        case Call():
            return probe.copies
        case Interval():
            return [*probe.begins, *probe.ends]
        case Hook() | CallCounter():
            return [Place(probe.function)]
        case Scope():
            return []
    return probe.places


def _tier(probe: Probe) -> Tier:
    match probe:
        case Hook():
            return _HOOK_TIERS[probe.meaning]
        case CallCounter():
            return "call_counters"
        case Moment() | Call(rare=True) | Interval(rare=True):
            return "frequent" if kinds.has(probe.label.kind, kinds.Trait.FREQUENT) else "rare"
    return "calls"


def _action(probe: Probe, place: Place) -> str:
    match probe:
        case Hook():
            return probe.meaning
        case Interval():
            return "end" if place in probe.ends else "begin"
    return _ACTIONS[type(probe)]


class _Planner:
    def __init__(self, elf: ElfFile, probes: Sequence[Probe]) -> None:
        self._elf = elf
        self._probes = probes
        self._plan = FilePlan()
        self._clashing = 0
        self._planned: dict[Probe, PlannedProbe] = {}
        places = [place.at for probe in probes for place in _places(probe)]
        self._functions = _sites_of(elf, [at for at in places if isinstance(at, Symbol)], True)
        returning = [at.function for at in places if isinstance(at, Exits)]
        with_status = [p for p in probes if isinstance(p, Call) and p.returns_status]
        returning += [
            at for call in with_status for at, *_ in call.copies if isinstance(at, Symbol)
        ]
        self._functions |= _sites_of(elf, returning, False)
        callers = [at.function for at in places if isinstance(at, IndirectCalls)]
        self._calls = dict(zip(callers, indirect_calls(elf, callers), strict=True))

    def plan(self, context: Context) -> FilePlan:
        refused = []
        for probe in self._probes:
            if isinstance(probe, Scope):
                self._plan.scope = probe
                continue
            located: list[tuple[Place, FunctionSites]] = []
            unsound = []
            for place in _places(probe):
                if isinstance(place.at, IndirectCalls):
                    located += self._each_call(place, place.at)
                elif isinstance(place.at, Exits):
                    located += ((place, sites) for sites in self._returns(place.at.function))
                elif isinstance(place.at, CallsTo):
                    calls = calls_to(
                        self._elf, place.at.name, place.at.callers, by_jump=place.at.by_jump
                    )
                    located += ((place, sites) for sites in calls)
                elif sites := self._locate(place.at):
                    located.append((place, sites))
                else:
                    unsound.append(place.at.name)
            refused += unsound
            # Some of the places are better than none, but an interval needs all of its ends.
            if not (unsound and isinstance(probe, Interval)):
                self._add(probe, located)
        if not self._elf.symbols.has_function(rb"^PyInit_\w+$"):
            self._plan.own_callers_below = max(s.vaddr + s.memsz for s in self._elf.segments)
        for planned in self._plan.probes:
            planned.is_marker = _is_marker(planned.probe, context.options.step)
        if refused:
            examples = [*map(short_name, refused[:3]), *(["…"] if len(refused) > 3 else [])]
            context.note(notes.FunctionsUndecoded(context.name, len(refused), ", ".join(examples)))
        if self._clashing:
            context.note(notes.FunctionsClash(context.name, self._clashing))
        return self._plan

    def _locate(self, at: Symbol | Marker) -> FunctionSites | None:
        if isinstance(at, Symbol):
            return self._functions[at.address]
        site = instruction_site(self._elf, at.address)
        return FunctionSites(site, ()) if site else None

    def _returns(self, function: Symbol) -> list[FunctionSites]:
        exits = sites.exits if (sites := self._functions[function.address]) else ()
        return [FunctionSites(site, ()) for site in exits if site.kind is SiteKind.RETURN]

    def _each_call(self, place: Place, at: IndirectCalls) -> Iterator[tuple[Place, FunctionSites]]:
        for site, register in self._calls[at.function]:
            callee = Step("register", machine.REGISTER_OFFSETS[register])
            reader = tuple(callee if step.op == "callee" else step for step in place.reader)
            yield place._replace(reader=reader), FunctionSites(site, ())

    def _add(self, probe: Probe, located: list[tuple[Place, FunctionSites]]) -> None:
        planned = self._planned[probe] = PlannedProbe(probe, _tier(probe))
        self._plan.probes.append(planned)
        for place, sites in located:
            action = _action(probe, place)
            if action != "call":
                sites = FunctionSites(sites.entry, ())
            owner = self._planned.get(place.within) if place.within else planned
            if owner is None or self._is_taken(sites):
                continue
            if self._clashes(sites, owner.tier, place):
                self._clashing += 1
                continue
            entry = self._site(sites.entry, owner.tier)
            entry.action, entry.probe = action, probe
            entry.reader, entry.within = place.reader, place.within
            if isinstance(place.at, Marker):
                entry.semaphore = place.at.semaphore
            elif isinstance(place.at, Symbol):
                entry.tail_calls = action == "call" and _ends_elsewhere(place.at, sites)
            elif _is_in_caller(place):
                entry.tail_calls = action == "call"  # the callee may be probed too
                for site in (sites.entry, *sites.exits):
                    self._site(site, owner.tier).in_caller = True
            self._add_exits(planned, sites)
            # What matters only inside a call needs no discovery probe: it goes in with that call.
            (owner.exits if action == "end" or place.within else owner.entries).append(entry)

    def _is_taken(self, sites: FunctionSites) -> bool:
        """An instruction begins one thing at most, so an alias adds nothing."""
        entry = self._plan.sites.get(sites.entry.address)
        return bool(entry and entry.probe)

    def _clashes(self, sites: FunctionSites, tier: Tier, place: Place) -> bool:
        """An instruction has one tier and one frame."""
        for found in (sites.entry, *sites.exits):
            site = self._plan.sites.get(found.address)
            if site and (site.tier, site.in_caller) != (tier, _is_in_caller(place)):
                return True
        return False

    def _add_exits(self, planned: PlannedProbe, sites: FunctionSites) -> None:
        for found in sites.exits:
            site = self._site(found, planned.tier)
            site.exit = _EXITS[found.kind]
            site.leaves, site.condition = planned.probe, found.condition
            site.has_status = site.exit == "return" and getattr(
                planned.probe, "returns_status", False
            )
            planned.exits.append(site)

    def _site(self, found: Site, tier: Tier) -> PlannedSite:
        if found.address not in self._plan.sites:
            site = PlannedSite(found.address, found.code, not found.emulated, tier)
            self._plan.sites[found.address] = site
        return self._plan.sites[found.address]


def _is_in_caller(place: Place) -> bool:
    """Whether the return address is yet to be pushed there."""
    return isinstance(place.at, CallsTo) and not place.at.by_jump


def _sites_of(
    elf: ElfFile, functions: Sequence[Symbol], cheaply: bool
) -> dict[int, FunctionSites | None]:
    distinct = {function.address: function for function in functions}
    found = find_sites(elf, list(distinct.values()), cheaply=cheaply)
    return dict(zip(distinct, found, strict=True))


def _ends_elsewhere(function: Symbol, sites: FunctionSites) -> bool:
    return any(
        not 0 <= site.address - function.address < function.size and site.kind is SiteKind.RETURN
        for site in sites.exits
    )
