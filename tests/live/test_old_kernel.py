"""The core live tests on older kernels. Linux 6.1 has no `uprobe_multi`.

Emulation is some twenty times slower, so all that needs no kernel is done out here: collecting the
tests, and compiling the bytecode, the test library and the BPF programs.
"""

import compileall
import os
import re
import shlex
import sys

import pytest

from tests.support import processes
from tests.support.compiled import demo_library
from tests.support.old_kernel import boot, kernel_types
from tests.support.paths import REPOSITORY
from tracer.capture.loader import btf
from tracer.capture.loader.compiled import compiled_programs
from tracer.capture.loader.compiler import KERNEL_OFFSETS

_TIMEOUT_S = 2400
_PYTEST = [sys.executable, "-m", "pytest", "-p", "pytest_timeout", "-p", "no:cacheprovider"]
_CORE = {p for p in REPOSITORY.glob("tests/live/**/test_*.py") if b"mark.core\n" in p.read_bytes()}
# The boot and the imports take 80 s of CPU time, and each test about 20 s more.
_IN_CI = {p for p in _CORE if p.stem in ("test_calls", "test_hazards", "test_run")}
_REST = _CORE - _IN_CI


def core_tests(files):
    """Of a parametrized test, only the first case."""
    environment = {
        **os.environ,
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [*_PYTEST, "--collect-only", "-q", "-m", "core", *sorted(files)]
    listing = processes.run(command, cwd=REPOSITORY, env=environment)
    assert listing.returncode == 0, listing.stdout
    first_cases = {}
    for test in re.findall(r"^\S+::.+$", listing.stdout, re.MULTILINE):
        first_cases.setdefault(test.partition("[")[0], test)
    return list(first_cases.values())


@pytest.fixture
def cache(series, tmp_path):
    """The tracer's cache, with the guest's offsets, and the programs if they are stale."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACER_CACHE_DIR", str(tmp_path / "cache"))
        patch.setattr(btf, "VMLINUX", kernel_types(series))
        btf.running_kernel_offsets(KERNEL_OFFSETS)
        compiled_programs()
    return tmp_path / "cache"


@pytest.mark.parametrize(
    ("series", "backend", "files"),
    [
        pytest.param("6.1", "tracefs", _IN_CI, marks=pytest.mark.heavy, id="6.1-first"),
        pytest.param("6.1", "tracefs", _REST, marks=pytest.mark.exhaustive, id="6.1-rest"),
        pytest.param("6.12", "uprobe_multi", _CORE, marks=pytest.mark.exhaustive, id="6.12"),
    ],
)
@pytest.mark.timeout(_TIMEOUT_S + 300)
def test_core_tests_pass(series, backend, files, tmp_path, cache):
    demo_library()
    for folder in ("tracer", "tracer/api", "tracer/probes", "tests/programs"):
        compileall.compile_dir(REPOSITORY / folder, quiet=2)
    log = tmp_path / "console.log"
    options = "-v --color=no --timeout=900 --durations=0 --durations-min=1"
    script = f"""
        export TRACER_TEST_EMULATED=1 TRACER_TEST_SLOWNESS=10 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
        cp -a {shlex.quote(str(cache))} /var/cache/tracer
        {shlex.quote(sys.executable)} -m tracer doctor | cat  # no colours
        {shlex.join(_PYTEST)} {options} {shlex.join(core_tests(files))}
    """

    status = boot(series, script, log, _TIMEOUT_S)

    console = log.read_text(errors="replace")
    print(console)
    assert status == 0
    assert re.search(rf"ok +kernel +Linux {series}\.", console)
    assert re.search(rf"ok +capture +through {backend};", console)
    assert re.search(r"\b\d+ passed\b", console)
