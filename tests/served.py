"""Recordings behind the HTTP interface."""

from fastapi.testclient import TestClient

from tracer.api.app import create_app


def client_for(*paths, loopback=True):
    app = create_app(list(paths), "secret", loopback)
    return TestClient(app, "http://127.0.0.1", headers={"Authorization": "Bearer secret"})
