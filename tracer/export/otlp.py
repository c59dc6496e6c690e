"""OpenTelemetry traces. Each outermost span and what it encloses is one trace."""

import base64
import functools
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1 import trace_pb2 as otel

from tracer import __version__
from tracer.export import otlp_settings
from tracer.export.excerpt import DEVICE, Excerpt, Span
from tracer.export.spelling import about, scalar, stack_text, to_json
from tracer.export.wire import fixed64, nested
from tracer.model.kinds import HOST_TIME_KINDS
from tracer.store.attrs import parse_attrs
from tracer.store.recording import Recording
from tracer.store.stacks import read_stacks

_MAX_SPANS = 2048
# Far below the 20 MiB that the specification recommends: gRPC hops further on take 4 MiB.
_MAX_BYTES = 3 << 20
_VALUE_FIELDS = {bool: "bool_value", int: "int_value", float: "double_value", str: "string_value"}
_SCOPE = otel.ScopeSpans(
    scope=InstrumentationScope(name="tracer", version=__version__)
).SerializeToString()


@dataclass
class Batch:
    """The spans of one request to a collector."""

    spans: list[tuple[bytes, bytes]] = field(default_factory=list)  # resource and span, encoded

    def request(self) -> bytes:
        """An ExportTraceServiceRequest. Several in a row read as one."""
        by_resource: dict[bytes, list[bytes]] = {}
        for resource, span in self.spans:
            by_resource.setdefault(resource, [_SCOPE]).append(span)
        return b"".join(
            nested(
                ExportTraceServiceRequest.RESOURCE_SPANS_FIELD_NUMBER,
                resource + nested(otel.ResourceSpans.SCOPE_SPANS_FIELD_NUMBER, b"".join(spans)),
            )
            for resource, spans in by_resource.items()
        )


def export_otlp(excerpt: Excerpt) -> Iterator[bytes]:
    return (batch.request() for batch in batches(excerpt))


def export_otlp_json(excerpt: Excerpt) -> Iterator[bytes]:
    """A request a line, as in OpenTelemetry's file format."""
    for encoded in export_otlp(excerpt):
        request = ExportTraceServiceRequest.FromString(encoded)
        fields = MessageToDict(request, use_integers_for_enums=True)
        for resource in fields["resourceSpans"]:
            for span in resource["scopeSpans"][0]["spans"]:
                for part in (span, *span.get("links", ())):
                    for key in part.keys() & {"traceId", "spanId", "parentSpanId"}:
                        part[key] = base64.b64decode(part[key]).hex()
        yield (to_json(fields) + "\n").encode()


def batches(excerpt: Excerpt) -> Iterator[Batch]:
    encoder = _Encoder(excerpt)
    batch, size, resources = Batch(), 0, set[bytes]()
    for span in excerpt.by_start(with_device=True):
        resource, encoded = encoder.resource(span.recording, span.pid), encoder.span(span)
        is_full = size + len(encoded) + len(resource) > _MAX_BYTES
        if batch.spans and (is_full or len(batch.spans) == _MAX_SPANS):
            yield batch
            batch, size, resources = Batch(), 0, set()
        batch.spans.append((resource, encoded))
        size += len(encoded) + (0 if resource in resources else len(resource))
        resources.add(resource)
    if batch.spans:
        yield batch


