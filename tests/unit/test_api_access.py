import pytest

from tests.recordings import hostile
from tests.served import client_for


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


def test_any_host_will_do_elsewhere(tmp_path):
    client = client_for(hostile(tmp_path), loopback=False)
    assert client.get("/healthz", headers={"Host": "tracer.example"}).status_code == 200
