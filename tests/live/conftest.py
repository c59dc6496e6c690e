import itertools
import sys

import pytest

from tests.support.compiled import demo_library
from tests.support.engines import connect_to_shared_engine, shared_engines  # noqa: F401
from tests.support.harness import DEMO_PROBE, PROGRAMS, Target, Tracer


@pytest.fixture(scope="session")
def libdemo():
    return demo_library()


@pytest.fixture
def start_target(request):
    def start(*command, **options):
        target = Target(command, **options)
        request.addfinalizer(target.close)
        return target

    return start


@pytest.fixture
def start_job(start_target, libdemo):
    return lambda python=sys.executable: start_target(python, PROGRAMS / "native_job.py", libdemo)


@pytest.fixture
def job(start_job):
    return start_job()


@pytest.fixture
def start_tracer(request, tmp_path):
    numbers = itertools.count()

    def start(*arguments, path=None, **options):
        tracer = Tracer(path or tmp_path / f"recording{next(numbers)}", *arguments, **options)
        request.addfinalizer(tracer.close)
        return tracer

    return start


@pytest.fixture
def attach(start_tracer):
    """Returns once the probes are live. Unless told otherwise, every call of libdemo is traced."""

    def attach(target, *arguments, probe=DEMO_PROBE, **options):
        pid = target if isinstance(target, int) else target.pid
        tracer = start_tracer("attach", "--pid", pid, "--budget=off", *probe, *arguments, **options)
        tracer.announcement = tracer.wait_for_line("tracing ")
        return tracer

    return attach