class _Encoder:
    def __init__(self, excerpt: Excerpt) -> None:
        self._recordings = excerpt.reader.recordings
        self._stacks = read_stacks(excerpt.reader)
        self._notes = "\n".join(about(excerpt.reader)["notes"])
        self._seeds = list(map(_seed, self._recordings))
        self._enclosing: dict[tuple[int, int], list[tuple[int, bytes]]] = {}  # id and trace
        self._causes: dict[tuple[int, int], bytes] = {}  # by effect, the trace of its cause
        self.resource = functools.lru_cache(maxsize=4096)(self._resource)
        self._described = functools.lru_cache(maxsize=1024)(self._describe)

    def span(self, span: Span) -> bytes:
        enclosing = []
        if span.kind not in ("gap", DEVICE):
            enclosing = self._enclosing.setdefault((span.recording, span.tid), [])
        while enclosing and enclosing[-1][0] != span.parent:
            enclosing.pop()
        fields = nested(otel.Span.SPAN_ID_FIELD_NUMBER, _span_id(span.id))
        if enclosing:
            parent, trace = enclosing[-1]
            fields += nested(otel.Span.PARENT_SPAN_ID_FIELD_NUMBER, _span_id(parent))
        else:
            # Backends shard and sample by these bits, and a second export must repeat them.
            seed = self._seeds[span.recording] + _span_id(span.id)
            trace = hashlib.blake2b(seed, digest_size=16).digest()
        enclosing.append((span.id, trace))
        for effect in span.effects or ():
            self._causes[span.recording, effect] = trace
        if span.link and (cause := self._causes.pop((span.recording, span.id), None)):
            link = otel.Span.Link(trace_id=cause, span_id=_span_id(span.link))
            fields += nested(otel.Span.LINKS_FIELD_NUMBER, link.SerializeToString())
        fields += nested(otel.Span.TRACE_ID_FIELD_NUMBER, trace)
        fields += fixed64(otel.Span.START_TIME_UNIX_NANO_FIELD_NUMBER, span.start_ns)
        fields += fixed64(otel.Span.END_TIME_UNIX_NANO_FIELD_NUMBER, span.end_ns)
        fields += self._described(span.tid, *span.description)
        return nested(otel.ScopeSpans.SPANS_FIELD_NUMBER, fields)

    def _resource(self, recording: int, pid: int) -> bytes:
        manifest = self._recordings[recording].manifest
        attributes: dict[str, Any] = {"host.name": manifest.host, "process.pid": pid}
        service = manifest.target
        # The command line stays at home: it often holds secrets.
        if process := next((p for p in manifest.processes if p.pid == pid), None):
            service = service or process.name
            duration_ns = process.until_ns - process.started_ns
            attributes |= {
                "process.runtime.version": process.python,
                "tracer.rank": process.rank,
                "tracer.coverage": min(1.0, process.traced_ns / max(duration_ns, 1)),
                "tracer.lost_events": process.lost_events,
            }
        attributes |= {"service.name": service or "unknown_service"}
        attributes |= {"tracer.notes": self._notes or None, **otlp_settings.resource_attributes()}
        resource = otel.ResourceSpans(resource=Resource(attributes=_attributes(attributes)))
        return bytes(resource.SerializeToString())

    def _describe(
        self,
        tid: int,
        kind: str,
        name: str,
        status: str,
        attrs: str,
        recording: int,
        stack_id: int | None,
        link_stack_id: int | None,
    ) -> bytes:
        stack = self._stacks.find(recording, stack_id)
        link_stack = self._stacks.find(recording, link_stack_id)
        parsed = parse_attrs(attrs)
        attributes = {f"tracer.{key}": value for key, value in parsed.items()} | {
            "tracer.kind": kind,
            "tracer.status": status,
            "tracer.clock": "host time" if kind in HOST_TIME_KINDS else parsed.get("clock"),
            "tracer.stack_doubt": stack.doubt,
            "tracer.link_stack": stack_text(link_stack) or None,
            "thread.id": None if kind == "gap" else tid,
            "code.stacktrace": stack_text(stack) or None,
        }
        if site := stack.site or link_stack.site:
            attributes["code.file.path"] = site.file
            attributes["code.line.number"] = site.line
            attributes["code.function.name"] = site.function
        span = otel.Span(
            name=f"not traced: {name}" if kind == "gap" else name,
            kind=otel.Span.SPAN_KIND_INTERNAL,
            attributes=_attributes(attributes),
        )
        if status == "raised" or kind == "error":
            span.status.code = otel.Status.STATUS_CODE_ERROR
            span.status.message = str(parsed.get("message", ""))
        return bytes(span.SerializeToString())


def _seed(recording: Recording) -> bytes:
    manifest = recording.manifest
    first_pid = manifest.processes[0].pid if manifest.processes else 0
    return f"{manifest.host} {manifest.started_ns} {first_pid}".encode()


def _span_id(id_: int) -> bytes:
    return (id_ + 1).to_bytes(8, "big", signed=True)  # zero is no valid id


def _attributes(values: Mapping[str, Any]) -> list[KeyValue]:
    attributes = []
    for key, value in values.items():
        if value is not None:
            plain: Any = scalar(value)
            typed = AnyValue(**{_VALUE_FIELDS[type(plain)]: plain})
            attributes.append(KeyValue(key=key, value=typed))
    return attributes
