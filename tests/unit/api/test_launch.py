"""The address that the server listens on."""

import pytest

from tracer.api.server import launch
from tracer.api.server.launch import open_listener, parse_listen
from tracer.model.errors import TracerError


def test_well_formed_addresses():
    assert parse_listen("localhost:80") == ("localhost", 80)
    assert parse_listen("[::1]:0") == ("::1", 0)


@pytest.mark.parametrize("text", ["", "localhost", "a:", "a:b", "a:65536", "a:-1", "::1:80"])
def test_malformed_addresses(text):
    with pytest.raises(ValueError, match="HOST:PORT"):
        parse_listen(text)


def test_only_the_default_port_gives_way(monkeypatch):
    with open_listener("127.0.0.1:0") as taken:
        host, port = taken.getsockname()
        monkeypatch.setattr(launch, "DEFAULT_ADDRESS", (host, port))
        with open_listener(None) as other:
            assert other.getsockname()[1] != port
        with pytest.raises(TracerError, match="already in use"):
            open_listener(f"{host}:{port}")
