"""Turns selections into filters and readers, and remembers what the latest stood for."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, TypeVar

from tracer.analysis.selection.criteria import Criteria, Keys
from tracer.analysis.selection.narrow import in_scope, narrow
from tracer.analysis.selection.resolve import resolve, stacks_in_stages
from tracer.analysis.timeline.span_filter import SpanFilter
from tracer.analysis.timeline.span_index import IndexedRecording
from tracer.model.selection import Selection
from tracer.store.reader import Reader
from tracer.store.recording import ALL_TIME

Result = TypeVar("Result")

_REMEMBERED = 8


class Selections:
    """A page asks about one selection many times: for each view, tab and match."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: OrderedDict[Hashable, Any] = OrderedDict()

    def filter_of(self, recordings: list[IndexedRecording], selection: Selection) -> SpanFilter:
        with in_scope(recordings[0].reader, selection) as scoped:
            criteria = self._criteria(recordings, selection)
            return SpanFilter(criteria, scoped.within, scoped.processes, scoped.steps)

    def reader_of(
        self,
        recordings: list[IndexedRecording],
        selection: Selection,
        launched: tuple[int, int] = ALL_TIME,
    ) -> Reader:
        criteria = self._criteria(recordings, selection)
        return narrow(recordings[0].reader, selection, criteria, launched)

    def compiling(self, reader: Reader) -> Keys:
        """The stacks of a compiler."""
        return self._remembered(reader, None, lambda: stacks_in_stages(reader, ["compile"]))

    def _criteria(self, recordings: list[IndexedRecording], selection: Selection) -> Criteria:
        reader, nestings = recordings[0].reader, [each.nesting for each in recordings]
        key = replace(selection, range=None, steps=None, rank=None, process=None)
        return self._remembered(reader, key, lambda: resolve(reader, key, nestings))

    def _remembered(self, reader: Reader, what: Hashable, find: Callable[[], Result]) -> Result:
        tables = ("frames", "stacks", "spans") if what else ("frames", "stacks")
        key = what, *((s.recording, s.identity) for t in tables for s in reader.segments[t])
        with self._lock:
            found: Result | None = self._known.pop(key, None)
        found = find() if found is None else found
        with self._lock:
            self._known[key] = found
            while len(self._known) > _REMEMBERED:
                self._known.popitem(last=False)
        return found
