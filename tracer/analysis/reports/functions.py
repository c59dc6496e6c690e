"""Sampled time by Python function, those of libraries included."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracer.analysis.common.idle import judged_samples
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.summary import summarize
from tracer.analysis.frameworks.wrappers import is_wrapper
from tracer.analysis.reports.results.functions import FunctionReport, FunctionRow
from tracer.store.reader import Reader

# A function that spends this much of its time in one other function only passes the call on.
_PASSED_ON_SHARE = 0.98
_Array = np.ndarray[Any, np.dtype[Any]]
_ITSELF = -1  # in place of a callee, for the innermost function
_STACKS_AT_ONCE = 4096


def report_functions(reader: Reader, limit: int | None) -> FunctionReport:
    """Where `limit` is too small for all, libraries' functions that pass a call on go first."""
    with Scratch(reader) as scratch:
        times = reader.rows(
            f"""SELECT recording, stack_id, idle, sum(weight_ns) FROM {judged_samples(scratch)}
                WHERE stack_id NOT NULL AND state NOT NULL AND weight_ns > 0 GROUP BY ALL"""
        )
    stacks_ns = {(recording, stack): ns for recording, stack, idle, ns in times if not idle}
    whole_ns = sum(stacks_ns.values())
    functions = _Functions(reader)
    by_callee: defaultdict[int, Counter[int]] = defaultdict(Counter)
    for recording, batch in reader.batches("stacks"):
        for at in range(0, batch.num_rows, _STACKS_AT_ONCE):
            stacks = batch.slice(at, _STACKS_AT_ONCE)
            ids = stacks.column("stack_id").to_pylist()
            # A stack may be defined twice, and counts once.
            weights = np.array([stacks_ns.pop((recording, stack), 0) for stack in ids], np.float64)
            for number, callee, time_ns in _calls(functions, recording, stacks, weights):
                by_callee[number][callee] += time_ns

    rows, passes_on = [], set()
    for number, callees in by_callee.items():
        function, file, user = functions.described[number]
        sampled_ns, self_ns = callees.total(), callees.pop(_ITSELF, 0)
        rows.append(FunctionRow(function, file, user, sampled_ns / whole_ns, sampled_ns, self_ns))
        below_ns = callees.total() if is_wrapper(function) else max(callees.values(), default=0)
        if not user and below_ns >= _PASSED_ON_SHARE * sampled_ns:
            passes_on.add((function, file))
    rows.sort(key=lambda row: (-row.sampled_ns, -row.self_ns, row.file, row.function))
    order = sorted(range(len(rows)), key=lambda at: (rows[at].function, rows[at].file) in passes_on)
    shown = [rows[at] for at in sorted(order[:limit])]
    idle_ns = sum(ns for _, _, idle, ns in times if idle)
    return FunctionReport(summarize(reader), shown, len(rows) - len(shown), idle_ns)


class _Functions:
    """Numbers the functions that frames name."""

    def __init__(self, reader: Reader) -> None:
        self.described: list[tuple[str, str, bool]] = []
        frames: defaultdict[int, dict[int, int]] = defaultdict(dict)
        for function, file, user, recordings, frame_ids in reader.rows(
            """SELECT function, file, bool_or("user") IS true, list(recording), list(frame_id)
               FROM frames WHERE function NOT NULL AND file NOT NULL AND frame_id NOT NULL
               GROUP BY function, file"""
        ):
            for recording, frame_id in zip(recordings, frame_ids, strict=True):
                frames[recording][frame_id] = len(self.described)
            self.described.append((function, file, user))
        wrappers = [not user and is_wrapper(function) for function, _, user in self.described]
        self.is_wrapper = np.array(wrappers, bool)
        self._frames = {
            recording: (pa.array(list(numbers), pa.int64()), pa.array(list(numbers.values())))
            for recording, numbers in frames.items()
        }

    def of(self, recording: int, frame_ids: Any) -> _Array:
        """The function of each frame; -1 for a frame that the recording lacks."""
        if recording not in self._frames:
            return np.full(len(frame_ids), -1)
        ids, numbers = self._frames[recording]
        found: _Array = numbers.take(pc.index_in(frame_ids, ids)).fill_null(-1).to_numpy()
        return found


def _calls(
    functions: _Functions, recording: int, stacks: pa.RecordBatch, weights: _Array
) -> Iterator[tuple[int, int, int]]:
    """Each function of these stacks, with a function that it calls and the time of that."""
    frame_ids = stacks.column("frame_ids")
    numbers = functions.of(recording, pc.list_flatten(frame_ids))
    rows = pc.list_parent_indices(frame_ids).to_numpy()
    is_wanted = (numbers >= 0) & (weights[rows] > 0)
    numbers, rows = numbers[is_wanted], rows[is_wanted]
    is_innermost = np.diff(rows, prepend=-1) != 0
    # All modules are called through the same wrapper, so the callee is what lies below that.
    is_callee = is_innermost | ~functions.is_wrapper[numbers]
    nearest = np.maximum.accumulate(np.where(is_callee, np.arange(len(numbers)), 0))
    callees = np.where(is_innermost, _ITSELF, np.roll(numbers[nearest], 1))
    # A function that calls itself is on a stack twice. It counts once, where it is innermost.
    base = len(functions.described) + 1
    once = np.unique(rows * base + numbers, return_index=True)[1]
    pairs, picks = np.unique(numbers[once] * base + callees[once] + 1, return_inverse=True)
    sums = np.bincount(picks, weights[rows[once]], len(pairs))
    for pair, time_ns in zip(pairs.tolist(), sums.tolist(), strict=True):
        yield pair // base, pair % base - 1, int(time_ns)
