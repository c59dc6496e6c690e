"""A tree of objects as it was last read from a process, and the routes through it."""

from collections.abc import Sequence
from typing import NamedTuple

from tracer.target.cpython.objects import Evidence

MAX_LINKS = 20_000  # of one tree
MAX_DEPTH = 64
MAX_REMEMBERED = 4096  # routes or strangers of one tree


class Instance(NamedTuple):
    """An object as a stack named it. Its address may be another's by now."""

    address: int
    type: int
    stamp: int | None = None  # None if it was not taken


class Link(NamedTuple):
    """A parent holds a child under a name, for as long as the evidence is in memory."""

    parent: int
    name: str
    child: int
    child_type: int | None
    child_stamp: int
    evidence: Evidence

    def leads_to(self, instance: Instance) -> bool:
        return self.child_type == instance.type and instance.stamp in (None, self.child_stamp)


Route = tuple[Link, ...]


class Tree:
    """The links below one root as last read. An object may have several parents, even in a loop."""

    def __init__(self, links: dict[int, list[Link]]) -> None:
        self._links: dict[int, list[Link]] = {}
        self._parents: dict[int, set[int]] = {}
        self._routes: dict[tuple[int, int], Route | None] = {}
        self.size = 0
        self.strangers: dict[Instance, float] = {}  # until when each is not searched for again
        self.called: set[int] = set()  # those seen on a stack; a mere container never is
        for parent, its_links in links.items():
            self.replace(parent, its_links)

    def __contains__(self, address: int) -> bool:
        return address in self._parents

    def only_child(self, parent: int) -> int | None:
        links = self._links.get(parent, [])
        return links[0].child if len(links) == 1 else None

    def replace(self, parent: int, links: list[Link]) -> None:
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

    def route(self, start: int, goal: int) -> Route | None:
        """The first that a depth-first walk finds."""
        if (start, goal) not in self._routes:
            if len(self._routes) >= MAX_REMEMBERED:
                self._routes.clear()
            self._routes[start, goal] = self._descend(start, goal, self._ancestors(goal), ())
        return self._routes[start, goal]

    def routes(self, chain: Sequence[Instance | None]) -> list[Route | None]:
        """From the first of `chain` to each, through the nearest caller that owns it."""
        routes: list[Route | None] = [()]
        callers: list[tuple[int, Route]] = [(chain[0].address, ())] if chain[0] else []
        for one in chain[1:]:
            routes.append(None)
            if one is None:
                continue
            for caller, to_caller in reversed(callers):
                if (onward := self.route(caller, one.address)) is not None:
                    routes[-1] = route = to_caller + onward
                    callers.append((one.address, route))
                    self.called.add(one.address)
                    break
        return routes

    def _ancestors(self, address: int) -> set[int]:
        found, pending = {address}, [address]
        while pending:
            new = self._parents.get(pending.pop(), set()) - found
            found |= new
            pending += new
        return found

    def _descend(self, at: int, goal: int, promising: set[int], taken: Route) -> Route | None:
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
