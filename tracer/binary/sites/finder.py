"""Chooses the entry and the exits of each function of a file."""

import logging
import re
from collections import deque

from tracer.arch import machine
from tracer.arch.types import Uncertain
from tracer.binary.elf.file import ElfFile
from tracer.binary.elf.symbols import Symbol, is_cold_part
from tracer.binary.sites.body import Body, CodeMap, Part, Place
from tracer.binary.sites.cuts import Callee, cut_exits
from tracer.binary.sites.types import FunctionSites, Site, SiteKind

_log = logging.getLogger(__name__)

_MAX_TAIL_DEPTH = 4
_MAX_FOLLOWED_FUNCTIONS = 32
_MAX_ENTRY_DELAY = 16
_MAX_CALLEE_NAME = 1024

_FREE = re.compile(r"free|_Zd[la]Pv\w*")
# With the out-of-line halves of the destructors of counted pointers.
_DESTRUCTOR = re.compile(
    r"_ZN\w+D[012]Ev|_ZN\w*13intrusive_ptr\w+(6reset_|15reset_not_null_)E\w+"
    r"|_ZNSt16_Sp_counted_base\w+_M_release\w+"
)
_NEVER_RETURNS = re.compile(
    r"abort|_?exit|__stack_chk_fail(_local)?|__assert_fail|_Unwind_Resume|_ZSt9terminatev"
    r"|__cxa_(throw\w*|rethrow|bad_cast|bad_typeid)|_ZSt\d+__throw_\w+|__clang_call_terminate"
)


class SiteFinder:
    """Finds the probe sites of a file's functions and markers."""

    def __init__(self, elf: ElfFile, may_cut: bool = True) -> None:
        self._elf = elf
        self._may_cut = may_cut
        self._map = CodeMap(elf)
        self._callees: dict[int, Callee] = {}

    def function_sites(self, function: Symbol) -> FunctionSites | None:
        if is_cold_part(function.name):
            return None
        try:
            body = Body(self._map, function.address, function.size)
            return FunctionSites(_entry(body), self._exits(body))
        except Uncertain as error:
            _log.debug("no sites for %s: %s", function.name, error)
            return None

    def marker_site(self, address: int) -> Site | None:
        size = len(machine.MARKER)
        if not self._elf.is_code(address, size) or self._elf.read(address, size) != machine.MARKER:
            return None
        try:
            # The same byte can be in the middle of another instruction.
            if extent := self._map.extent_around(address):
                start, _, fde = extent
                if Part(self._elf, start, address + size, fde).index_of(address) is None:
                    return None
        except Uncertain:
            return None
        return Site(address, machine.MARKER, True, SiteKind.ENTRY)

    def _exits(self, body: Body) -> tuple[Site, ...]:
        sites, comes_back = self._exits_past_tail_jumps(body)
        # Calls that share a frame end together, which only a RETURN can express.
        may_cut = self._may_cut and not comes_back
        cuts, returns = cut_exits(body, self._callee) if may_cut else ([], body.returns)
        sites += cuts + _return_sites(returns)
        return tuple(sorted(set(sites), key=lambda site: site.address))

    def _exits_past_tail_jumps(self, first: Body) -> tuple[list[Site], bool]:
        """Also tells whether the jumps can lead back into the function."""
        sites = []
        comes_back = False
        followed = {first.main.start}
        pending = deque([(first, 0)])
        while pending:
            body, depth = pending.popleft()
            for (part, index), target in body.tail_jumps.items():
                comes_back |= target == first.main.start
                if target in followed:
                    continue
                may_follow = depth < _MAX_TAIL_DEPTH and len(followed) <= _MAX_FOLLOWED_FUNCTIONS
                if target is not None and may_follow and (callee := self._followable(target)):
                    followed.add(target)
                    pending.append((callee, depth + 1))
                    sites += _return_sites(callee.returns)
                    comes_back |= any(p.start == first.main.start for p in callee.parts)
                else:
                    sites.append(part.site(index, SiteKind.TAIL, part.condition(index)))
        return sites, comes_back

    def _followable(self, address: int) -> Body | None:
        try:
            extent = self._map.extent_around(address)
            if extent is None or extent[0] != address:
                return None
            body = Body(self._map, address, extent[1] - address)
        except Uncertain:
            return None
        exits = (*body.returns, *body.tail_jumps)
        return body if all(part.can_probe(index) for part, index in exits) else None

    def _callee(self, call: Place) -> Callee:
        part, index = call
        target = part.targets.get(index) or part.slot(index)
        if target is None:
            return Callee.WORK
        if target not in self._callees:
            slot = self._map.linkage.stub_slot(target) if index in part.targets else target
            named = (
                self._elf.symbols.containing(target)
                if slot is None
                else self._map.linkage.import_at(slot)
            )
            self._callees[target] = _classify(named.name if named else "")
        return self._callees[target]


def _classify(name: str) -> Callee:
    name = name.partition(".")[0][:_MAX_CALLEE_NAME]
    if _FREE.fullmatch(name):
        return Callee.FREE
    if _DESTRUCTOR.fullmatch(name):
        return Callee.DESTRUCTOR
    return Callee.NEVER_RETURNS if _NEVER_RETURNS.fullmatch(name) else Callee.WORK


def _return_sites(returns: list[Place]) -> list[Site]:
    return [part.site(index, SiteKind.RETURN) for part, index in returns]


def _entry(body: Body) -> Site:
    """The cheapest instruction that runs once a call, with the caller's arguments in place."""
    main = body.main
    hidden_targets = body.hidden_targets
    candidates = []
    for index, address in enumerate(main.addresses[:_MAX_ENTRY_DELAY]):
        if address in body.jumps_to or address in hidden_targets:
            break
        if main.is_emulated(index):
            return main.site(index, SiteKind.ENTRY)
        if main.can_probe(index):
            candidates.append(index)
        if index in main.flows or not main.keeps_arguments(index):
            break
    if not candidates:
        raise Uncertain("no instruction runs exactly once a call")
    return main.site(min(candidates, key=main.is_branch_landing), SiteKind.ENTRY)
