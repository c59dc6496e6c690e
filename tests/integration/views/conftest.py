"""These tests take whole recordings through every command and route, in this process."""

from tests.support.engines import connect_to_shared_engine, shared_engines  # noqa: F401
