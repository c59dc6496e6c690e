"""One row group of spans or samples, read into bins with no Python call per row."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tracer.analysis.selection.criteria import NameTest
from tracer.analysis.timeline import masks
from tracer.analysis.timeline.bins import (
    ERROR,
    GAP,
    NO_BINS,
    STREAM,
    TRACK_SHIFT,
    Array,
    Bins,
    lane_order,
    run_starts,
)
from tracer.analysis.timeline.span_filter import EVERYTHING, SpanFilter
from tracer.analysis.timeline.types import DEEPEST_LANE, INFERRED, OPEN, RAISED
from tracer.model.kinds import Trait, having
from tracer.store.attrs import parse_attrs
from tracer.store.encoding import integers, validity
from tracer.store.segment_file import DamagedSegment, SegmentFile

Key = TypeVar("Key", bound=Hashable)

_FLAGS = {"ok": 0, "raised": RAISED, "open": OPEN}
_ON_STREAMS = having(Trait.ON_STREAM)
_TEXTS = {"spans": ["kind", "name", "status", "attrs"], "samples": ["state"]}
_NARROW: dict[str, type[np.integer[Any]]] = {"pid": np.int32, "tid": np.int32, "depth": np.int16}
_LONGEST_SAMPLE_NS = 10 * 10**9


class Numbering(Generic[Key]):
    """Numbers keys in the order in which they are first seen."""

    def __init__(self) -> None:
        self.keys: list[Key] = []
        self._numbers: dict[Key, int] = {}

    def of(self, key: Key) -> int:
        if (number := self._numbers.setdefault(key, len(self.keys))) == len(self.keys):
            self.keys.append(key)
        return number


class Names:
    """What the numbers in one recording's bins stand for."""

    def __init__(self) -> None:
        self.tracks: Numbering[tuple[int, Any]] = Numbering()  # pid; tid, stream or gap reason
        self.labels: Numbering[tuple[str, str]] = Numbering()  # kind and name
        self.short_names: dict[int, str] = {}  # by label


class Extent(NamedTuple):
    """The size and the time range of a row group."""

    rows: int
    start_ns: int
    first_end_ns: int
    end_ns: int


def extents(segment: SegmentFile) -> list[Extent]:
    """Of each row group."""
    reach_ns = _LONGEST_SAMPLE_NS if segment.table == "samples" else 0
    return [
        Extent(rows, start_ns - reach_ns, *ends_ns)
        for rows, start_ns, *ends_ns in segment.footer.row_groups
    ]


