"""`tracer doctor`, and what it and `attach` say on a host that lacks something."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import processes
from tests.support.harness import PROGRAMS, TRACER, changed_code_bytes, children_of
from tests.support.pythons import SYSTEM_PYTHON
from tracer.capture import abi, host
from tracer.model.errors import TracerError

IDLE = "print(flush=True); input()"
NO_SUCH_PID = int(Path("/proc/sys/kernel/pid_max").read_text())
# The interpreter and the checkout may be where only root can read, hence the one capability.
AS_NOBODY = (
    *("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"),
    *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
)
WITHOUT_CAPABILITIES = ("setpriv", "--bounding-set=-sys_admin,-sys_ptrace,-bpf,-perfmon")


def after_mounting(script):
    return ("unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh")


def without_bcc():
    locate = "import importlib.util as u; print(*u.find_spec('bcc').submodule_search_locations)"
    folder = subprocess.check_output([SYSTEM_PYTHON, "-Ic", locate], text=True).strip()
    return after_mounting(f"mount -t tmpfs none {shlex.quote(folder)}")


def without_btf():
    return after_mounting("mount -t tmpfs none /sys/kernel/btf")


def locked_down():
    # This kernel may have no /sys/kernel/security to mount on.
    return after_mounting(
        "mount -t tmpfs none /sys/kernel; mkdir /sys/kernel/security /sys/kernel/btf; "
        'cat "$BTF" > /sys/kernel/btf/vmlinux; '
        "echo 'none integrity [confidentiality]' > /sys/kernel/security/lockdown"
    )


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACER_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def tracer(tmp_path):
    btf = shutil.copyfile("/sys/kernel/btf/vmlinux", tmp_path / "btf")

    def run(*arguments, prefix=()):
        environment = {**os.environ, "BTF": str(btf)}
        result = processes.run([*prefix, *TRACER, *arguments], cwd=tmp_path, env=environment)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return run


@pytest.fixture
def doctor(tracer):
    def run(*arguments, prefix=()):
        result = tracer("doctor", "--json", *arguments, prefix=prefix)
        document = json.loads(result.stdout)
        assert result.returncode == (0 if document["can_trace"] else 1)
        assert document["can_trace"] == (not having(document["checks"], status="failed"))
        return document["checks"]

    return run


@pytest.fixture
def start():
    started = []

    def start(*command):
        process = processes.start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        started.append(process)
        process.stdout.readline()
        return process.pid

    yield start
    for process in started:
        process.kill()
        process.communicate()


def having(checks, **wanted):
    return [check for check in checks if wanted.items() <= check.items()]


def only(checks, **wanted):
    (check,) = having(checks, **wanted)
    return check


def test_a_good_host_has_a_route_and_a_measured_cost(tracer):
    result = tracer("doctor")

    assert result.returncode == 0
    cost = re.search(
        r"ok +capture +through (?:uprobe_multi|tracefs); a hit costs (\S+) µs", result.stdout
    )
    assert float(cost[1]) > 0
    assert result.stdout.endswith("Tracing works.\n")


@pytest.mark.heavy
def test_a_torch_process_is_described_and_left_alone(doctor, start):
    pid = start(sys.executable, PROGRAMS / "torch_job.py")

    checks = doctor("--pid", pid)

    assert only(checks, name="Python", status="ok")["detail"].startswith(sys.version.split()[0])
    details = "\n".join(check["detail"] for check in having(checks, name="library", status="ok"))
    functions = re.search(r"libtorch_cpu\.so: ([\d,]+) functions", details)[1]
    assert int(functions.replace(",", "")) > 2000
    assert not having(checks, name="operators")
    assert changed_code_bytes(pid, "libtorch_cpu") == 0


@pytest.mark.parametrize("python", [sys.executable, SYSTEM_PYTHON], ids=["own", "system"])
def test_markers_are_reported_as_readelf_sees_them(doctor, start, python):
    checks = doctor("--pid", start(python, "-c", IDLE))

    path = only(checks, name="Python")["detail"].partition(", in ")[2]
    notes = subprocess.check_output(["readelf", "--notes", path], text=True)
    detail = only(checks, name="USDT")["detail"]
    assert ("no import spans" in detail) == ("import__find__load__start" not in notes)
    assert ("--python-calls" in detail) == ("function__entry" not in notes)


def test_another_program_in_its_own_pid_namespace(doctor, start):
    (pid,) = children_of(start("unshare", "--pid", "--kill-child", "sh", "-c", "echo; read x"))

    checks = doctor("--pid", pid)

    assert not having(checks, status="failed")
    assert "where it is 1;" in only(checks, name="pid namespace")["detail"]
    assert "No Python" in only(checks, name="Python", status="limited")["detail"]
    assert "--probe" in only(checks, name="operators")["remedy"]


LACKS = {
    "not root": (lambda: AS_NOBODY, "privilege", "needs root", "Run: sudo "),
    "no capabilities": (lambda: WITHOUT_CAPABILITIES, "privilege", "CAP_SYS_ADMIN", "--privileged"),
    "no BTF": (without_btf, "BTF", "type information is missing", "CONFIG_DEBUG_INFO_BTF"),
    "lockdown": (locked_down, "lockdown", "locked down", "lockdown=integrity"),
}


def assert_one_message(result, cause, remedy):
    assert (result.returncode, result.stdout) == (1, "")
    first, second = (line for line in result.stderr.splitlines() if not line.startswith("note: "))
    assert first.startswith("error: ") and cause in first
    assert remedy in second


@pytest.mark.parametrize("lack", LACKS)
def test_attach_gives_one_message_for_what_the_host_lacks(tracer, start, lack, empty_cache):
    prefix, _, cause, remedy = LACKS[lack]
    pid = start(sys.executable, "-c", IDLE)

    result = tracer("attach", "--pid", pid, "--duration=1", "--listen=off", prefix=prefix())

    assert_one_message(result, cause, remedy)


@pytest.mark.parametrize("lack", LACKS)
def test_doctor_fails_one_check_for_what_the_host_lacks(doctor, lack, empty_cache):
    prefix, name, cause, remedy = LACKS[lack]

    checks = doctor(prefix=prefix())

    failed = only(checks, status="failed")
    assert failed["name"] == name and cause in failed["detail"] and remedy in failed["remedy"]
    assert name in only(checks, name="capture", status="unchecked")["detail"]


def test_a_user_namespace_looks_privileged_until_the_kernel_is_asked(doctor, empty_cache):
    prefix = ("unshare", "--user", "--map-root-user")
    if subprocess.run([*prefix, *TRACER, "--version"], capture_output=True).returncode:
        pytest.skip("needs user namespaces, and a checkout that can be read from inside one")

    checks = doctor(prefix=prefix)

    assert "user namespace" in only(checks, name="capture", status="failed")["detail"]


def test_a_wrong_pid(tracer, doctor):
    cause = f"There is no process {NO_SUCH_PID}."

    assert_one_message(tracer("attach", "--pid", NO_SUCH_PID, "--listen=off"), cause, "pgrep")
    assert only(doctor("--pid", NO_SUCH_PID), status="failed")["detail"] == cause


def test_without_root_a_process_of_ones_own_is_still_checked(doctor, start, empty_cache):
    pid = start(*AS_NOBODY, SYSTEM_PYTHON, "-c", IDLE)

    checks = doctor("--pid", pid, prefix=AS_NOBODY)

    assert having(checks, name="Python", status="ok")
    assert [check["name"] for check in having(checks, status="unchecked")] == ["capture", "delays"]


def test_the_shipped_programs_do_without_bcc(doctor, empty_cache):
    checks = doctor(prefix=without_bcc())

    assert "not needed" in only(checks, name="bcc", status="ok")["detail"]
    assert having(checks, name="capture", status="ok")


def test_changed_c_source_needs_bcc(doctor, empty_cache, tmp_path):
    header = abi.SOURCES / "kernel.h"
    (changed := tmp_path / "kernel.h").write_text(header.read_text() + "\n")
    change = after_mounting(shlex.join(["mount", "--bind", str(changed), str(header)]))

    checks = doctor(prefix=(*without_bcc(), *change))

    assert "apt install python3-bpfcc" in only(checks, name="bcc", status="failed")["remedy"]


def test_the_kernel_is_asked_for_features_and_not_for_its_version(doctor, monkeypatch):
    checks = doctor(prefix=("setarch", "--uname-2.6"))
    assert only(checks, name="kernel", status="ok")["detail"].startswith("Linux 2.6.")

    unknown_helper = host._CALL_NEWEST_HELPER.replace(b"\xaf\0", b"\xaf\x7f")
    monkeypatch.setattr(host, "_CALL_NEWEST_HELPER", unknown_helper)
    with pytest.raises(TracerError, match="lacks BPF features"):
        host.check_kernel()


def test_what_only_limits_tracing_does_not_fail(doctor, empty_cache):
    empty_cache.mkdir()
    empty_cache.chmod(0o777)
    libraries = subprocess.check_output(["ldconfig", "-p"], text=True)
    libdw = re.search(r"libdw\.so\.1 .*x86-64.* => (.+)", libraries)[1]

    checks = doctor(prefix=after_mounting(f"mount --bind /dev/null {shlex.quote(libdw)}"))

    assert "TRACER_CACHE_DIR" in only(checks, name="cache", status="limited")["remedy"]
    assert "libdw1" in only(checks, name="libdw", status="limited")["remedy"]
    assert having(checks, name="capture", status="ok")
