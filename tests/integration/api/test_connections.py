"""A real server on loopback."""

import contextlib
import dataclasses
import select
import socket
import ssl
import subprocess
import sys
import threading
import time

import httpx
import pytest
from fastapi import APIRouter, Response

from tests.support.recordings import hostile
from tracer.api.app import Service
from tracer.api.server.access import Access, Limits
from tracer.api.server.launch import open_listener
from tracer.api.server.runner import create_server

HEAD = b"POST /api/v1/sum HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer secret\r\n"
JSON = HEAD + b"Content-Type: application/json\r\n"
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"

router = APIRouter()


@router.post("/sum")
def add(numbers: list[int]):
    return sum(numbers)


@router.get("/large")
def large():
    return Response(bytes(32 << 20))


@contextlib.contextmanager
def running(**access):
    with open_listener("127.0.0.1:0") as listener:
        service = dataclasses.replace(Service.of([]), routers=[router])
        server = create_server(service, listener, Access("secret", **access))
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            yield listener.getsockname()
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def address():
    with running() as address:
        yield address


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "cert.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-out", path, "-keyout", path.with_name("key.pem")]
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *files, *names], check=True, capture_output=True)
    return path


def status_of(address, request):
    with socket.create_connection(address, 60) as connection:
        connection.sendall(request)
        return int(connection.recv(4096).split()[1])


def wait_until_served(address):
    while status_of(address, HEALTH) != 200:
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        pytest.param(JSON + b"Content-Length: 5\r\n\r\n[1,2]", 200, id="small"),
        pytest.param(JSON + b"Content-Length: 5\r\n\r\n[NaN]", 422, id="nan"),
        pytest.param(JSON + b'Content-Length: 10\r\n\r\n["\\ud800"]', 422, id="surrogate"),
        pytest.param(HEAD + b"Content-Length: 1000000000\r\n\r\n", 413, id="declared"),
        pytest.param(
            HEAD + b"Transfer-Encoding: chunked\r\n\r\nfffff\r\n" + bytes(70_000), 413, id="chunked"
        ),
        pytest.param(HEAD + b"X: " + b"x" * 17_000 + b"\r\n\r\n", 431, id="header"),
        pytest.param(HEAD + b"X: " + b"x" * 17_000, 431, id="endless header"),
        pytest.param(HEALTH.replace(b"z", b"z" * 17_000), 414, id="url"),
        pytest.param(b"\x16\x03\x01 hello\r\n\r\n", 400, id="not http"),
    ],
)
def test_requests_are_judged_without_waiting_for_their_end(address, request_bytes, status):
    assert status_of(address, request_bytes) == status


def test_a_crowd_is_refused_and_shuts_out_no_other_client():
    limits = Limits(connections=3, connections_per_client=2, request_seconds=600)
    with running(limits=limits) as address:
        with contextlib.ExitStack() as crowd:

            def join(source):
                connection = crowd.enter_context(socket.create_connection(address, 60, (source, 0)))
                connection.sendall(HEALTH + b"GET /unfinished")
                return int(connection.recv(4096).split()[1])

            statuses = [join(f"127.0.0.{last}") for last in (1, 1, 1, 2, 3)]
            assert statuses == [200, 200, 429, 200, 429]
        wait_until_served(address)


@pytest.mark.parametrize("start", [HEAD + b"X: ", HEAD + b"Content-Length: 9000\r\n\r\n"])
def test_a_trickled_request_is_ended(start):
    with (
        running(limits=Limits(request_seconds=0.3)) as address,
        socket.create_connection(address) as connection,
    ):
        connection.sendall(start)
        while not select.select([connection], [], [], 0.05)[0]:
            connection.sendall(b"x")
        assert connection.recv(4096).startswith(b"HTTP/1.1 408 ")


def test_a_client_that_does_not_read_loses_its_place():
    with (
        running(limits=Limits(connections=1, stall_seconds=0.3)) as address,
        socket.create_connection(address) as connection,
    ):
        connection.sendall(HEAD.replace(b"POST /api/v1/sum", b"GET /api/v1/large") + b"\r\n")
        assert connection.recv(12) == b"HTTP/1.1 200"
        wait_until_served(address)


def test_a_silent_handshake_is_ended(certificate):
    files = {"tls_certificate": certificate, "tls_key": certificate.with_name("key.pem")}
    with running(limits=Limits(request_seconds=1), **files) as address:
        with socket.create_connection(address, 30) as silent:
            assert silent.recv(1) == b""
        trust = ssl.create_default_context(cafile=certificate)
        with httpx.Client(verify=trust, trust_env=False, timeout=60) as client:
            assert client.get(f"https://127.0.0.1:{address[1]}/healthz").status_code == 200


def test_serve_takes_its_settings_as_options(tmp_path, certificate):
    (tmp_path / "token").write_text("from-a-file\n")
    command = [sys.executable, "-m", "tracer", "serve", hostile(tmp_path / "rec")]
    command += ["--listen=127.0.0.1:0", "--private-metrics", "--allow-host=tracer.example"]
    command += ["--token-file", tmp_path / "token", "--tls-cert", certificate]
    command += ["--tls-key", certificate.with_name("key.pem")]
    trust = ssl.create_default_context(cafile=certificate)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as serve:
        try:
            base, token = serve.stdout.readline().decode().split()[-1].split("#token=")
            assert (base[:8], token) == ("https://", "from-a-file")
            with httpx.Client(verify=trust, trust_env=False, timeout=60) as client:
                assert client.get(base + "metrics").status_code == 401
                headers = {"Authorization": "Bearer from-a-file", "Host": "tracer.example"}
                assert "tracer_spans_total" in client.get(base + "metrics", headers=headers).text
                with pytest.raises(httpx.TransportError):
                    client.get(base.replace("https", "http"))
        finally:
            serve.terminate()
        assert serve.stderr.read() == b""
