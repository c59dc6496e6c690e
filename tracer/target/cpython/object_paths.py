"""Names the objects of a tree by their dotted paths, such as `transformer.h.3.attn`."""

import contextlib
import logging
import time
from collections import OrderedDict, deque
from collections.abc import Sequence
from typing import NamedTuple

from tracer.model.text import valid
from tracer.target.cpython.interpreter import Interpreter
from tracer.target.cpython.object_tree import MAX_LINKS, MAX_REMEMBERED, Instance, Link, Route, Tree
from tracer.target.cpython.objects import ObjectReader
from tracer.target.cpython.stamps import StampLayout, read_stamps
from tracer.target.process import Process, Unreadable

MAX_ROOTS = 1024
_MAX_CACHED_LINKS = 2 * MAX_LINKS
_MAX_OWNERS = 8  # one around the other
_MAX_SEARCHED_FRAMES = 8
_STRANGER_MEMORY_S = 5.0
# In the reader's units of effort, of which an object takes about 50.
_MAX_SCAN_EFFORT = 1_200_000
_RESCAN_BURST = 100_000
_EFFORT_PER_S = 5_000

_log = logging.getLogger(__name__)


class Caller(NamedTuple):
    """A frame further out than any object of the tree. Its variables may lead to their owner."""

    first_local: int
    frame: int | None  # its address, if its other variables are worth a look


