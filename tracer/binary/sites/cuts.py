"""Cheap exits: emulated instructions that cut a function's epilogue off from its work.

The epilogue grows backwards from each return, and takes in an instruction only when all that can
follow it is in already. So a pass enters it once and never leaves, and the edges into it are the
cut. A landing pad cannot be in it unseen: a handler calls the runtime before it can return.
"""

from collections.abc import Callable
from enum import Enum, auto

from tracer.arch import machine
from tracer.arch.types import Flow
from tracer.binary.sites.body import FALLS_THROUGH, Body, Part, Place
from tracer.binary.sites.types import Site, SiteKind

_MAX_EPILOGUE_INSTRUCTIONS = 40
# Each may be hit in vain, and about four emulated hits cost as much as one on the return.
_MAX_CONDITIONAL_SITES = 4
_MAX_SITES_PER_RETURN = 32
_MAX_RETURNS = 64


class Callee(Enum):
    """What a called function means for an epilogue."""

    WORK = auto()
    FREE = auto()
    DESTRUCTOR = auto()
    NEVER_RETURNS = auto()


# The edges of an instruction, as bits.
_TAKEN, _NOT_TAKEN, _ALWAYS = 1, 2, 3

_Cut = dict[Place, tuple[int, int]]
"""For each site, the edges that lead out, and the most instructions that follow them."""


def cut_exits(body: Body, callee: Callable[[Place], Callee]) -> tuple[list[Site], list[Place]]:
    """The CUT sites, and the returns that they do not stand for."""
    if body.has_hidden_jumps or body.shares_code or len(body.returns) > _MAX_RETURNS:
        return [], body.returns
    cut: _Cut = {}
    uncut = []
    for place in body.returns:
        edges = _edges_into(body, callee, place, 0) or {}
        if 0 < len(edges) <= _MAX_SITES_PER_RETURN:
            _hoist(body, callee, edges)
            if _is_cheaper_than_return(body, edges):
                _merge(cut, edges)
                continue
        uncut.append(place)
    return [_site(place, edge) for place, (edge, _) in cut.items()], uncut


def _edges_into(
    body: Body, callee: Callable[[Place], Callee], place: Place, length: int
) -> _Cut | None:
    """The nearest emulated instruction on every way to `place`; None if a way has none."""
    part, index = place
    edges: _Cut = {}
    while length <= _MAX_EPILOGUE_INSTRUCTIONS:
        if part.addresses[index] in body.hidden_targets:
            return None
        jumps = body.jumps_to.get(part.addresses[index], ())
        for source, number in jumps:
            if not source.is_emulated(number):
                return None
            edge = _TAKEN if source.flows[number] is Flow.BRANCH else _ALWAYS
            _merge(edges, {(source, number): (edge, length)})
        if index == 0:
            return edges if jumps and part is not body.main else None
        if not _is_fallen_into(body, callee, part, index):
            return edges if jumps else None
        index -= 1
        length += 1
        flow = part.flows.get(index, Flow.NEXT)
        if flow is Flow.NEXT and not (part.is_padding(index) and part.is_emulated(index)):
            if not part.suits_an_epilogue(index):
                return None
            continue
        if not part.is_emulated(index) or (part, index) in body.tail_jumps:
            return None
        if flow is Flow.CALL and not _is_final_clean_up(body, callee, (part, index)):
            return None
        edge = _NOT_TAKEN if flow is Flow.BRANCH else _ALWAYS
        _merge(edges, {(part, index): (edge, length)})
        return edges
    return None


def _is_fallen_into(body: Body, callee: Callable[[Place], Callee], part: Part, index: int) -> bool:
    index -= 1
    while index and part.is_padding(index) and not _is_jumped_to(body, part.addresses[index]):
        index -= 1
    flow = part.flows.get(index, Flow.NEXT)
    if flow is Flow.CALL:
        return callee((part, index)) is not Callee.NEVER_RETURNS
    return flow in FALLS_THROUGH


def _is_jumped_to(body: Body, address: int) -> bool:
    return address in body.jumps_to or address in body.hidden_targets


def _is_final_clean_up(body: Body, callee: Callable[[Place], Callee], call: Place) -> bool:
    part, index = call
    if callee(call) is Callee.WORK:
        return False
    # A destructor that always runs is often a guard's, and may join threads or flush a queue.
    if callee(call) is Callee.DESTRUCTOR and part.addresses[index + 1] not in body.jumps_to:
        return False
    # In a function that calls nothing else, cleaning up is the work.
    return any(
        flow is Flow.CALL and callee((body.main, number)) is Callee.WORK
        for number, flow in body.main.flows.items()
    )


def _is_cheaper_than_return(body: Body, edges: _Cut) -> bool:
    conditional = [(place, edge) for place, (edge, _) in edges.items() if edge != _ALWAYS]
    if len(conditional) > _MAX_CONDITIONAL_SITES:
        return False
    for (part, index), edge in conditional:
        target = body.place_of(part.targets.get(index, 0))
        staying = (part, index + 1) if edge == _TAKEN else target
        # A site in a loop would be hit on every turn.
        if staying and (part, index) in body.reachable_from([staying]):
            return False
    return True


def _hoist(body: Body, callee: Callable[[Place], Callee], cut: _Cut) -> None:
    """Replace sites that always lead out by earlier ones, where that saves a site or a hit."""
    pending = list(cut)
    while pending:
        place = pending.pop()
        if place not in cut or cut[place][0] != _ALWAYS:
            continue
        edges = _edges_into(body, callee, place, cut[place][1])
        if not edges or place in edges:
            continue
        new = [part.flows.get(index) for part, index in edges.keys() - cut.keys()]
        if not new or (new == [Flow.JUMP] and len(edges) > 1):
            del cut[place]
            _merge(cut, edges)
            # A site that could not move before may now have its ways guarded.
            pending = list(cut)


def _merge(cut: _Cut, edges: _Cut) -> None:
    for place, (edge, length) in edges.items():
        known_edge, known_length = cut.get(place, (edge, length))
        cut[place] = (edge | known_edge, max(length, known_length))


def _site(place: Place, edge: int) -> Site:
    part, index = place
    condition = None if edge == _ALWAYS else part.condition(index)
    if condition is not None and edge == _NOT_TAKEN:
        condition = machine.opposite(condition)
    return part.site(index, SiteKind.CUT, condition)
