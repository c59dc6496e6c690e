"""Sorts the records of shared rings by whose they are."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from tracer.capture.abi import Record, const, offset_of, struct
from tracer.capture.client import Batch
from tracer.correlate import columns

Owner = TypeVar("Owner")

_DEFINITIONS: dict[int, type[Record]] = {
    const.DEFINES_CODE: struct.code_record,
    const.DEFINES_STACK: struct.stack_record,
    const.DEFINES_FIELDS: struct.fields_record,
    const.DEFINES_THREAD: struct.thread_record,
    const.DEFINES_BACKTRACE: struct.backtrace_record,
    const.DEFINES_MARK: struct.mark_record,
}
_PID_OFFSETS = {kind: offset_of(record, "pid") for kind, record in _DEFINITIONS.items()}


def split(batch: Batch, owners: dict[int, Owner]) -> Iterator[tuple[Owner, Batch]]:
    """`owners` is by pid. What belongs to none of them is dropped."""
    definitions = defaultdict(list)
    for raw in batch.definitions:
        at = _PID_OFFSETS[raw[0]]
        definitions[owners.get(int.from_bytes(raw[at : at + 4], "little"))].append(raw)
    pids = defaultdict(list)
    for pid, owner in owners.items():
        pids[owner].append(pid)
    spans, samples = _picker(batch.spans, struct.span), _picker(batch.samples, struct.sample)
    memory = _picker(batch.memory, struct.memory_event)
    for owner, own in pids.items():
        part = Batch(definitions[owner], spans(own), samples(own), memory(own))
        if part.definitions or part.spans or part.samples or part.memory:
            yield owner, part


def _picker(raw: bytes, layout: type[Record]) -> Callable[[list[int]], bytes]:
    if not raw:
        return lambda _: b""
    pids = columns.records(raw, layout)["pid"].copy()
    rows = np.frombuffer(raw, np.uint8).reshape(len(pids), -1)

    def pick(own: list[int]) -> bytes:
        is_own = pids == own[0] if len(own) == 1 else np.isin(pids, own)
        return raw if is_own.all() else rows[is_own].tobytes()

    return pick
