"""Keeps the unit tests quick: they start no process, and share DuckDB engines."""

import contextlib
import sys

import pytest

from tests.support.engines import connect_to_shared_engine, shared_engines  # noqa: F401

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
