"""Who may reach the server: tokens, host names and origins."""

import functools
import socket
from unittest import mock

import pytest

from tests.support.recordings import hostile
from tests.support.served import client_for
from tracer.api.server.access import Access
from tracer.api.server.launch import open_listener
from tracer.model.errors import TracerError

shared_client_for = functools.cache(client_for)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    return client_for(hostile(tmp_path_factory.mktemp("access")))


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", "Basic secret", b"Bearer \xff"])
@pytest.mark.parametrize("route", ["recordings", "openapi.json", "absent"])
def test_the_api_needs_the_token(client, route, header):
    response = client.get(f"/api/v1/{route}", headers={"Authorization": header})
    assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")


@pytest.mark.parametrize("route", ["/", "/healthz", "/metrics", "/static/main.js"])
def test_the_rest_is_open(client, route):
    response = client.get(route, headers={"Authorization": ""})
    assert response.status_code == 200
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8000", 200),
        ("[::1]:9747", 200),
        ("tracer.example", 403),
        ("127.0.0.1.tracer.example", 403),
        ("localhost:80@tracer.example", 403),
        ("", 403),
    ],
)
def test_foreign_hosts_are_refused_on_loopback(client, host, status):
    assert client.get("/metrics", headers={"Host": host}).status_code == status


@pytest.mark.parametrize(
    ("host", "loopback", "allowed", "status"),
    [
        ("192.0.2.7:9747", False, (), 200),
        ("[2001:db8::7]", False, (), 200),
        (socket.gethostname(), False, (), 200),
        ("tracer.example", False, (), 403),
        ("192.0.2.7.tracer.example", False, (), 403),
        ("192.0.2.7", True, (), 403),
        ("Tracer.Example.:443", True, ("tracer.EXAMPLE",), 200),
        ("a.tracer.example", False, ("tracer.example",), 403),
        ("a.b.tracer.example", False, ("*.tracer.example",), 200),
        ("nottracer.example", False, ("*.tracer.example",), 403),
        ("other.example/.tracer.example", False, ("*.tracer.example",), 403),
        ("tracer.example", False, ("*",), 200),
    ],
)
def test_host_names_need_allowing(host, loopback, allowed, status):
    client = shared_client_for(loopback=loopback, allowed_hosts=allowed)
    assert client.get("/healthz", headers={"Host": host}).status_code == status


@pytest.mark.parametrize(
    ("route", "headers", "status"),
    [
        ("/metrics", {"Origin": "http://127.0.0.1"}, 200),
        ("/metrics", {"Origin": "http://127.0.0.1:8888"}, 403),
        ("/metrics", {"Origin": "null"}, 403),
        ("/api/v1/recordings", {"Origin": "https://tracer.example"}, 403),
        ("/api/v1/recordings", {"Sec-Fetch-Site": "same-origin"}, 200),
        ("/api/v1/recordings", {"Sec-Fetch-Site": "same-site"}, 403),
        ("/metrics", {"Sec-Fetch-Site": "none"}, 200),
        ("/metrics", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
        ("/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ("/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, 403),
    ],
)
def test_other_sites_may_only_link_to_the_page(client, route, headers, status):
    assert client.get(route, headers=headers).status_code == status


def test_metrics_can_be_private():
    client = client_for(private_metrics=True)
    assert client.get("/metrics").status_code == 200
    assert client.get("/metrics", headers={"Authorization": ""}).status_code == 401
    assert client.get("/healthz", headers={"Authorization": ""}).status_code == 200


@pytest.mark.parametrize("address", ["0.0.0.0", "[::]", "192.0.2.7"])
def test_other_addresses_need_a_configured_token(address, tmp_path, monkeypatch):
    double = mock.Mock()  # of the socket class, so that nothing is bound
    monkeypatch.setattr(socket, "socket", double)
    with pytest.raises(TracerError, match="needs a configured token"):
        open_listener(f"{address}:0", Access.from_environment({}))
    double.assert_not_called()

    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    for environment in ({"TRACER_TOKEN": "secret"}, {"TRACER_TOKEN_FILE": f"{tmp_path}/token"}):
        access = Access.from_environment(environment)
        assert access.token == "secret" and "secret" not in repr(access)
        assert open_listener(f"{address}:0", access) is double.return_value


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("TRACER_TOKEN", "two\nlines", "header cannot carry"),
        ("TRACER_TOKEN_FILE", "/dev/null", "is empty"),
        ("TRACER_TOKEN_FILE", "/dev/zero", "header cannot carry"),
        ("TRACER_TOKEN_FILE", "/absent", "No such file"),
        ("TRACER_ALLOWED_HOSTS", "a.example, https://b.example", "'https://b.example' is not"),
        ("TRACER_TLS_KEY", "key.pem", "no certificate"),
        ("TRACER_TLS_CERT", "/absent", "No such file"),
        ("TRACER_TLS_CERT", __file__, "not a certificate"),
    ],
)
def test_bad_settings_are_explained_before_listening(name, value, message, monkeypatch):
    monkeypatch.delenv("TRACER_TOKEN", raising=False)
    monkeypatch.setenv(name, value)
    with pytest.raises(TracerError, match=message):
        open_listener("127.0.0.1:0")
