"""Folds spans as they arrive, children before their parents. Importing it loads no engine."""

import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tracer.analysis.nodes import TRANSPARENT_KINDS, Folded
from tracer.store.attrs import parse_attrs
from tracer.store.frames import StackTable

# A statement may lie inside a range that lasts for hours, or that a debugger has stopped in.
_STATEMENT_WAIT_S = 0.2
# The part of an operator makes little sense alone, but the operator's own span may be lost.
_PART_WAIT_S = 10.0
_MOST_WAITING = 20_000
_MOST_VARIANTS = 8


class Span(NamedTuple):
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


@dataclass
class _Ended:
    span: Span
    children: list["_Ended"]


@dataclass
class _Orphans:
    due_s: float
    spans: list[_Ended] = field(default_factory=list)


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
    def __init__(self, stacks: StackTable) -> None:
        self._stack = functools.lru_cache(maxsize=4096)(functools.partial(stacks.find, 0))
        self._attrs = functools.lru_cache(maxsize=4096)(parse_attrs)
        self._orphans: dict[int, _Orphans] = {}
        self._waiting = 0
        self._roots: list[Folded] = []
        self._folded: dict[Hashable, Folded] = {}

    def add(self, span: Span, now_s: float) -> None:
        orphans = self._orphans.pop(span.id, None)
        children = orphans.spans if orphans else []
        self._waiting -= len(children)
        ended = children if span.kind in TRANSPARENT_KINDS else [_Ended(span, children)]
        if span.parent is None:
            self._fold(ended, None)
        elif ended:
            orphans = self._orphans.setdefault(span.parent, _Orphans(now_s + _PART_WAIT_S))
            orphans.spans += ended
            self._waiting += len(ended)
            if span.first_on_stack:
                orphans.due_s = min(orphans.due_s, now_s + _STATEMENT_WAIT_S)

    def release(self, now_s: float = math.inf) -> None:
        """Stop waiting for the parents that are overdue."""
        for parent, orphans in list(self._orphans.items()):
            if orphans.due_s <= now_s or self._waiting > _MOST_WAITING:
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
        roots, self._roots, self._folded = self._roots, [], {}
        return roots

    def _fold(self, spans: list[_Ended], above: Folded | None) -> None:
        for ended in spans:
            span = ended.span
            message = span.attrs if span.kind == "error" else None
            key = id(above), span.kind, span.name, span.stack_id, span.link_stack_id, message
            if (folded := self._folded.get(key)) is None:
                stacks = self._stack(span.stack_id), self._stack(span.link_stack_id)
                folded = Folded(span.kind, span.name, *stacks, span.rank, span.start_ns)
                self._folded[key] = folded
                (above.children if above else self._roots).append(folded)
            self._count(folded, span)
            self._fold(ended.children, folded)

    def _count(self, folded: Folded, span: Span) -> None:
        folded.calls += 1
        folded.raised += span.status == "raised"
        if span.status in ("ok", "raised"):
            folded.total_ns += span.end_ns - span.start_ns
            folded.self_ns += span.self_ns
        else:
            folded.untimed += 1
        attrs = self._attrs(span.attrs)
        for at, (known, calls) in enumerate(folded.variants):
            if known is attrs:
                folded.variants[at] = known, calls + 1
                return
        if len(folded.variants) < _MOST_VARIANTS:
            folded.variants.append((attrs, 1))


def _size(spans: list[_Ended]) -> int:
    return sum(1 + _size(ended.children) for ended in spans)
