"""OTLP/HTTP against a test double of a collector, on loopback."""

# ruff: noqa: F811
import email.utils
import socket
import time

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tests.support.collector import HANG_UP, PROTOBUF, SPANS, collector, recording, send, waits  # noqa: F401
from tests.support.export_readers import exported, read_otlp
from tracer.export import otlp
from tracer.export.otlp_settings import find_endpoint
from tracer.model.errors import TracerError


def partial(rejected, message):
    fields = {"rejected_spans": rejected, "error_message": message}
    return 200, PROTOBUF, ExportTraceServiceResponse(partial_success=fields).SerializeToString()


def test_it_gets_what_a_file_would_over_one_connection(collector, recording):
    result = collector.send("--header", "Authorization=Bearer a=b")
    assert collector.accepted == read_otlp(exported("otlp", recording))
    assert f"sent {SPANS} spans" in result.stderr and not result.stdout
    assert len(collector.requests) == 3
    assert {
        (r.path, r.peer, r.headers["Content-Type"], r.headers["Authorization"])
        for r in collector.requests
    } == {("/v1/traces", collector.requests[0].peer, "application/x-protobuf", "Bearer a=b")}


def test_the_usual_variables(collector, recording, monkeypatch, tmp_path):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"{collector.url}/base/")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "a=1%202, b = 3")
    send(recording, "-o", tmp_path / "file")
    assert not collector.requests
    send(recording)
    last = collector.requests[-1]
    assert (last.path, last.headers["a"], last.headers["b"]) == ("/base/v1/traces", "1 2", "3")
    assert last.headers["Content-Encoding"] == "gzip"
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "c=4")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "none")
    send(recording)
    last = collector.requests[-1]
    assert (last.path, last.headers["a"], last.headers["c"]) == ("/", None, "4")
    assert last.headers["Content-Encoding"] is None


def test_transient_failures_are_retried_with_growing_waits(collector, waits):
    collector.answers = [*((status, {}, b"") for status in (429, 502, 503, 504)), HANG_UP]
    collector.send()
    assert len(collector.accepted) == SPANS
    assert len({request.body for request in collector.requests[:6]}) == 1
    jitter = [wait / (0.5 * 2**attempt) for attempt, wait in enumerate(waits)]
    assert len(set(jitter)) == 5 and all(0.5 <= factor <= 1.5 for factor in jitter)


def test_retry_after_is_honoured(collector, waits):
    later = email.utils.formatdate(time.time() + 1000, usegmt=True)
    collector.answers = [(429, {"Retry-After": text}, b"") for text in ("7", later, "soon")]
    collector.send("--retry-for", 2000)
    assert waits[0] == 7 and 800 < waits[1] <= 1000 and waits[2] <= 3


def test_it_gives_up_rather_than_retry_too_early(collector, waits):
    collector.answers = [partial(0, ""), (503, {"Retry-After": "3600"}, b"")]
    with pytest.raises(TracerError, match=r"HTTP 503\. It has accepted 11 spans"):
        collector.send()
    assert not waits


@pytest.mark.parametrize("status", [301, 400, 401, 404, 500])
def test_other_failures_are_final(collector, status):
    headers = PROTOBUF | {"Location": f"{collector.url}/elsewhere"}
    collector.answers = [(status, headers, b"\x08\x03\x12\x07because")]
    with pytest.raises(TracerError, match=rf"HTTP {status} \(because\)"):
        collector.send()
    assert len(collector.requests) == 1


def test_a_web_page_is_no_success(collector):
    collector.answers = [(200, {"Content-Type": "text/html"}, b"<html>Log in</html>")]
    with pytest.raises(TracerError, match="not in OTLP"):
        collector.send()


def test_partial_success_is_reported_and_never_retried(collector):
    collector.answers = [partial(4, "too old")]
    with pytest.raises(TracerError, match=f"rejected 4 spans. It has accepted {SPANS - 4}"):
        collector.send()
    assert len(collector.requests) == 3
    collector.answers = 2 * [partial(0, "deprecated\x1b[0m")]
    assert collector.send().stderr.count("says: deprecated\\x1b") == 1


def test_requests_stay_within_our_limit_and_shrink_to_the_collectors(collector, monkeypatch):
    monkeypatch.setattr(otlp, "_MAX_BYTES", 4000)
    collector.most_bytes = 2000
    collector.send()
    bodies = [request.body for request in collector.requests]
    assert 2000 < max(map(len, bodies)) < 4100 and len(set(bodies)) == len(bodies)
    assert len({s.span.span_id for s in collector.accepted}) == len(collector.accepted) == SPANS
    collector.most_bytes = 10
    with pytest.raises(TracerError, match="single span"):
        collector.send()


@pytest.mark.parametrize("listens", [False, True])
def test_a_collector_that_is_down_or_silent(recording, waits, monkeypatch, listens):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "20")
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        if listens:
            ours.listen()
        url = f"http://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(TracerError, match="gave no answer"):
            send(recording, "--endpoint", url, "--retry-for", 3)
    assert 0 < sum(waits) <= 3


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ENDPOINT", "127.0.0.1:4318"),
        ("ENDPOINT", "http://127.0.0.1:port"),
        ("ENDPOINT", "http://me:secret@127.0.0.1"),
        ("HEADERS", "secret"),
        ("HEADERS", "a=secret%0Ab"),
        ("PROTOCOL", "grpc"),
        ("COMPRESSION", "zstd"),
        ("TIMEOUT", "10s"),
        ("CERTIFICATE", "/absent.pem"),
    ],
)
def test_bad_settings_are_explained_without_their_secrets(monkeypatch, name, value):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "https://127.0.0.1")
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
    with pytest.raises(TracerError) as raised:
        find_endpoint(None, [])
    assert "secret" not in str(raised.value)
