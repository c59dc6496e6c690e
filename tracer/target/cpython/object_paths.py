"""Names the objects of a tree by their dotted paths, such as `transformer.h.3.attn`."""

import time
from collections import OrderedDict, deque
from collections.abc import Sequence
from typing import NamedTuple

from tracer.model.text import valid
from tracer.target.cpython.interpreter import Interpreter
from tracer.target.cpython.objects import Evidence, ObjectReader
from tracer.target.process import Process, Unreadable

MAX_LINKS = 20_000  # of one tree
MAX_ROOTS = 1024
MAX_DEPTH = 64
_MAX_CACHED_LINKS = 2 * MAX_LINKS
_MAX_REMEMBERED = 4096  # routes or strangers of one tree
_STRANGER_MEMORY_S = 5.0
# In the reader's units of effort, of which an object takes about 50.
_MAX_SCAN_EFFORT = 1_200_000
_RESCAN_BURST = 100_000
_EFFORT_PER_S = 5_000

_Object = tuple[int, int]  # its address, and its type's


class _Link(NamedTuple):
    parent: int
    name: str
    child: int
    child_type: int | None
    evidence: Evidence


_Route = tuple[_Link, ...]


class _Allowance:
    """Effort that may be spent. It grows back with time, and one scan may overdraw it."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._left = float(most)
        self._updated = time.monotonic()

    def is_open(self) -> bool:
        now = time.monotonic()
        self._left = min(self._most, self._left + (now - self._updated) * _EFFORT_PER_S)
        self._updated = now
        return self._left > 0

    def spend(self, effort: int) -> None:
        self._left -= effort


class _Tree:
    """The links below one root as last read. An object may have several parents, even in a loop."""

    def __init__(self, links: dict[int, list[_Link]]) -> None:
        self._links: dict[int, list[_Link]] = {}
        self._parents: dict[int, set[int]] = {}
        self._routes: dict[tuple[int, int], _Route | None] = {}
        self.size = 0
        self.strangers: dict[_Object, float] = {}  # until when each is not searched for again
        for parent, its_links in links.items():
            self.replace(parent, its_links)

    def replace(self, parent: int, links: list[_Link]) -> None:
        old = self._links.pop(parent, [])
        for child in {link.child for link in old}:
            self._parents[child].remove(parent)
            if not self._parents[child]:
                del self._parents[child]
        self.size -= len(old)
        self._links[parent] = links = links[: MAX_LINKS - self.size]
        self.size += len(links)
        for link in links:
            self._parents.setdefault(link.child, set()).add(parent)
        self._routes.clear()

    def route(self, start: int, goal: int) -> _Route | None:
        """The first that a depth-first walk finds."""
        if (start, goal) not in self._routes:
            if len(self._routes) >= _MAX_REMEMBERED:
                self._routes.clear()
            self._routes[start, goal] = self._descend(start, goal, self._ancestors(goal), ())
        return self._routes[start, goal]

    def _ancestors(self, address: int) -> set[int]:
        found, pending = {address}, [address]
        while pending:
            new = self._parents.get(pending.pop(), set()) - found
            found |= new
            pending += new
        return found

    def _descend(self, at: int, goal: int, promising: set[int], taken: _Route) -> _Route | None:
        if at == goal:
            return taken
        if at not in promising or len(taken) == MAX_DEPTH:
            return None
        promising.remove(at)
        for link in self._links.get(at, ()):
            if link.child in promising and (
                route := self._descend(link.child, goal, promising, (*taken, link))
            ):
                return route
        return None


class ObjectPaths:
    """For objects that keep their children by name in a dict, under one of `attributes`."""

    def __init__(self, process: Process, interpreter: Interpreter, *attributes: str) -> None:
        self._process = process
        self._always_mapped = interpreter.code_type
        self._reader = ObjectReader(process, interpreter)
        self._attributes = attributes
        self._trees: OrderedDict[_Object, _Tree] = OrderedDict()
        # Apart, so that a stream of temporary objects cannot keep a new root from being read.
        self._first_scans = _Allowance(2 * _MAX_SCAN_EFFORT)
        self._rescans = _Allowance(_RESCAN_BURST)

    def paths(self, chain: Sequence[tuple[int, int]]) -> list[str | None]:
        """The path from the first of `chain` to each: (address, type's address), callers first.

        None for one that was freed or is no descendant. Of several paths, one through the nearest
        caller wins, and then the first. Once the process is gone, what was last read answers.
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

    def type_behind(self, proxy: int, attribute: str) -> int | None:
        """The type of what an object holds under that name, if it does."""
        try:
            held = self._reader.attribute(proxy, attribute)
        except Unreadable:
            return None
        return self._reader.types([held.address])[0] if held else None

    def _current_routes(self, chain: Sequence[_Object]) -> list[_Route | None]:
        types = self._reader.types([address for address, _ in chain])
        if None in types:
            self._require_process()
        living = [one if one[1] == now else None for one, now in zip(chain, types, strict=True)]
        root = living[0]
        if root is None:
            self._trees.pop(chain[0], None)
            return [None] * len(chain)
        if not any(living[1:]):
            return _routes(_Tree({}), living)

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
        fresh = self._scan(root[0])
        allowance.spend(self._reader.effort - effort)
        if tree and len(tree.strangers) < _MAX_REMEMBERED:
            fresh.strangers = tree.strangers
        self._keep(root, fresh)
        for stranger in _unplaced(living, _routes(fresh, living)):
            fresh.strangers[stranger] = now + _STRANGER_MEMORY_S
        return self._checked_routes(root, living)

    def _checked_routes(self, root: _Object, chain: list[_Object | None]) -> list[_Route | None]:
        """From the cache, and true at this moment."""
        if (tree := self._trees.get(root)) is None:
            return _routes(_Tree({}), chain)
        self._trees.move_to_end(root)
        routes = _routes(tree, chain)
        if not (broken := self._broken_parents(routes)):
            return routes
        # Often only a dict has moved, as when an attribute is added. That needs no whole scan.
        if self._rescans.is_open():
            effort = self._reader.effort
            for parent in broken:
                affordable = self._reader.effort - effort < _MAX_SCAN_EFFORT
                tree.replace(parent, self._links_of(parent) if affordable else [])
            self._rescans.spend(self._reader.effort - effort)
            tree.strangers.clear()
            self._keep(root, tree)
            routes = _routes(tree, chain)
            broken = self._broken_parents(routes)
        for parent in broken:
            tree.replace(parent, [])
        return [
            None if route and any(link.parent in broken for link in route) else route
            for route in routes
        ]

    def _broken_parents(self, routes: list[_Route | None]) -> set[int]:
        links = {id(link): link for route in routes for link in route or ()}.values()
        if self._reader.holds([fact for link in links for fact in link.evidence]):
            return set()
        broken = {link.parent for link in links if not self._reader.holds(link.evidence)}
        self._require_process()
        return broken

    def _remembered_routes(self, chain: Sequence[_Object]) -> list[_Route | None]:
        routes = _routes(self._trees.get(chain[0]) or _Tree({}), chain)
        return [
            route
            if route is None or (route[-1].child_type if route else chain[0][1]) == its_type
            else None
            for route, (_, its_type) in zip(routes, chain, strict=True)
        ]

    def _scan(self, root: int) -> _Tree:
        """Breadth first, so that a tree that is too large loses only its deepest objects."""
        links: dict[int, list[_Link]] = {}
        pending, count = deque([root]), 0
        limit = self._reader.effort + _MAX_SCAN_EFFORT
        while pending and count < MAX_LINKS and self._reader.effort < limit:
            if (parent := pending.popleft()) not in links:
                links[parent] = self._links_of(parent)
                count += len(links[parent])
                pending += (link.child for link in links[parent])
        return _Tree({parent: its_links for parent, its_links in links.items() if its_links})

    def _links_of(self, parent: int) -> list[_Link]:
        reader = self._reader
        for _ in range(2):  # a torn read seldom happens twice
            try:
                found = (reader.attribute(parent, name) for name in self._attributes)
                if (children := next(filter(None, found), None)) is None:
                    return []
                items = reader.items(children.address)
            except Unreadable:
                self._require_process()
                continue
            types = reader.types([item.address for item in items])
            return [
                _Link(parent, valid(name), child, its_type, children.evidence + evidence)
                for (name, child, evidence), its_type in zip(items, types, strict=True)
            ]
        return []

    def _keep(self, root: _Object, tree: _Tree) -> None:
        self._trees[root] = tree
        self._trees.move_to_end(root)
        total = sum(kept.size for kept in self._trees.values())
        while len(self._trees) > MAX_ROOTS or total > _MAX_CACHED_LINKS:
            total -= self._trees.popitem(last=False)[1].size

    def _require_process(self) -> None:
        # Not `alive()`: a process that is ending has lost its memory well before that turns.
        if self._process.read_many([(self._always_mapped, 1)]) == [None]:
            raise _Gone


class _Gone(Exception):
    pass


def _routes(tree: _Tree, chain: Sequence[_Object | None]) -> list[_Route | None]:
    routes: list[_Route | None] = [()]
    callers: list[tuple[int, _Route]] = [(chain[0][0], ())] if chain[0] else []
    for one in chain[1:]:
        routes.append(None)
        if one is None:
            continue
        for caller, to_caller in reversed(callers):
            if (onward := tree.route(caller, one[0])) is not None:
                routes[-1] = route = to_caller + onward
                callers.append((one[0], route))
                break
    return routes


def _unplaced(chain: list[_Object | None], routes: list[_Route | None]) -> set[_Object]:
    return {one for one, route in zip(chain, routes, strict=True) if one and route is None}
