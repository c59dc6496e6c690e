import os
import ssl
import subprocess
import threading
import time
from http.server import ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.support.recordings import detailed
from tests.unit.export.test_collector import SPANS, Handler, send
from tracer.export import otlp, otlp_http
from tracer.model.errors import TracerError


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return detailed(tmp_path_factory.mktemp("steps"))


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """What the sender slept, on a clock that only its sleeping moves."""
    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept), time=time.time)
    monkeypatch.setattr(otlp_http, "time", clock)
    monkeypatch.setattr(otlp, "_MAX_SPANS", 11)
    for name in list(os.environ):
        if name.startswith("OTEL_"):
            monkeypatch.delenv(name)
    return slept


@pytest.fixture
def collector(recording):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.answers, server.accepted, server.most_bytes = [], [], [], 1 << 30
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.send = lambda *more: send(recording, "--endpoint", server.url, *more)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_tls_with_certificates_on_both_sides(collector, tmp_path, monkeypatch, waits):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    context.load_cert_chain(certificate, key)
    context.verify_mode = ssl.CERT_REQUIRED

    def accept():
        connection, peer = collector.socket.accept()
        return context.wrap_socket(connection, server_side=True), peer

    collector.get_request = accept
    collector.url = collector.url.replace("http", "https")
    with pytest.raises(TracerError, match="not trusted"):
        collector.send()
    assert not waits
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(certificate))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", str(certificate))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CLIENT_KEY", str(key))
    collector.send()
    assert len(collector.accepted) == SPANS
