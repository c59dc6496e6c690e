"""A test double of an OTLP/HTTP collector, on loopback, and a recording to send to it."""

import gzip
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.support.export_readers import read_otlp
from tests.support.recordings import detailed, run_tracer
from tracer.export import otlp, otlp_http

SPANS = 3 * 9 + 6  # three steps, a compilation and two errors

HANG_UP = "hang up"

PROTOBUF = {"Content-Type": "application/x-protobuf"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        server.requests.append(
            SimpleNamespace(
                path=self.path, headers=self.headers, body=body, peer=self.client_address
            )
        )
        usual = (413 if len(body) > server.most_bytes else 200), PROTOBUF, b""
        answer = server.answers.pop(0) if server.answers else usual
        if answer == HANG_UP:
            self.close_connection = True
            return
        status, headers, content = answer
        if status == 200:
            server.accepted += read_otlp(body)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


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


def send(recording, *arguments):
    return run_tracer("export", recording, "--format", "otlp", *arguments)
