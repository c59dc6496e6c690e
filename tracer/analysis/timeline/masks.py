"""Which rows of a row group pass a filter. `selection/narrow.py` has the same rules in SQL."""

import functools
from collections.abc import Callable

import numpy as np

from tracer.analysis.selection.criteria import NOT_FORWARD_KINDS, Keys, StackTest
from tracer.analysis.timeline.bins import Array
from tracer.analysis.timeline.span_filter import SpanFilter
from tracer.model.kinds import LINE_CALL_KINDS, Trait, having

Column = Callable[[str], Array]  # by its name, with 0 for null
HasKind = Callable[..., Array]


def of_samples(wanted: SpanFilter, recording: int, column: Column) -> Array:
    passes = _in_scope(wanted, recording, column, "time_ns", "time_ns")
    for test in wanted.criteria.stacks:
        passes &= _among(column("stack_id"), test.own_stacks, recording)
    return passes & (wanted.criteria.names is None)


def of_spans(wanted: SpanFilter, recording: int, column: Column, has_kind: HasKind) -> Array:
    """By all but their names."""
    passes = _in_scope(wanted, recording, column, "start_ns", "end_ns")
    for test in wanted.criteria.stacks:
        passes &= _on_stacks(test, recording, column, has_kind)
    if wanted.calls_beside is not None and passes.any():
        is_stackless, is_node = column("stack_id") == 0, has_kind("backward")
        is_handed_over = passes & is_stackless & ~is_node
        if is_handed_over.any():
            is_handed_over &= (column("link") != 0) & (column("parent") == 0)
        is_compiling = _among(_charged(column), wanted.calls_beside, recording)
        is_call = (column("first_on_stack") != 0) & has_kind(*LINE_CALL_KINDS) & ~is_handed_over
        is_call &= ~is_compiling | has_kind(*having(Trait.COMPILER))
        if any(test.part != "own" for test in wanted.criteria.stacks):
            is_outermost = is_node | is_stackless & (column("depth") == 0)
            is_call |= is_outermost & (column("link_stack_id") != 0)
        passes &= is_call
    return passes


def _in_scope(wanted: SpanFilter, recording: int, column: Column, start: str, end: str) -> Array:
    passes: Array = np.ones(len(column(start)), bool)
    if wanted.within:
        passes &= (column(start) >= wanted.within[0]) & (column(end) <= wanted.within[1])
    if wanted.processes is not None:
        passes &= _among(column("pid"), wanted.processes, recording)
    for process, start_ns, end_ns, threads in wanted.steps.stretches if wanted.steps else ():
        if process >> 32 == recording:
            is_inside = (column(start) >= start_ns) & (column(start) < end_ns)
            if threads:
                is_inside &= np.isin(column("tid"), threads)
            passes &= is_inside | (column("pid") != process & 0xFFFFFFFF)
    return passes


def _on_stacks(test: StackTest, recording: int, column: Column, has_kind: HasKind) -> Array:
    passes = _among(_charged(column), test.own_stacks, recording)
    if test.not_forward is not None:
        passes &= ~has_kind(*NOT_FORWARD_KINDS)
        if test.backward_threads:
            is_backward = _among(column("tid"), test.backward_threads, recording)
            passes &= ~(is_backward & (column("stack_id") == 0))
    if test.causing_stacks:
        causes = column("link_stack_id")
        passes |= (causes != 0) & _among(causes, test.causing_stacks, recording)
    return passes


def _charged(column: Column) -> Array:
    stacks = column("stack_id")
    return stacks if stacks.all() else np.where(stacks != 0, stacks, column("link_stack_id"))


def _among(values: Array, keys: Keys, recording: int) -> Array:
    ids = _sorted_ids(keys, recording)
    if not len(ids):
        return np.zeros(len(values), bool)
    found: Array = ids.take(np.searchsorted(ids, values), mode="clip") == values
    return found


@functools.lru_cache(maxsize=16)
def _sorted_ids(keys: Keys, recording: int) -> Array:
    return np.sort(np.array([key for number, key in keys if number == recording], np.int64))
