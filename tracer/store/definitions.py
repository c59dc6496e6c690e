"""Lets stacks, frames, sources and threads age out, by writing them anew in each generation.

A generation is a run of flushes whose rows name only definitions of that same run. So once its
spans and samples are gone, its definitions can go too, in whole segments. What is still in use is
written again on its first use in the next generation. A stack or frame then gets another id, so
that no join finds two, not even in a bucket that keeps every generation.

This runs in the capture process, so it avoids every Arrow method that loads `pyarrow.compute`.
"""

import marshal
import weakref
import zlib
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tracer.store.encoding import integers, validity
from tracer.store.schema import TABLES

DEFINITION_TABLES = ("sources", "frames", "stacks", "threads")

_GENERATION_SHIFT = 36  # a session numbers its stacks and frames from 1
_TURNS = 3  # one more than the producer of the rows remembers
_MAX_THREADS = 50_000

Row = dict[str, Any]


class _Definition:
    __slots__ = ("__weakref__", "generation", "needs", "table", "values")

    def __init__(self, table: str, row: Row, needs: "tuple[_Definition, ...]" = ()) -> None:
        self.table = table
        self.needs = needs
        self.generation = -1  # the last in which it was written
        values = marshal.dumps(tuple(row.values()))
        self.values = zlib.compress(values, 1) if table == "sources" else values

    def row(self) -> Row:
        values = zlib.decompress(self.values) if self.table == "sources" else self.values
        return dict(zip(TABLES[self.table].names, marshal.loads(values), strict=True))


class Definitions:
    """Remembers the definitions that may be named again, and adds them where they are needed."""

    def __init__(self) -> None:
        self._generation = 0
        self._written = 0  # stacks and threads, in this generation
        self._used: set[int] = set()  # their ids and tids, since `mostly_unused` was last called
        self._counts_uses = False
        self._turns: deque[dict[int, _Definition]] = deque([{}], _TURNS)  # frames' ids negated
        # Stacks keep their frames alive.
        self._frames: weakref.WeakValueDictionary[int, _Definition] = weakref.WeakValueDictionary()
        self._sources: dict[str, list[_Definition]] = {}  # the parts of each file
        self._threads: OrderedDict[int, _Definition] = OrderedDict()
        self._due: defaultdict[str, list[Row]] = defaultdict(list)

    def rewrite(self, table: str, batch: pa.RecordBatch) -> Iterator[tuple[str, pa.RecordBatch]]:
        """Yield what to write for a batch: the definitions that it needs, and its own rows."""
        if table in DEFINITION_TABLES:
            for row in batch.to_pylist():
                self._define(table, row)
        else:
            batch = self._use(batch)
        for name in DEFINITION_TABLES:
            if rows := self._due.pop(name, None):
                yield name, pa.RecordBatch.from_pylist(rows, schema=TABLES[name])
        if table not in DEFINITION_TABLES:
            yield table, batch

    def begin_generation(self) -> None:
        self._generation += 1
        self._written = 0

    def forget_unused(self) -> None:
        """Call it whenever the producer forgets the stacks that it has not used for a while."""
        self._turns.appendleft({})

    def mostly_unused(self) -> bool:
        """Tell whether most of this generation's definitions went unused since the last call."""
        is_unused = self._counts_uses and 2 * len(self._used) < self._written
        self._used, self._counts_uses = set(), True
        return is_unused

    def _define(self, table: str, row: Row) -> None:
        if table == "sources":
            definition = _Definition(table, row)
            self._sources.setdefault(row["file"], []).append(definition)
        elif table == "threads":
            definition = self._define_thread(row)
        else:
            own_id, *frame_ids = _ids(row)
            needs = tuple(filter(None, map(self._frames.get, dict.fromkeys(frame_ids))))
            definition = _Definition(table, row, needs)
            self._turns[0][-own_id if table == "frames" else own_id] = definition
            if table == "frames":
                self._frames[own_id] = definition
        self._write(definition, row)

    def _define_thread(self, row: Row) -> _Definition:
        definition = self._threads[row["tid"]] = _Definition("threads", row)
        self._threads.move_to_end(row["tid"])
        if len(self._threads) > _MAX_THREADS:
            self._threads.popitem(last=False)
        return definition

    def _use(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name, column in columns.items():
            if name.endswith("stack_id") and column.null_count < len(column):
                for stack_id in _distinct(column, np.int64):
                    self._use_stack(stack_id)
                if self._generation:
                    columns[name] = _shifted(column, self._generation << _GENERATION_SHIFT)
            elif name == "tid" and column.null_count < len(column):
                for tid in _distinct(column, np.int32):
                    if thread := self._threads.get(tid):
                        self._threads.move_to_end(tid)
                        self._note_use(-tid, thread)
        return pa.RecordBatch.from_arrays(list(columns.values()), schema=batch.schema)

    def _use_stack(self, stack_id: int) -> None:
        for turn in self._turns:
            if stack := turn.pop(stack_id, None):
                self._turns[0][stack_id] = stack
                self._note_use(stack_id, stack)
                return

    def _note_use(self, key: int, definition: _Definition) -> None:
        if self._counts_uses:
            self._used.add(key)
        self._write(definition)

    def _write(self, definition: _Definition, row: Row | None = None) -> None:
        if definition.generation == self._generation:
            return
        definition.generation = self._generation
        table, row = definition.table, row or definition.row()
        for needed in definition.needs:
            self._write(needed)
        if table == "frames" and self._generation:
            for source in self._sources.get(row["file"], ()):
                self._write(source)
        if table in ("frames", "stacks") and self._generation:
            row = _with_shifted_ids(row, self._generation << _GENERATION_SHIFT)
        if table in ("stacks", "threads"):
            self._written += 1
        self._due[table].append(row)


def _ids(row: Row) -> Iterator[int]:
    """Yield a stack's or a frame's own id, then those of the frames that it names."""
    for name, value in row.items():
        if name.endswith("_id"):
            yield value
        elif name.endswith("_ids"):
            yield from value or ()


def _with_shifted_ids(row: Row, shift: int) -> Row:
    shifted = dict(row)
    for name, value in row.items():
        if value is not None and name.endswith("_id"):
            shifted[name] = value + shift
        elif value is not None and name.endswith("_ids"):
            shifted[name] = [each + shift for each in value]
    return shifted


def _distinct(column: "pa.Array[Any]", dtype: type[np.integer[Any]]) -> list[int]:
    values = integers(column, dtype)
    if column.null_count:
        values = values[validity(column)]
    changes = values[1:][values[1:] != values[:-1]]
    return list({int(values[0]), *np.unique(changes).tolist()})


def _shifted(column: "pa.Array[Any]", shift: int) -> "pa.Array[Any]":
    present = np.packbits(validity(column), bitorder="little")
    values = integers(column, np.int64) + shift
    buffers: Any = [pa.py_buffer(present.data), pa.py_buffer(values.data)]
    return pa.Array.from_buffers(pa.int64(), len(column), buffers)
