"""The core live tests on a kernel without `uprobe_multi`, and with an older verifier."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.support.old_kernel import REPOSITORY, boot

_TIMEOUT_S = 2400
# Under emulation, compiling and loading together can outlast the patience of `tracer doctor`.
_COMPILE = "from tracer.capture.compiler import compiled_programs; compiled_programs()"


def core_tests():
    """Listed out here, because collecting takes minutes under emulation. For the same reason,
    only the first case of a parametrized test is run."""
    listing = subprocess.check_output(
        [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", "core", "tests/live"],
        cwd=REPOSITORY,
        text=True,
    )
    first_cases = {}
    for test in re.findall(r"^\S+::.+$", listing, re.MULTILINE):
        first_cases.setdefault(test.partition("[")[0], test)
    assert first_cases, listing
    return list(first_cases.values())


@pytest.mark.heavy
@pytest.mark.timeout(_TIMEOUT_S + 300)
def test_core_tests_pass_on_linux_6_1_through_tracefs(tmp_path):
    python = shlex.quote(sys.executable)
    log = tmp_path / "console.log"
    options = "-v --color=no --timeout=900 -p pytest_timeout -p no:cacheprovider"
    script = f"""
        export TRACER_TEST_SLOWNESS=10 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
        {python} -c {shlex.quote(_COMPILE)}
        {python} -m tracer doctor | cat  # no colours
        {python} -m pytest {options} {shlex.join(core_tests())}
    """

    status = boot(script, log, _TIMEOUT_S)

    console = log.read_text(errors="replace")
    print(console)
    assert status == 0
    assert re.search(r"ok +kernel +Linux 6\.1\.", console)
    assert re.search(r"ok +capture +through tracefs;", console)
    assert re.search(r"\b\d+ passed\b", console)
