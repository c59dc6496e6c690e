"""Recordings behind the HTTP interface."""

from fastapi.testclient import TestClient

from tracer.api.app import Service, create_app
from tracer.api.server.access import Access


def client_for(*paths, loopback=True, **access):
    app = create_app(Service.of(list(paths)), Access("secret", **access), loopback)
    return TestClient(app, "http://127.0.0.1", headers={"Authorization": "Bearer secret"})
