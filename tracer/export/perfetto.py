"""Perfetto's own format: track events on one sequence, with interned names and stacks."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import (  # type: ignore[import-untyped]
    BUILTIN_CLOCK_BOOTTIME,
    BUILTIN_CLOCK_REALTIME,
    CounterDescriptor,
    InternedData,
    Trace,
    TracePacket,
    TrackDescriptor,
    TrackEvent,
)

from tracer.export.excerpt import Excerpt, Span
from tracer.export.memory import Counter, counters
from tracer.export.spelling import about, scalar, site_fields, stack_text
from tracer.export.tracks import Track, Tracks
from tracer.export.wire import fixed64, header, integer, varint
from tracer.model.kinds import HOST_TIME_KINDS
from tracer.store.attrs import parse_attrs
from tracer.store.frames import NO_STACK, Frame, Stack
from tracer.store.stacks import read_stacks

_SEQUENCE = 1
_MAX_INTERNED = 20_000
_ABOUT_UUID = 1
_FIRST_TRACK_UUID = 1 << 40  # those of processes lie below
_SAMPLE_COLUMNS = dict.fromkeys(
    ("time_ns", "pid", "tid", "state", "stack_id", "function", "library")
)
_VALUE_FIELDS = {bool: "bool_value", int: "int_value", float: "double_value"}
_ON_SEQUENCE = TracePacket(
    trusted_packet_sequence_id=_SEQUENCE, sequence_flags=TracePacket.SEQ_NEEDS_INCREMENTAL_STATE
).SerializeToString()
_END = TrackEvent(type=TrackEvent.TYPE_SLICE_END).SerializeToString()
_COUNTER = TrackEvent(type=TrackEvent.TYPE_COUNTER).SerializeToString()


def export_perfetto(excerpt: Excerpt) -> Iterator[bytes]:
    return _Writer(excerpt).packets()


class _Writer:
    def __init__(self, excerpt: Excerpt) -> None:
        self._excerpt = excerpt
        self._stacks = read_stacks(excerpt.reader)
        self._tracks = Tracks(excerpt.reader)
        self._offsets = excerpt.id_offsets()
        self._described_pids: set[int] = set()
        self._events: dict[tuple[Any, ...], bytes] = {}  # all but their track and flows
        self._iids: dict[tuple[str, object], int] = {}
        self._unsent = InternedData()

    def packets(self) -> Iterator[bytes]:
        yield from self._preamble()
        for span in itertools.chain(
            self._excerpt.steps(), self._excerpt.by_start(with_device=True)
        ):
            yield from self._span(span)
        for track in self._tracks.all:
            for end_ns, _ in reversed(track.open):
                yield _event(end_ns, _uuid(track), _END)
        for recording, rows in self._excerpt.as_written("samples", _SAMPLE_COLUMNS):
            for row in rows:
                yield from self._sample(recording, *row)
        for counter in counters(self._excerpt):
            yield from self._counter(counter)

    def _preamble(self) -> Iterator[bytes]:
        reader = self._excerpt.reader
        start_ns = max(reader.started_ns, self._excerpt.from_ns)
        yield self._start_afresh()
        # Timestamps are Unix time, which viewers can then show as the time of day.
        clocks = (BUILTIN_CLOCK_BOOTTIME, BUILTIN_CLOCK_REALTIME)
        yield _packet(
            clock_snapshot={"clocks": [{"clock_id": c, "timestamp": start_ns} for c in clocks]}
        )
        for pid, name, process in self._tracks.processes():
            yield from self._describe_process(pid, process_name=name, cmdline=process.command)
        yield _packet(track_descriptor={"uuid": _ABOUT_UUID, "name": "tracer"})
        key = ("about",)
        yield self._define(key, TrackEvent.TYPE_INSTANT, "tracer", "coverage", about(reader))
        yield _event(start_ns, _ABOUT_UUID, self._events[key])

    def _span(self, span: Span) -> Iterator[bytes]:
        recording = span.recording
        key = span.description
        if key not in self._events:
            stack = self._stacks.find(recording, span.stack_id)
            link_stack = self._stacks.find(recording, span.link_stack_id)
            args = parse_attrs(span.attrs) | {"status": span.status}
            # An error's attributes have a `line` of their own, in C++.
            args["python"] = python = site_fields(stack, link_stack)
            if link_stack.frames:
                python["link_stack"] = stack_text(link_stack)
            if span.kind in HOST_TIME_KINDS:
                args["clock"] = "host time"
            name = span.name if span.status == "ok" else f"{span.name} [{span.status}]"
            yield self._define(key, TrackEvent.TYPE_SLICE_BEGIN, span.kind, name, args, stack)
        flows = b""
        for effect in span.effects or ():
            flows += fixed64(TrackEvent.FLOW_IDS_FIELD_NUMBER, effect + self._offsets[recording])
        if span.has_cause:
            own = span.id + self._offsets[recording]
            flows += fixed64(TrackEvent.TERMINATING_FLOW_IDS_FIELD_NUMBER, own)
        for track, ended in self._tracks.place(span):
            if track.is_new:
                yield from self._describe(track)
            # Events of one instant keep their order, so an end must come before the next begin.
            for end_ns in ended:
                yield _event(end_ns, _uuid(track), _END)
            yield _event(span.start_ns, _uuid(track), self._events[key] + flows)
            flows = b""

    def _sample(
        self, recording: int, time_ns: int, pid: int, tid: int, *what: Any
    ) -> Iterator[bytes]:
        key = recording, *what
        if key not in self._events:
            state, stack_id, function, library = what
            stack = self._stacks.find(recording, stack_id)
            args = {"state": state, "function": function, "library": library}
            args["python"] = site_fields(stack, NO_STACK)
            name = f"{state}: {stack.site.function}" if stack.site else str(state)
            yield self._define(key, TrackEvent.TYPE_INSTANT, "sample", name, args, stack)
        track = self._tracks.of_samples(recording, pid, tid)
        if track.is_new:
            yield from self._describe(track)
        yield _event(time_ns, _uuid(track), self._events[key])

    def _counter(self, counter: Counter) -> Iterator[bytes]:
        track = self._tracks.of_counter(counter.recording, counter.pid, counter.title)
        if track.is_new:
            yield from self._describe(track, is_counter=True)
        for time_ns, size in counter.points:
            value = integer(TrackEvent.COUNTER_VALUE_FIELD_NUMBER, size)
            yield _event(time_ns, _uuid(track), _COUNTER + value)

    def _describe_process(self, pid: int, **fields: Any) -> Iterator[bytes]:
        if pid not in self._described_pids:
            self._described_pids.add(pid)
            process = {"pid": pid, **fields}
            yield _packet(track_descriptor={"uuid": _process_uuid(pid), "process": process})

    def _describe(self, track: Track, is_counter: bool = False) -> Iterator[bytes]:
        track.is_new = False
        yield from self._describe_process(track.pid)
        descriptor = TrackDescriptor(uuid=_uuid(track), parent_uuid=_process_uuid(track.pid))
        if is_counter:
            descriptor.counter.unit = CounterDescriptor.UNIT_SIZE_BYTES
        if track.tid is None:
            descriptor.name = track.name or ""
        else:
            descriptor.thread.pid, descriptor.thread.tid = track.pid, track.tid
            if track.name:
                descriptor.thread.thread_name = track.name
        yield _packet(track_descriptor=descriptor)

    def _start_afresh(self) -> bytes:
        self._events.clear()
        self._iids.clear()
        return _packet(sequence_flags=TracePacket.SEQ_INCREMENTAL_STATE_CLEARED)

    def _define(
        self,
        key: tuple[Any, ...],
        type_: Any,
        category: str,
        name: str,
        args: Mapping[str, Any],
        stack: Stack = NO_STACK,
    ) -> bytes:
        """Encode the event under `key`. Returns the packets that must precede it."""
        is_full = len(self._events) + len(self._iids) > _MAX_INTERNED
        packets = self._start_afresh() if is_full else b""
        event = TrackEvent(
            type=type_,
            category_iids=[self._intern("event_categories", name=category)],
            name_iid=self._intern("event_names", name=name),
        )
        self._annotate(event.debug_annotations, args)
        if stack.frames:
            frame_ids = tuple(map(self._intern_frame, reversed(stack.frames)))
            event.callstack_iid = self._intern("callstacks", frame_ids=frame_ids)
        self._events[key] = event.SerializeToString()
        if self._unsent.ByteSize():
            flags = TracePacket.SEQ_NEEDS_INCREMENTAL_STATE
            packets += _packet(interned_data=self._unsent, sequence_flags=flags)
            self._unsent = InternedData()
        return packets

    def _annotate(self, annotations: Any, args: Mapping[str, Any], outermost: bool = True) -> None:
        for name, value in args.items():
            if value is None or value == {}:
                continue
            annotation = annotations.add(name_iid=self._intern("debug_annotation_names", name=name))
            if outermost and isinstance(value, dict):
                self._annotate(annotation.dict_entries, value, False)
            elif isinstance(value := scalar(value), str):
                table = "debug_annotation_string_values"
                annotation.string_value_iid = self._intern(table, str=value.encode())
            else:
                setattr(annotation, _VALUE_FIELDS[type(value)], value)

    def _intern_frame(self, frame: Frame) -> int:
        # With no mapping, Perfetto tells frames apart by file and line, not by address.
        return self._intern(
            "frames",
            function_name_id=self._intern("function_names", str=frame.function.encode()),
            source_path_iid=self._intern("source_paths", str=frame.file.encode()),
            line_number=frame.line and max(frame.line, 0),
        )

    def _intern(self, table: str, **fields: object) -> int:
        key = table, tuple(fields.values())
        if key not in self._iids:
            self._iids[key] = len(self._iids) + 1
            getattr(self._unsent, table).add(iid=self._iids[key], **fields)
        return self._iids[key]


def _process_uuid(pid: int) -> int:
    return _ABOUT_UUID + 1 + pid


def _uuid(track: Track) -> int:
    return _FIRST_TRACK_UUID + track.number


def _packet(**fields: Any) -> bytes:
    packet = TracePacket(trusted_packet_sequence_id=_SEQUENCE, **fields)
    return bytes(Trace(packet=[packet]).SerializeToString())


def _event(time_ns: int, track_uuid: int, fields: bytes) -> bytes:
    time = varint(time_ns)
    before, after = _around_time(len(time), track_uuid, len(fields))
    return before + time + after + fields


@functools.lru_cache(maxsize=4096)
def _around_time(time_size: int, track_uuid: int, fields_size: int) -> tuple[bytes, bytes]:
    """The rest of an event's packet, which depends only on its track and sizes."""
    track = integer(TrackEvent.TRACK_UUID_FIELD_NUMBER, track_uuid)
    after = _ON_SEQUENCE + header(TracePacket.TRACK_EVENT_FIELD_NUMBER, len(track) + fields_size)
    after += track
    time_tag = varint(TracePacket.TIMESTAMP_FIELD_NUMBER << 3)
    size = len(time_tag) + time_size + len(after) + fields_size
    return header(Trace.PACKET_FIELD_NUMBER, size) + time_tag, after