class RowGroup:
    """Reads one row group into bins."""

    def __init__(self, segment: SegmentFile, group: int, names: Names) -> None:
        self._file = pq.ParquetFile(
            segment.location,
            read_dictionary=_TEXTS[segment.table],
            page_checksum_verification=True,
            pre_buffer=False,
        )
        self._group = group
        self._names = names
        self._recording = segment.recording
        self._read: dict[str, Array] = {}

    def close(self) -> None:
        self._file.close()

    def samples(self, wanted: SpanFilter) -> Bins:
        states, picks = self._texts("state")
        labels = np.array([self._names.labels.of(("state", s)) for s in states], np.int32)[picks]
        end, weight = self._numbers("time_ns"), self._numbers("weight_ns")
        lane = self._thread_lanes(self._numbers("pid"))
        ones, zeros = np.ones(len(end), np.int32), np.zeros(len(end), np.uint8)
        stack = self._numbers("stack_id")
        bins = Bins(
            lane, end - weight, end, ones, weight, zeros, weight, zeros, labels, stack, zeros
        )
        is_kept = (weight > 0) & (picks < len(states) - 1)
        rows = np.flatnonzero(is_kept & masks.of_samples(wanted, self._recording, self._numbers))
        return bins.pick(rows[lane_order(lane[rows])])

    def spans(self, wanted: SpanFilter) -> Bins:
        """Gaps pass every filter. A span on a stream comes twice: in its thread, and there."""
        if wanted.is_counted:
            return self._starts(wanted)
        kinds, has_kind = self._kinds[0], self._has_kind
        keys, pair = self._labels
        label = np.array([self._names.labels.of(key) for key in keys], np.int32).take(pair)
        is_kept = self._pass(wanted)
        if not is_kept.any() and "gap" not in kinds:
            return NO_BINS
        statuses, status = self._texts("status")
        flags = np.array([_FLAGS.get(text, INFERRED) for text in statuses], np.uint8).take(status)
        start, end = self._numbers("start_ns"), self._numbers("end_ns")
        pid, depth = self._numbers("pid"), self._numbers("depth")
        length, stack = end - start, self._numbers("stack_id")
        lane = self._thread_lanes(pid) | depth & DEEPEST_LANE
        if "error" in kinds:
            lane[has_kind("error")] |= ERROR
        busy = length
        if "gap" in kinds:
            busy, gaps = length.copy(), np.flatnonzero(has_kind("gap"))
            lane[gaps], busy[gaps] = self._gap_lanes(gaps, pid)
            is_kept[gaps] = True
        rows = np.flatnonzero(is_kept)
        lane = lane.take(rows)
        if set(kinds) & set(_ON_STREAMS):
            copies = np.flatnonzero(has_kind(*_ON_STREAMS) & is_kept)
            lanes = self._stream_lanes(copies, pid, label)
            rows = np.concatenate([rows, copies[lanes >= 0]])
            lane = np.concatenate([lane, lanes[lanes >= 0]])
        order = lane_order(lane)
        rows = rows.take(order)
        rest = busy, flags, length, self._numbers("id"), label, stack, self._numbers("link")
        return Bins(
            lane.take(order),
            start.take(rows),
            end.take(rows),
            np.ones(len(rows), np.int32),
            *(column.take(rows) for column in rest),
        )

    def _starts(self, wanted: SpanFilter) -> Bins:
        """Each span as a moment, all in one lane."""
        is_kept = self._pass(wanted) & ~self._has_kind("gap")
        starts = np.sort(self._numbers("start_ns")[is_kept])
        ones, zeros = np.ones(len(starts), np.int32), np.zeros(len(starts), np.int64)
        return Bins(zeros, starts, starts, ones, *[zeros] * 7)

    def _pass(self, wanted: SpanFilter) -> Array:
        kinds, kind = self._kinds
        passes: Array = np.array([text not in wanted.hidden_kinds for text in kinds]).take(kind)
        if test := wanted.criteria.names:
            passes &= self._have_name(test)
        if passes.any():
            depth = self._numbers("depth")
            passes &= (depth >= 0) & (depth <= DEEPEST_LANE)
            if wanted.shortest_ns or not wanted.is_counted:
                passes &= self._numbers("end_ns") - self._numbers("start_ns") >= wanted.shortest_ns
            if wanted != EVERYTHING:
                passes &= masks.of_spans(wanted, self._recording, self._numbers, self._has_kind)
        return passes

    @cached_property
    def _kinds(self) -> tuple[list[str], Array]:
        return self._texts("kind")

    def _has_kind(self, *these: str) -> Array:
        kinds, kind = self._kinds
        return np.array([text in these for text in kinds]).take(kind)

    @cached_property
    def _labels(self) -> tuple[list[tuple[str, str]], Array]:
        """The distinct pairs of kind and name, and each row's among them."""
        (kinds, kind), (names, name) = self._kinds, self._texts("name")
        pairs, pair = _distinct(kind * len(names) + name, len(kinds) * len(names))
        return [(kinds[number // len(names)], names[number % len(names)]) for number in pairs], pair

    def _have_name(self, test: NameTest) -> Array:
        keys, pair = self._labels
        passes: Array = np.array([test.admits(*key) for key in keys]).take(pair)
        is_launch = np.array([kind == "launch" for kind, _ in keys]).take(pair)
        if test.captured is not None or test.library is not None:
            rows = np.flatnonzero(passes | is_launch)
        elif test.text or test.whole_text:  # it may be in a short name
            rows = np.flatnonzero(is_launch & ~passes)
        else:
            return passes
        if len(rows):
            described, picks = self._attributes(rows, pair)
            verdicts = [test.admits_with(*keys[key], attrs) for key, attrs in described]
            passes[rows] = np.array(verdicts).take(picks)
        return passes

    def _thread_lanes(self, pid: Array) -> Array:
        tid = self._numbers("tid")
        firsts = np.flatnonzero(run_starts(pid, tid))
        threads, picks = self._pairs(pid[firsts], tid[firsts])
        tracks = np.array([self._names.tracks.of(thread) for thread in threads], np.int32)
        return np.repeat(tracks[picks] << TRACK_SHIFT, np.diff(firsts, append=len(pid)))

    def _gap_lanes(self, rows: Array, pid: Array) -> tuple[Array, Array]:
        """And the events lost."""
        described, picks = self._attributes(rows, pid)
        tracks = [
            self._names.tracks.of((p, str(attrs.get("reason", "")))) for p, attrs in described
        ]
        lost = [_count(attrs.get("lost")) for _, attrs in described]
        return np.array(tracks)[picks] << TRACK_SHIFT | GAP, np.array(lost)[picks]

    def _stream_lanes(self, rows: Array, pid: Array, label: Array) -> Array:
        """-1 without a stream, and for what was only captured into a graph."""
        described, picks = self._attributes(rows, pid)
        labels = np.zeros(len(described), np.int32)
        labels[picks] = label[rows]
        lanes = []
        for (process, attrs), number in zip(described, labels.tolist(), strict=True):
            if isinstance(short_name := attrs.get("short_name"), str):
                self._names.short_names[number] = short_name
            if type(stream := attrs.get("stream")) is int and attrs.get("graph") != "captured":
                lanes.append(self._names.tracks.of((process, str(stream))) << TRACK_SHIFT | STREAM)
            else:
                lanes.append(-1)
        return np.array(lanes, np.int32).take(picks)

    def _attributes(self, rows: Array, key: Array) -> tuple[list[tuple[int, Any]], Array]:
        """The distinct pairs of key and attributes in these rows, and each row's among them."""
        column = self._column("attrs")
        pairs, picks = self._pairs(key[rows], _filled(column.indices, np.int32, -1)[rows])
        texts = column.dictionary
        return [(p, parse_attrs(texts[at].as_py()) if at >= 0 else {}) for p, at in pairs], picks

    @staticmethod
    def _pairs(first: Array, second: Array) -> tuple[list[tuple[int, int]], Array]:
        keys = first.astype(np.int64) << 32 | second.astype(np.uint32)
        _, rows, picks = np.unique(keys, return_index=True, return_inverse=True)
        return list(zip(first[rows].tolist(), second[rows].tolist(), strict=True)), picks

    def _texts(self, name: str) -> tuple[list[str], Array]:
        """The last text is empty, and stands for null."""
        column = self._column(name)
        texts = column.dictionary.to_pylist()
        return [*texts, ""], _filled(column.indices, np.int32, len(texts)).astype(np.intp)

    def _numbers(self, name: str) -> Array:
        if name not in self._read:
            column = self._column(name)
            if name == "first_on_stack":
                self._read[name] = np.array(column.to_numpy(False), bool)
            else:
                self._read[name] = _filled(column, _NARROW.get(name, np.int64), 0)
        return self._read[name]

    def _column(self, name: str) -> Any:
        try:
            chunks = self._file.read_row_group(self._group, [name], use_threads=False).column(0)
            return chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
        except (pa.ArrowException, OSError) as error:
            raise DamagedSegment(str(error)) from error


def _filled(column: Any, dtype: type[np.integer[Any]], null: int) -> Array:
    if column.null_count == len(column):
        return np.full(len(column), null, dtype)
    values = integers(column, dtype)
    return np.where(validity(column), values, dtype(null)) if column.null_count else values


def _distinct(values: Array, bound: int) -> tuple[list[int], Array]:
    """Like `np.unique`, without sorting where the values have few bits."""
    if bound > 16 * len(values):
        found, picks = np.unique(values, return_inverse=True)
        return found.tolist(), picks
    is_used = np.zeros(bound, bool)
    is_used[values] = True
    return np.flatnonzero(is_used).tolist(), (np.cumsum(is_used) - 1).take(values)


def _count(value: object) -> int:
    return value if type(value) is int and 0 <= value < 1 << 48 else 0
