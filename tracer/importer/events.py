"""The events of one trace as columns of numbers. Python runs once for each distinct label."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracer.correlate.columns import Array
from tracer.importer import labels
from tracer.importer.trace_file import Event, NotATrace, TraceFile

_Value = TypeVar("_Value", bound=Hashable)

_CALL, _PYTHON, _DEVICE, _INSTANT, _METADATA, _FAILURE = range(6)
# In lower case, with the names that releases before 1.13 had.
_CATEGORIES = {
    **dict.fromkeys(("cpu_op", "user_annotation", "operator", ""), _CALL),
    **dict.fromkeys(labels.API_CATEGORIES, _CALL),
    **dict.fromkeys(labels.DEVICE_KINDS, _DEVICE),
    "python_function": _PYTHON,
}
_MICROSECONDS = r'^"?(?P<whole>[0-3]?\d{1,15})(?:\.(?P<part>\d{0,3})\d*)?"?$'
_MAX_DURATION_US = 1e13
_TIMED = [("thread", "i4"), ("label", "i4"), ("start", "i8"), ("end", "i8")]
_MEMORY_FIELDS = ("address", "size", "allocated", "reserved")
_LAYOUTS = {
    # `number` is the correlation of a CUDA call, and the sequence number of an operator.
    _CALL: np.dtype([*_TIMED, ("number", "i8"), ("forward_thread", "i4")]),
    _PYTHON: np.dtype(_TIMED),
    _DEVICE: np.dtype([*_TIMED, ("number", "i8")]),
    _INSTANT: np.dtype([*_TIMED, *((name, "i8") for name in _MEMORY_FIELDS)]),
}


class Numbering(dict[Any, int], Generic[_Value]):
    """Numbers what keys stand for. A key that stands for None has the number -1."""

    def __init__(self, describe: Callable[..., _Value | None]) -> None:
        self.meanings: list[_Value] = []
        self._describe = describe
        self._numbers: dict[_Value, int] = {}

    def __missing__(self, key: tuple[Any, ...]) -> int:
        meaning = self._describe(*key)
        number = self[key] = -1 if meaning is None else self.number(meaning)
        return number

    def number(self, meaning: _Value) -> int:
        if (number := self._numbers.setdefault(meaning, len(self.meanings))) == len(self.meanings):
            self.meanings.append(meaning)
        return number

    def of(self, keys: Iterable[tuple[Any, ...]]) -> Array:
        return np.fromiter(map(self.__getitem__, keys), np.int32)

    def column(self, value: Callable[[_Value], object], dtype: Any = bool) -> Array:
        """An array of one value for each meaning, to index with a column of numbers."""
        return np.array([value(meaning) for meaning in self.meanings], dtype)


Thread = tuple[int | str, int | str]  # pid and tid, as the trace has them


@dataclass
class Trace:
    """What one file holds. Times are in nanoseconds."""

    file: TraceFile
    calls: Array = field(init=False)
    python: Array = field(init=False)
    device: Array = field(init=False)
    memory: Array = field(init=False)
    names: dict[tuple[str, Thread], str] = field(default_factory=dict)  # of threads and processes

    def __post_init__(self) -> None:
        self.threads: Numbering[Thread] = Numbering(lambda *thread: thread)
        self.call_labels = Numbering(labels.call)
        self.python_labels = Numbering(labels.python_function)
        self.device_labels = Numbering(labels.activity)
        self.memory_devices = Numbering(labels.memory_device)

    @property
    def tables(self) -> tuple[Array, ...]:
        return self.calls, self.python, self.device, self.memory


def read_trace(path: Path) -> Trace:
    """Read a whole file."""
    groups: Numbering[int] = Numbering(_group_of)
    for group in (*_LAYOUTS, _METADATA):
        groups.number(group)
    parts = {group: [np.empty(0, layout)] for group, layout in _LAYOUTS.items()}
    with TraceFile(path) as file:
        trace = Trace(file)
        for run in file.runs():
            numbers = groups.of(map(attrgetter("ph", "cat"), run))
            for group, so_far in parts.items():
                if events := _chosen(run, numbers == group):
                    so_far.append(_rows(trace, group, events))
            if failures := _named(_chosen(run, numbers == _INSTANT), labels.OUT_OF_MEMORY):
                parts[_CALL].append(_rows(trace, _FAILURE, failures))
            for event in _chosen(run, numbers == _METADATA):
                if name := labels.thread_name(bytes(event.args.name)):
                    trace.names[event.name, (event.pid, event.tid)] = name
    trace.calls, trace.python, trace.device, trace.memory = (
        np.concatenate(parts.pop(group)) for group in _LAYOUTS
    )
    if not (len(trace.calls) or len(trace.device) or len(trace.python)):
        why = "it ends before its first" if file.is_cut_short else "it has no"
        raise NotATrace(path, f"{why} operator or kernel")
    return trace


def _group_of(phase: str, category: str) -> int | None:
    if phase == "X":
        return _CATEGORIES.get(category.lower())
    return {"i": _INSTANT, "I": _INSTANT, "M": _METADATA}.get(phase)


def _rows(trace: Trace, group: int, events: list[Event]) -> Array:
    numbers = _label_numbers(trace, group, events)
    events = _chosen(events, numbers >= 0)
    rows = np.zeros(len(events), _LAYOUTS[_CALL if group == _FAILURE else group])
    rows["label"] = numbers[numbers >= 0]
    rows["thread"] = trace.threads.of(map(attrgetter("pid", "tid"), events))
    rows["start"] = _nanoseconds(list(_raw(events, "ts")))
    durations = np.fromiter(map(attrgetter("dur"), events), np.float64)
    is_timed = (rows["start"] >= 0) & (durations >= 0) & (durations < _MAX_DURATION_US)
    rows["end"] = rows["start"] + np.rint(np.where(is_timed, durations, 0) * 1000).astype(np.int64)
    if group in (_CALL, _FAILURE):
        rows["number"] = np.maximum(_integers(events, "correlation"), _integers(events, "sequence"))
        rows["forward_thread"] = _integers(events, "forward_thread")
    elif group == _DEVICE:
        rows["number"] = _integers(events, "correlation")
    elif group == _INSTANT:
        for name in _MEMORY_FIELDS:
            rows[name] = _integers(events, name)
    trace.file.unreadable += int(np.count_nonzero(~is_timed))
    timed: Array = rows[is_timed]
    return timed


def _label_numbers(trace: Trace, group: int, events: list[Event]) -> Array:
    def keys(plain: Sequence[str], raw: Sequence[str]) -> Iterable[tuple[Any, ...]]:
        columns = [map(attrgetter(name), events) for name in plain]
        return zip(*columns, *(_raw(events, f"args.{name}") for name in raw), strict=True)

    if group == _CALL:
        raw = ("dims", "old_dims", "types", "values", "call_stack")
        return trace.call_labels.of(keys(("cat", "name", "pid"), raw))
    if group == _DEVICE:
        raw = ("device", "stream", "grid", "block", "bytes")
        return trace.device_labels.of(keys(("cat", "name", "pid", "tid"), raw))
    if group == _INSTANT:
        return trace.memory_devices.of(keys(("name", "args.device_type", "args.device_id"), ()))
    if group == _FAILURE:  # these are few, and hardly two are alike
        fields = ("device_type", "device_id", "size", "allocated", "reserved")
        calls = itertools.starmap(labels.failed_allocation, keys([f"args.{f}" for f in fields], ()))
        return np.fromiter(map(trace.call_labels.number, calls), np.int32)
    # A built-in is no frame, and its name has an address, which would make most of them distinct.
    names = pa.array(map(attrgetter("name"), events), pa.string())
    is_frame = ~pc.starts_with(names, "<built-in").to_numpy(zero_copy_only=False)
    numbers = np.full(len(events), -1, np.int32)
    numbers[is_frame] = trace.python_labels.of(
        zip(map(attrgetter("name"), _chosen(events, is_frame)))
    )
    return numbers


def _chosen(events: list[Event], mask: Array) -> list[Event]:
    return list(itertools.compress(events, mask.tobytes()))


def _named(events: list[Event], name: str) -> list[Event]:
    return list(itertools.compress(events, map(name.__eq__, map(attrgetter("name"), events))))


def _raw(events: list[Event], name: str) -> Iterable[bytes]:
    return map(bytes, map(attrgetter(name), events))


def _integers(events: list[Event], name: str) -> Array:
    return np.fromiter(map(attrgetter(f"args.{name}"), events), np.int64)


def _nanoseconds(microseconds: list[bytes]) -> Array:
    """Convert decimal numbers exactly. What is no time gives -1."""
    found: Any = pc.extract_regex(pa.array(microseconds, pa.binary()), _MICROSECONDS)
    whole, part = (column.cast(pa.string()) for column in found.flatten())
    parts: Any = [whole, pc.utf8_rpad(part, 3, "0"), ""]
    digits: Any = pc.binary_join_element_wise(*parts)
    times: Array = digits.cast(pa.int64()).fill_null(-1).to_numpy()
    return times
