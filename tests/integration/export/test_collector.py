# ruff: noqa: F811
import ssl
import subprocess

import pytest

from tests.support.collector import SPANS, collector, recording, waits  # noqa: F401
from tracer.model.errors import TracerError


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