class _Allowance:
    """Effort that may be spent. It grows back with time, and one scan may overdraw it."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._left = float(limit)
        self._updated = time.monotonic()

    def is_open(self) -> bool:
        now = time.monotonic()
        self._left = min(self._limit, self._left + (now - self._updated) * _EFFORT_PER_S)
        self._updated = now
        return self._left > 0

    def spend(self, effort: int) -> None:
        self._left -= effort


class ObjectPaths:
    """Names objects that keep their children by name in a dict, under one of `attributes`."""

    def __init__(
        self,
        process: Process,
        interpreter: Interpreter,
        *attributes: str,
        stamps: StampLayout | None = None,
        verified: set[Instance | Link] | None = None,
    ) -> None:
        """What is found to be still there is added to `verified`, and not read again until its
        owner clears that."""
        self._process = process
        self._interpreter = interpreter
        self._reader = ObjectReader(process, interpreter)
        self._attributes = attributes
        self._stamp_layout = stamps
        self._verified = verified
        self._trees: OrderedDict[Instance, Tree] = OrderedDict()
        self._outermost: OrderedDict[Instance, None] = OrderedDict()  # the first of some chain
        # Apart, so that a stream of temporary objects cannot keep a new root from being read.
        self._first_scans = _Allowance(2 * _MAX_SCAN_EFFORT)
        self._rescans = _Allowance(_RESCAN_BURST)
        self._searches = _Allowance(_RESCAN_BURST)
        self.revision = 0  # grows when `owners` would now answer an earlier question otherwise

    def paths(self, chain: Sequence[Instance]) -> list[str | None]:
        """The path from the first of `chain` to each; callers come first.

        None for one that was freed or replaced, or is no descendant. Of several paths, one through
        the nearest caller wins, and then the first. Once the process or a stamped root is gone,
        what was last read of that very root answers.
        """
        if not chain:
            return []
        try:
            routes = self._current_routes(chain)
        except _Gone:
            routes = self._remembered_routes(chain)
        return [
            None if route is None else ".".join([link.name for link in route]) for route in routes
        ]

    def owners(self, first: Instance, callers: Sequence[Caller] = ()) -> list[Instance]:
        """What would be on the stack above `first`, had it been called through its whole tree.

        An object may be called on its own, as when a layer is recomputed. Its tree is among those
        read so far, or else in a variable of `callers`, which come innermost first.
        """
        try:
            is_alive = self._lately_living([first]) == [first]
            if is_alive and first not in self._outermost and not self._known_owner(first, True):
                self._search(first, callers)
        except _Gone:
            is_alive = False
        self._outermost[first] = None
        self._outermost.move_to_end(first)
        if len(self._outermost) > MAX_ROOTS:
            self._outermost.popitem(last=False)
        found = [first]
        for _ in range(_MAX_OWNERS):
            if not (outer := self._known_owner(found[0], is_alive)):
                break
            found = outer + found
        return found[:-1]

    def type_behind(self, proxy: int, attribute: str) -> int | None:
        """The type of what an object holds under that name, if it does."""
        try:
            held = self._reader.attribute(proxy, attribute)
        except Unreadable:
            return None
        return self._reader.types([held.address])[0] if held else None

    def _known_owner(self, one: Instance, is_alive: bool) -> list[Instance]:
        """A root, and the objects on its way to `one` that get called. The latest in use wins."""
        trees = [
            (root, tree) for root, tree in reversed(self._trees.items()) if one.address in tree
        ]
        for root, tree in sorted(trees, key=lambda pair: one.address not in pair[1].called):
            route = tree.route(root.address, one.address)
            if not route or tree.route(one.address, root.address) is not None:
                continue  # it is the root, or each owns the other
            is_owner = one.stamp != 0 and route[-1].leads_to(one)
            if is_alive:
                with contextlib.suppress(_Gone):
                    is_owner = self._owns(root, one)
            if is_owner:
                called = [link for link in route[:-1] if link.child in tree.called]
                return [root, *(Instance(link.child, link.child_type or 0) for link in called)]
        return []

    def _owns(self, root: Instance, one: Instance) -> bool:
        return self._lately_living([root]) == [root] and bool(
            self._checked_routes(root, [root, one])[1]
        )

    def _search(self, one: Instance, callers: Sequence[Caller]) -> None:
        """Read the trees that the callers' variables hold, and keep those that contain `one`."""
        if not callers or not self._searches.is_open():
            return
        reader, effort = self._reader, self._reader.effort
        words = [caller.first_local for caller in callers]
        for frame in [caller.frame for caller in callers if caller.frame][:_MAX_SEARCHED_FRAMES]:
            words += reader.variables(frame)
        addresses = [address for address in reader.instances_near(words) if address != one.address]
        found: dict[Instance, Tree] = {}
        for address, its_type, stamp in zip(
            addresses, reader.types(addresses), self._stamps(addresses), strict=True
        ):
            if reader.effort - effort > _MAX_SCAN_EFFORT:
                break
            root = Instance(address, its_type or 0, stamp if self._stamp_layout else None)
            if root in self._trees or any(address in tree for tree in found.values()):
                continue
            tree = self._scan(address)
            # A wrapper that is never called, such as a compiled twin, would only lengthen paths.
            inner = tree.only_child(address)
            if one.address in tree and inner != one.address and inner not in addresses:
                found[root] = tree
        self._searches.spend(reader.effort - effort)
        for root, tree in sorted(found.items(), key=lambda pair: pair[1].size):
            if self._living([root]) == [root]:
                self._keep(root, tree)

    def _stamps(self, addresses: Sequence[int]) -> list[int]:
        if self._stamp_layout is None:
            return [0] * len(addresses)
        self._reader.effort += len(addresses)
        return read_stamps(self._process, self._interpreter, self._stamp_layout, addresses)

    def _living(self, chain: Sequence[Instance]) -> list[Instance | None]:
        """None in place of each that is no longer at its address."""
        addresses = [one.address for one in chain]
        types, stamps = self._reader.instance_types(addresses), self._stamps(addresses)
        living = [
            # An object gets its `__dict__`, and with it a stamp, only when someone asks for it.
            one if one.type == its_type and (not one.stamp or one.stamp == stamp) else None
            for one, its_type, stamp in zip(chain, types, stamps, strict=True)
        ]
        if None in living:
            self._require_process()
        return living

    def _lately_living(self, chain: Sequence[Instance]) -> list[Instance | None]:
        """As `_living`, but what has been verified is taken on trust."""
        verified = set() if self._verified is None else self._verified
        if unknown := [one for one in chain if one not in verified]:
            verified.update(filter(None, self._living(unknown)))
        return [one if one in verified else None for one in chain]

    def _current_routes(self, chain: Sequence[Instance]) -> list[Route | None]:
        living = self._lately_living(chain)
        if (root := living[0]) is None:
            if chain[0].stamp:
                return self._remembered_routes(chain)
            self._trees.pop(chain[0], None)
            return [None] * len(chain)
        if not any(living[1:]):
            return Tree({}).routes(living)

        routes = self._checked_routes(root, living)
        tree = self._trees.get(root)
        now = time.monotonic()
        missing = _unplaced(living, routes)
        if tree:
            missing = {one for one in missing if tree.strangers.get(one, now) <= now}
        allowance = self._rescans if tree else self._first_scans
        if not missing or not allowance.is_open():
            return routes

        effort = self._reader.effort
        fresh = self._scan(root.address)
        allowance.spend(self._reader.effort - effort)
        if (living := self._living(chain))[0] is None:  # what was read may be its successor's
            return self._remembered_routes(chain)
        if tree and len(tree.strangers) < MAX_REMEMBERED:
            fresh.strangers = tree.strangers
        if tree:
            fresh.called = {address for address in tree.called if address in fresh}
        self._keep(root, fresh)
        for stranger in _unplaced(living, fresh.routes(living)):
            fresh.strangers[stranger] = now + _STRANGER_MEMORY_S
        return self._checked_routes(root, living)

    def _checked_routes(self, root: Instance, chain: list[Instance | None]) -> list[Route | None]:
        """From the cache, and true at this moment."""
        if (tree := self._trees.get(root)) is None:
            return Tree({}).routes(chain)
        self._trees.move_to_end(root)
        routes = tree.routes(chain)
        if not (broken := self._broken_parents(routes)):
            return routes
        # Often only a dict has moved, as when an attribute is added. That needs no whole scan.
        if self._rescans.is_open():
            effort, reread = self._reader.effort, {}
            for parent in broken:
                affordable = self._reader.effort - effort < _MAX_SCAN_EFFORT
                reread[parent] = self._links_of(parent) if affordable else []
            self._rescans.spend(self._reader.effort - effort)
            if None in self._living([one for one in chain if one]):
                return Tree({}).routes(chain)  # what was read may be a successor's
            for parent, links in reread.items():
                tree.replace(parent, links)
            tree.strangers.clear()
            self._keep(root, tree)
            routes = tree.routes(chain)
            broken = self._broken_parents(routes)
        for parent in broken:
            tree.replace(parent, [])
        return [
            None if route and any(link.parent in broken for link in route) else route
            for route in routes
        ]

    def _broken_parents(self, routes: list[Route | None]) -> set[int]:
        verified = set() if self._verified is None else self._verified
        links = {link for route in routes for link in route or () if link not in verified}
        if not links or self._reader.holds([fact for link in links for fact in link.evidence]):
            verified.update(links)
            return set()
        broken = {link.parent for link in links if not self._reader.holds(link.evidence)}
        self._require_process()
        return broken

    def _remembered_routes(self, chain: Sequence[Instance]) -> list[Route | None]:
        routes = (self._trees.get(chain[0]) or Tree({})).routes(chain)
        return [
            route
            if route is None or (route[-1].leads_to(one) if route else chain[0].type == one.type)
            else None
            for route, one in zip(routes, chain, strict=True)
        ]

    def _scan(self, root: int) -> Tree:
        """Breadth first, so that a tree that is too large loses only its deepest objects."""
        links: dict[int, list[Link]] = {}
        pending, count = deque([root]), 0
        limit = self._reader.effort + _MAX_SCAN_EFFORT
        while pending and count < MAX_LINKS and self._reader.effort < limit:
            if (parent := pending.popleft()) not in links:
                links[parent] = self._links_of(parent)
                count += len(links[parent])
                pending += (link.child for link in links[parent])
        return Tree({parent: its_links for parent, its_links in links.items() if its_links})

    def _links_of(self, parent: int) -> list[Link]:
        reader = self._reader
        for _ in range(2):  # a torn read seldom happens twice
            try:
                found = (reader.attribute(parent, name) for name in self._attributes)
                if (children := next(filter(None, found), None)) is None:
                    return []
                items = reader.items(children.address)
            except Unreadable as error:
                _log.debug("cannot read the children of %#x: %s", parent, error)
                self._require_process()
                continue
            addresses = [item.address for item in items]
            return [
                Link(parent, valid(name), child, its_type, stamp, children.evidence + evidence)
                for (name, child, evidence), its_type, stamp in zip(
                    items, reader.types(addresses), self._stamps(addresses), strict=True
                )
            ]
        return []

    def _keep(self, root: Instance, tree: Tree) -> None:
        if root not in self._trees:
            adopted = [one for one in self._outermost if one.address in tree and one != root]
            for one in adopted:
                del self._outermost[one]
            self.revision += bool(adopted)
        self._trees[root] = tree
        self._trees.move_to_end(root)
        total = sum(kept.size for kept in self._trees.values())
        while len(self._trees) > MAX_ROOTS or total > _MAX_CACHED_LINKS:
            total -= self._trees.popitem(last=False)[1].size

    def _require_process(self) -> None:
        # Not `alive()`: a process that is ending has lost its memory well before that turns.
        if self._process.read_many([(self._interpreter.code_type, 1)]) == [None]:
            raise _Gone


class _Gone(Exception):
    pass


def _unplaced(chain: list[Instance | None], routes: list[Route | None]) -> set[Instance]:
    return {one for one, route in zip(chain, routes, strict=True) if one and route is None}
