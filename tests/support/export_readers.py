"""Exports read back through the protobuf library, by the rules that their viewers follow."""

import gzip
from collections import defaultdict
from types import SimpleNamespace

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket, TrackEvent

from tests.support.recordings import run_tracer


def exported(format_, *arguments):
    return run_tracer("export", "--format", format_, *arguments).stdout_bytes


def _annotations(annotations, interned):
    args = {}
    for annotation in annotations:
        name = interned["debug_annotation_names"][annotation.name_iid].name
        field = annotation.WhichOneof("value")
        if field == "string_value_iid":
            value = interned["debug_annotation_string_values"][annotation.string_value_iid]
            args[name] = value.str.decode()
        elif field:
            args[name] = getattr(annotation, field)
        else:
            args[name] = _annotations(annotation.dict_entries, interned)
    return args


def _callstack(event, interned):
    ids = interned["callstacks"][event.callstack_iid].frame_ids if event.callstack_iid else []
    return [
        (
            interned["source_paths"][frame.source_path_iid].str.decode(),
            frame.line_number,
            interned["function_names"][frame.function_name_id].str.decode(),
        )
        for frame in map(interned["frames"].__getitem__, ids)
    ]


def read_perfetto(content):
    """Slices and instants in order of time. An end closes the latest begin of its track."""
    tracks, events, interned = {}, [], None
    for packet in Trace.FromString(content).packet:
        assert packet.trusted_packet_sequence_id == 1
        if packet.sequence_flags & TracePacket.SEQ_INCREMENTAL_STATE_CLEARED:
            interned = defaultdict(dict)
        for table, entries in packet.interned_data.ListFields():
            interned[table.name].update({entry.iid: entry for entry in entries})
        if packet.HasField("track_descriptor"):
            assert packet.track_descriptor.uuid not in tracks
            tracks[packet.track_descriptor.uuid] = packet.track_descriptor
        if packet.HasField("track_event"):
            event = packet.track_event
            track = tracks[event.track_uuid]
            item = SimpleNamespace(event=event, start=packet.timestamp, end=None, track=track)
            if event.type == TrackEvent.TYPE_COUNTER:
                item.name, item.kind, item.value = track.name, "counter", event.counter_value
            elif event.type != TrackEvent.TYPE_SLICE_END:
                item.name = interned["event_names"][event.name_iid].name
                item.kind = interned["event_categories"][event.category_iids[0]].name
                item.args = _annotations(event.debug_annotations, interned)
                item.stack = _callstack(event, interned)
                item.process = track.parent_uuid and tracks[track.parent_uuid].process
            events.append(item)
    events.sort(key=lambda item: item.start)
    opened = defaultdict(list)
    for item in events:
        stack = opened[item.track.uuid]
        if item.event.type == TrackEvent.TYPE_SLICE_END:
            stack.pop().end = item.start
        elif item.event.type == TrackEvent.TYPE_SLICE_BEGIN:
            item.parent = stack[-1] if stack else None
            stack.append(item)
    assert not any(opened.values())
    return [item for item in events if item.event.type != TrackEvent.TYPE_SLICE_END]


def _profile_class():
    """The fields of pprof's profile.proto that we write. A star marks a repeated one."""
    messages = {
        "Profile": "1 *types ValueType, 2 *samples Sample, 4 *locations Location, "
        "5 *functions Function, 6 *strings str, 9 time int, 10 duration int, "
        "13 *comments int, 14 default_type int",
        "ValueType": "1 type int, 2 unit int",
        "Sample": "1 *locations int, 2 *values int, 3 *labels Label",
        "Label": "1 key int, 2 text int",
        "Location": "1 id int, 4 *lines Line",
        "Line": "1 function int, 2 line int",
        "Function": "1 id int, 2 name int, 4 file int",
    }
    Field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="profile.proto", syntax="proto3")
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for number, name, type_ in map(str.split, fields.split(",")):
            field = message.field.add(name=name.lstrip("*"), number=int(number))
            field.label = Field.LABEL_REPEATED if "*" in name else Field.LABEL_OPTIONAL
            if type_ in messages:
                field.type, field.type_name = Field.TYPE_MESSAGE, f".{type_}"
            else:
                field.type = Field.TYPE_INT64 if type_ == "int" else Field.TYPE_STRING
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Profile"))


def read_pprof(content):
    profile = _profile_class().FromString(gzip.decompress(content))
    text = profile.strings
    assert text[0] == ""
    names = {function.id: text[function.name] for function in profile.functions}
    places = {at.id: (names[at.lines[0].function], at.lines[0].line) for at in profile.locations}
    types = [text[type_.type] for type_ in profile.types]
    samples = [
        SimpleNamespace(
            path=[places[location] for location in sample.locations],
            labels={text[label.key]: text[label.text] for label in sample.labels},
            **dict(zip(types, sample.values, strict=True)),
        )
        for sample in profile.samples
    ]
    comments = [text[comment] for comment in profile.comments]
    return SimpleNamespace(samples=samples, comments=comments, default=text[profile.default_type])


def _attributes(pairs):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}


def read_otlp(content):
    return [
        SimpleNamespace(
            span=span,
            attributes=_attributes(span.attributes),
            resource=_attributes(group.resource.attributes),
        )
        for group in ExportTraceServiceRequest.FromString(content).resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]
