import functools
import gc
import os
import re
import signal
import sys
from unittest import mock

import pytest
from hypothesis import settings

from tests.support import processes
from tests.support.paths import REPOSITORY

_LONGEST_FILES = {
    *("test_cuda_torch.py", "test_daemon_http.py", "test_fuzzed.py", "test_hazards.py"),
    *(
        "test_mindspore.py",
        "test_oneflow.py",
        "test_prometheus.py",
        "test_ranks.py",
    ),
}

# Importing readline exports a width, to which the commands under test would cut their lines.
os.environ.pop("COLUMNS", None)
os.unsetenv("COLUMNS")

# Pools of threads that spin would take the cores from the other tests.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

# A signal that is ignored, as under nohup, would stay so in the commands that tests send it to.
for number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

# By default a third of a worker's time in Python goes to collecting what is no garbage.
gc.set_threshold(50_000, 10, 20)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _forking():
    with processes.forking():
        yield


@pytest.fixture(scope="session", autouse=True)
def _shared_response_models():
    """Most of the time to make an app goes to its response models, which are the same in all."""
    if routing := sys.modules.get("fastapi.routing"):  # else no test that was collected makes one
        cached = functools.cache(routing.create_model_field)
        with mock.patch.object(routing, "create_model_field", cached):
            yield
    else:
        yield


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all that has been imported


def _turn(item):
    """Workers take whole files in this order. With the short ones last, they end together."""
    layer = item.path.relative_to(REPOSITORY / "tests").parts[0]
    if _is_of_page(item.nodeid):
        return False, False, False
    return item.path.name not in _LONGEST_FILES, layer != "live", layer != "integration"


def _is_of_page(nodeid):
    return re.match(r"tests/(integration/api|live)/test_page(?!_sources)", nodeid) is not None


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """As `--dist loadfile`, but one worker takes all tests of the page, and so one browser."""
    from xdist.scheduler import LoadFileScheduling

    class Scheduling(LoadFileScheduling):
        def _split_scope(self, nodeid):
            return "page" if _is_of_page(nodeid) else super()._split_scope(nodeid)

    return Scheduling(config, log) if config.getvalue("dist") == "loadfile" else None


def pytest_collection_modifyitems(items):
    items.sort(key=_turn)
    items.sort(key=lambda item: item.path.name != "test_old_kernel.py")
    for item in items:
        if item.path.is_relative_to(REPOSITORY / "tests/live"):
            item.add_marker(pytest.mark.privileged)


def pytest_runtest_setup(item):
    if item.get_closest_marker("privileged") and os.geteuid() != 0:
        pytest.skip("needs root: run `make test`")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With TRACER_NO_SKIPS set, as in CI, a test that cannot run is a failure.

    The traces of real GPUs are not ours to ship, so their tests alone may skip.
    """
    report = yield
    may_skip = item.get_closest_marker("real_traces")
    if report.skipped and os.environ.get("TRACER_NO_SKIPS") and not may_skip:
        report.outcome = "failed"
        report.longrepr = f"skipped although TRACER_NO_SKIPS is set: {report.longrepr}"
    return report
