"""What tracing needs of the host, each with the command that fixes it."""

import logging
import os
import platform
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from tracer import arch
from tracer.capture.loader import btf
from tracer.model.errors import TracerError

_log = logging.getLogger(__name__)

_OLDEST_KERNEL = (5, 15)
_CAPABILITIES = {"SYS_ADMIN": 21, "SYS_PTRACE": 19}
_CONTAINER_FLAGS = "Start the container with --privileged, and with --pid=host to see the host."


def check_privilege() -> None:
    status = Path("/proc/self/status").read_text(errors="replace")
    effective = int(re.findall(r"CapEff:\s*(\w+)", status)[0], 16)
    missing = [f"CAP_{name}" for name, bit in _CAPABILITIES.items() if not effective >> bit & 1]
    if missing and os.geteuid():
        # sudo has a PATH of its own, which lacks a virtual environment.
        is_module = sys.argv[0].endswith("__main__.py")
        program = [sys.executable, "-m", "tracer"] if is_module else [os.path.abspath(sys.argv[0])]
        raise TracerError("Tracing needs root.", f"Run: sudo {shlex.join(program + sys.argv[1:])}")
    if missing:
        raise TracerError(f"This is root without {' and '.join(missing)}.", _CONTAINER_FLAGS)


def check_kernel_version() -> None:
    release = platform.release()
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < _OLDEST_KERNEL:
        raise TracerError(
            f"Linux {release} is too old: tracer needs 5.15 or later.",
            "Upgrade the kernel. On Ubuntu 20.04: sudo apt install linux-generic-hwe-20.04",
        )


def check_lockdown() -> None:
    try:
        mode = Path("/sys/kernel/security/lockdown").read_text()
    except OSError:
        _log.debug("the kernel's lockdown mode cannot be read", exc_info=True)
        return
    if "[confidentiality]" in mode:
        raise TracerError(
            "The kernel is locked down for confidentiality, which forbids BPF probes.",
            "Boot with lockdown=integrity on the kernel's command line.",
        )


def check_btf() -> None:
    if not os.access(btf.VMLINUX, os.R_OK):
        btf.read_btf()


REQUIREMENTS: dict[str, Callable[[], None]] = {
    "processor": arch.require_supported,
    "kernel": check_kernel_version,
    "privilege": check_privilege,
    "lockdown": check_lockdown,
    "BTF": check_btf,
}


def require_ready() -> None:
    """bcc is not among these: it is only looked for when the cache has no programs."""
    for check in REQUIREMENTS.values():
        check()


def require_other_process(*pids: int | None) -> None:
    if os.getpid() in pids:
        raise TracerError("The tracer cannot trace itself.", "Give the pid of another process.")


def explain_refusal(error: OSError) -> TracerError:
    cause = f"The kernel refused to create BPF maps: {error.strerror}."
    if isinstance(error, PermissionError):
        return TracerError(
            f"{cause} A user namespace, a seccomp filter or a security module forbids bpf().",
            _CONTAINER_FLAGS,
        )
    return TracerError(cause, "They take about 80 MB of this cgroup's memory; check its limit.")
