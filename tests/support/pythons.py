"""Every supported interpreter, as pytest parameters. One that is missing skips with a reason."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.paths import REPOSITORY

# A "t" marks a free-threaded build.
VERSIONS = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15")
# The tests of one interpreter take about 7 s.
_LESS_OFTEN = {"3.13t": [pytest.mark.exhaustive], "3.15": [pytest.mark.heavy]}
# Static, stripped, and the only one with USDT markers.
SYSTEM_PYTHON = "/usr/bin/python3"

_DESCRIBE = "import sys; print('%s %d.%d%s' % (sys.implementation.name, *sys.version_info[:2], \
sys.abiflags)); print(sys.executable)"


def find_python(version):
    """The real executable of CPython `version`, such as "3.12", or None."""
    for candidate in _candidates(version):
        # A pyenv shim may exist for a version that it cannot run.
        result = subprocess.run([candidate, "-ISc", _DESCRIBE], capture_output=True, text=True)
        lines = result.stdout.splitlines()
        if result.returncode == 0 and lines[0] == f"cpython {version}":
            return lines[1]
    return None


def _candidates(version):
    name = f"python{version}"
    for root in filter(None, [os.environ.get("PYENV_ROOT"), Path.home() / ".pyenv"]):
        yield from sorted(Path(root).glob(f"versions/*/bin/{name}"))
    yield from REPOSITORY.glob(f".pythons/{version}/bin/{name}")
    if on_path := shutil.which(name):
        yield on_path


def _parameter(name, executable, remedy):
    missing = pytest.mark.skip(reason=f"Python ({name}) is not installed: {remedy}")
    marks = _LESS_OFTEN.get(name, []) + ([] if executable else [missing])
    return pytest.param(executable, id=name, marks=marks)


PYTHONS = [
    *(
        _parameter(version, find_python(version), "run scripts/setup-pythons.sh")
        for version in VERSIONS
    ),
    _parameter("system", shutil.which(SYSTEM_PYTHON), "run `apt-get install python3`"),
]
