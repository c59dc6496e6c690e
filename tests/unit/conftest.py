"""Keeps the unit tests quick: they start no process, and they share DuckDB engines."""

import contextlib
import gc
import sys

import duckdb
import pytest

_STARTS_A_PROCESS = {
    "os.exec",
    "os.fork",
    "os.forkpty",
    "os.posix_spawn",
    "os.system",
    "subprocess.Popen",
}
# An audit hook cannot be removed, and other suites may run later in this process.
_is_in_unit_test = False


def _refuse_processes(event, arguments):
    if _is_in_unit_test and event in _STARTS_A_PROCESS:
        pytest.fail(
            f"{event}{arguments[:2]}: a test that starts a process goes in tests/integration"
        )


sys.addaudithook(_refuse_processes)


@contextlib.contextmanager
def _in_unit_test():
    global _is_in_unit_test
    _is_in_unit_test = True
    try:
        yield
    finally:
        _is_in_unit_test = False


# pytest calls these only for tests below this folder. Set-up includes fixtures of every scope.
@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with _in_unit_test():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with _in_unit_test():
        return (yield)


@pytest.fixture(scope="session")
def _connect_to_shared_engine(tmp_path_factory):
    connect, engines = duckdb.connect, {}
    spill = str(tmp_path_factory.mktemp("duckdb"))

    def connect_to_shared_engine(*arguments, config=None, **options):
        if arguments or options or not config:
            return connect(*arguments, config=config or {}, **options)
        # On recordings this small, further threads only spend time waking each other.
        config = config | {"threads": 1, "temp_directory": config["temp_directory"] and spill}
        key = frozenset(config.items())
        if key not in engines:
            engines[key] = connect(config=config)
        return engines[key].cursor()

    gc.freeze()  # or every full collection walks all that has been imported
    yield connect_to_shared_engine
    for engine in engines.values():
        engine.close()


@pytest.fixture(autouse=True)
def _shared_engines(_connect_to_shared_engine, monkeypatch):
    """Starting an engine takes longer than most queries here, so each `Database` gets a cursor.

    Tests cannot see each other's data, since a reader's tables belong to its own cursor.
    """
    monkeypatch.setattr(duckdb, "connect", _connect_to_shared_engine)
