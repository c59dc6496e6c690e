"""Folds spans as they arrive, children before their parents. Importing it loads no engine."""

import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tracer.analysis.calltree.nodes import Folded, mark_unseen_callers
from tracer.analysis.common.span_facts import detail_of
from tracer.model import kinds
from tracer.model.kinds import TRANSPARENT_KINDS
from tracer.store.attrs import parse_attrs
from tracer.store.frames import StackTable

# A statement may lie inside a range that lasts for hours, or that a debugger has stopped in.
_STATEMENT_WAIT_S = 0.2
# The part of an operator makes little sense alone, but the operator's own span may be lost.
_PART_WAIT_S = 10.0
_MAX_WAITING = 20_000
_MAX_VARIANTS = 8
_TIMED = ("ok", "raised")


class Span(NamedTuple):
    """The columns of one span that folding needs."""

    id: int
    parent: int | None
    rank: int | None
    kind: str
    name: str
    start_ns: int
    end_ns: int
    self_ns: int
    first_on_stack: bool
    status: str
    stack_id: int | None
    link_stack_id: int | None
    attrs: str
    link: int | None = None

    @property
    def is_handed_over(self) -> bool:
        is_linked_root = self.link is not None and self.parent is None
        return is_linked_root and self.stack_id is None and self.kind != "backward"


@dataclass
class _Ended:
    span: Span
    children: list["_Ended"]


@dataclass
class _Orphans:
    due_s: float
    spans: list[_Ended] = field(default_factory=list)


class _Placed(NamedTuple):
    folded: Folded
    call: Span | None  # the Python line's own call, which it is part of


def column_values(batch: Any, name: str) -> list[Any]:
    """Several times faster than Arrow's own way with a dictionary."""
    column = batch.column(name)
    if not hasattr(column, "dictionary"):
        return list(column.to_pylist())
    words = column.dictionary.to_pylist()
    return [None if key is None else words[key] for key in column.indices.to_pylist()]


def spans_of(batch: Any) -> list[Span]:
    return list(map(Span, *(column_values(batch, name) for name in Span._fields)))


class SpanStream:
    """Folds live spans into calls, holding each back until its parent has ended."""

    def __init__(self, stacks: StackTable) -> None:
        self._stack = functools.lru_cache(maxsize=4096)(functools.partial(stacks.find, 0))
        self._attrs = functools.lru_cache(maxsize=4096)(parse_attrs)
        self._orphans: dict[int, _Orphans] = {}
        self._waiting = 0
        self._roots: list[Folded] = []
        self._folded: dict[Hashable, Folded] = {}
        self._placed: dict[int, _Placed] = {}  # by span id, since the last `take`

    def add(self, span: Span, now_s: float) -> None:
        orphans = self._orphans.pop(span.id, None)
        children = orphans.spans if orphans else []
        self._waiting -= len(children)
        ended = children if span.kind in TRANSPARENT_KINDS else [_Ended(span, children)]
        # Handed-over work may end before or after the call that handed it over.
        above = span.link if span.is_handed_over else span.parent
        if above is None or above in self._placed:
            self._fold(ended, None if above is None else self._placed[above])
        elif ended:
            orphans = self._orphans.setdefault(above, _Orphans(now_s + _PART_WAIT_S))
            orphans.spans += ended
            self._waiting += len(ended)
            if span.first_on_stack:
                orphans.due_s = min(orphans.due_s, now_s + _STATEMENT_WAIT_S)

    def release(self, now_s: float = math.inf) -> None:
        """Stop waiting for the parents that are overdue."""
        for parent, orphans in list(self._orphans.items()):
            is_due = orphans.due_s <= now_s or self._waiting > _MAX_WAITING
            if is_due and parent in self._orphans:
                del self._orphans[parent]
                self._waiting -= len(orphans.spans)
                self._fold(orphans.spans, None)

    def drop_waiting(self) -> int:
        """For when their parents will be skipped. Returns how many spans that was."""
        dropped = sum(_size(orphans.spans) for orphans in self._orphans.values())
        self._orphans, self._waiting = {}, 0
        return dropped

    @property
    def is_empty(self) -> bool:
        return not self._roots

    def take(self) -> list[Folded]:
        roots, self._roots, self._folded, self._placed = self._roots, [], {}, {}
        mark_unseen_callers(roots)
        return roots

    def _fold(self, spans: list[_Ended], place: _Placed | None) -> None:
        above, call = place or (None, None)
        for ended in spans:
            span = ended.span
            detail: str | None = None
            if span.kind == "error":  # its place in the native code counts too
                detail = span.attrs
            elif kinds.of(span.kind).detail:
                detail = detail_of(span.kind, self._attrs(span.attrs))
            origin = span.stack_id, span.link_stack_id, span.first_on_stack
            key = id(above), span.kind, span.name, origin, detail
            if (folded := self._folded.get(key)) is None:
                stacks = self._stack(span.stack_id), self._stack(span.link_stack_id)
                folded = Folded(span.kind, span.name, *stacks, span.rank, span.start_ns)
                folded.is_handed_over = span.is_handed_over and above is not None
                folded.is_inner = not span.first_on_stack
                self._folded[key] = folded
                (above.children if above else self._roots).append(folded)
            self._count(folded, span)
            if folded.is_handed_over and span.kind == "collective":  # its wait has a span
                folded.shared_ns = folded.total_ns
            elif folded.is_handed_over and call and span.status in _TIMED:
                overlap_ns = min(span.end_ns, call.end_ns) - max(span.start_ns, call.start_ns)
                folded.shared_ns += max(overlap_ns, 0)
            is_call = span.first_on_stack and not span.is_handed_over
            placed = self._placed[span.id] = _Placed(folded, span if is_call else call)
            self._fold(ended.children, placed)
            if late := self._orphans.pop(span.id, None):  # work that it handed over
                self._waiting -= len(late.spans)
                self._fold(late.spans, placed)

    def _count(self, folded: Folded, span: Span) -> None:
        folded.calls += 1
        folded.raised += span.status == "raised"
        if span.status in _TIMED:
            folded.total_ns += span.end_ns - span.start_ns
            folded.self_ns += span.self_ns
        else:
            folded.untimed += 1
        attrs = self._attrs(span.attrs)
        for at, (known, calls) in enumerate(folded.variants):
            if known is attrs:
                folded.variants[at] = known, calls + 1
                return
        if len(folded.variants) < _MAX_VARIANTS:
            folded.variants.append((attrs, 1))


def _size(spans: list[_Ended]) -> int:
    return sum(1 + _size(ended.children) for ended in spans)
