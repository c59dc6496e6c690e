"""Fixtures that share DuckDB engines among tests. Import both into a conftest.py."""

from unittest import mock

import duckdb
import pytest


@pytest.fixture(scope="session")
def connect_to_shared_engine(tmp_path_factory):
    connect, engines = duckdb.connect, {}
    spill = str(tmp_path_factory.mktemp("duckdb"))

    def cursor(*arguments, config=None, **options):
        if arguments or options or not config:
            return connect(*arguments, config=config or {}, **options)
        # On recordings this small, further threads only spend time waking each other.
        config = config | {"threads": 1, "temp_directory": config["temp_directory"] and spill}
        key = frozenset(config.items())
        if key not in engines:
            engines[key] = connect(config=config)
        return engines[key].cursor()

    yield cursor
    for engine in engines.values():
        engine.close()


@pytest.fixture(scope="module", autouse=True)
def shared_engines(connect_to_shared_engine):
    """Starting an engine takes longer than most queries here, so each `Database` gets a cursor.

    Tests cannot see each other's data, since a reader's tables belong to its own cursor.
    """
    with mock.patch.object(duckdb, "connect", connect_to_shared_engine):
        yield
