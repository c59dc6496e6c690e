"""Calls with their repeats folded, and the trees made of them. Importing it loads no engine."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from tracer.analysis.common.attributes import Arguments, Attrs, Route, arguments_of, route_of
from tracer.analysis.common.estimate import Estimate, figures_of
from tracer.analysis.common.span_facts import facts_of
from tracer.model.kinds import LINE_CALL_KINDS
from tracer.store.frames import Frame, Stack

_MAX_VARIANTS = 8


@dataclass
class Folded:
    """The spans of one name and stack whose parents are alike too."""

    kind: str
    name: str
    stack: Stack
    link_stack: Stack
    rank: int | None
    first_ns: int
    calls: int = 0
    total_ns: int = 0
    self_ns: int = 0
    raised: int = 0
    untimed: int = 0
    is_handed_over: bool = False  # by the call above it, to another thread
    shared_ns: int = 0  # of handed-over time, the part in which the line's own call still ran
    variants: list[tuple[Attrs, int]] = field(default_factory=list)  # the commonest, and how often
    children: list["Folded"] = field(default_factory=list)
    estimate: Estimate | None = None  # None if too little was traced to tell
    is_inner: bool = False  # native code called it, and not its Python line
    lacks_caller: bool = False  # and that call has no span
    stage: str | None = None  # if only the call around it would tell, and that is left out

    @property
    def attrs(self) -> Attrs:
        return self.variants[0][0] if self.variants else {}

    @property
    def origin(self) -> Stack:
        """The stack that it is charged to."""
        return self.stack if self.stack.frames or self.stack.doubt else self.link_stack

    @cached_property
    def handed_over_ns(self) -> int:
        """What other threads' work on its behalf adds to its time."""
        return sum(
            child.handed_over_ns + (child.total_ns - child.shared_ns) * child.is_handed_over
            for child in self.children
        )

    def holds(self, kind: str) -> bool:
        return self.kind == kind or any(child.holds(kind) for child in self.children)


def mark_unseen_callers(calls: list[Folded], around: tuple[Stack, ...] = ()) -> None:
    """Mark the inner calls that no span of their line's stack encloses."""
    for folded in calls:
        is_enclosed = any(stack is folded.stack for stack in around)
        is_call = folded.kind in LINE_CALL_KINDS and bool(folded.stack.frames)
        folded.lacks_caller = is_call and folded.is_inner and not is_enclosed
        mark_unseen_callers(folded.children, around if is_enclosed else (*around, folded.stack))


@dataclass
class ArgumentCount:
    """How many calls had these arguments."""

    tensors: Arguments
    calls: int


@dataclass
class Node:
    """What `--json` prints. Only nodes that stand for spans have calls."""

    kind: str  # rank, stage, module, line, binding, unseen, or a span's kind
    name: str
    detail: str | None = None  # a module's class, a line's text, an error's message, a short name
    calls: int | None = None
    estimated_calls: int | None = None
    total_ns: int | None = None
    self_ns: int | None = None
    raised: int = 0
    untimed: int = 0  # inferred or open, so in no time
    on_other_thread: bool = False  # so its time is no part of that of the call above
    stack: list[str] = field(default_factory=list)  # path:line, innermost first
    arguments: list[ArgumentCount] = field(default_factory=list)  # the commonest
    facts: list[str] = field(default_factory=list)  # such as a grid or a size; the commonest
    routes: list[Route] = field(default_factory=list)
    children: list["Node"] = field(default_factory=list)  # in the order in which they first ran
    children_left_out: int = 0
    estimated_calls_range: list[int] | None = None  # unless `estimated_calls` is right within 2%

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


class Branch:
    """A node while it grows."""

    def __init__(self, kind: str = "", name: str = "", detail: str | None = None) -> None:
        self._node = Node(kind, name, detail)
        self._children: dict[Hashable, Branch] = {}
        self._first_ns: int | None = None
        self._estimate: Estimate | None = Estimate()
        self._arguments: Counter[Arguments] = Counter()
        self._routes: Counter[Route] = Counter()
        self._facts: Counter[str] = Counter()
        self._frames: list[Frame] | None = None

    @property
    def kind(self) -> str:
        return self._node.kind

    @property
    def is_span(self) -> bool:
        return self._node.calls is not None

    def child(self, kind: str, name: str, detail: str | None = None, key: Hashable = 0) -> "Branch":
        identity = kind, name, detail, key
        if identity not in self._children:
            self._children[identity] = Branch(kind, name, detail)
        return self._children[identity]

    def enclose(self, folded: Folded, frames: list[Frame] | None = None) -> "Branch":
        """Add its time, with the work that it handed over.

        Of `frames`, the node keeps the outer ones that all its calls share.
        """
        return self._add(folded, folded.total_ns + folded.handed_over_ns, frames)

    def _add(self, folded: Folded, time_ns: int, frames: list[Frame] | None) -> "Branch":
        node = self._node
        if folded.kind != "error" and folded.untimed < folded.calls:
            node.total_ns = (node.total_ns or 0) + time_ns
        if self._first_ns is None or folded.first_ns < self._first_ns:
            self._first_ns = folded.first_ns
        if frames is not None and frames is not self._frames:
            self._frames = frames if self._frames is None else _shared(self._frames, frames)
        return self

    def count(self, folded: Folded, frames: list[Frame] | None = None) -> "Branch":
        node = self._add(folded, folded.total_ns, frames)._node
        node.on_other_thread = folded.is_handed_over
        node.calls = (node.calls or 0) + folded.calls
        node.raised += folded.raised * (folded.kind != "error")
        node.untimed += folded.untimed
        if node.total_ns is not None:
            node.self_ns = (node.self_ns or 0) + folded.self_ns
        if self._estimate is None or folded.estimate is None:
            self._estimate = None
        else:
            self._estimate = self._estimate.plus(folded.estimate)
        return self

    def describe(self, folded: Folded) -> "Branch":
        for attrs, calls in folded.variants:
            if arguments := arguments_of(attrs):
                self._arguments[arguments] += calls
            if facts := facts_of(folded.kind, attrs):
                self._facts[facts] += calls
            self._routes[route_of(folded.kind, folded.name, attrs)] += calls
        return self

    def finish(self, limit: int | None, places: Callable[[list[Frame]], list[str]]) -> Node:
        """Keeps the `limit` children that took longest, and before them those with errors."""
        node = self._node
        best, node.estimated_calls_range = figures_of(self._estimate, node.calls or 0)
        node.estimated_calls = None if best == node.calls else best
        node.stack = places(self._frames or [])
        node.arguments = [ArgumentCount(*n) for n in self._arguments.most_common(_MAX_VARIANTS)]
        node.facts = [facts for facts, _ in self._facts.most_common(_MAX_VARIANTS)]
        node.routes = [route for route, _ in self._routes.most_common(_MAX_VARIANTS)]
        in_order = sorted(self._children.values(), key=lambda child: child._first_ns or 0)
        node.children = [child.finish(limit, places) for child in in_order]
        if limit is not None and len(in_order) > limit:
            kept = set(map(id, sorted(node.children, key=_importance, reverse=True)[:limit]))
            node.children = [child for child in node.children if id(child) in kept]
            node.children_left_out = len(in_order) - limit
        return node


def _importance(node: Node) -> tuple[bool, int]:
    longest_ns = max(inner.total_ns or 0 for inner in node.walk())  # it may be on another thread
    return any(inner.kind == "error" for inner in node.walk()), longest_ns


def _shared(some: list[Frame], others: list[Frame]) -> list[Frame]:
    length = 0
    for one, other in zip(reversed(some), reversed(others), strict=False):
        if one is not other and one != other:
            break
        length += 1
    return some[len(some) - length :]
