"""What tracing needs of the host, each with the command that fixes it."""

import errno
import logging
import os
import platform
import re
import shlex
import site
import struct
import sys
from collections.abc import Callable
from pathlib import Path

from tracer import arch
from tracer.capture.loader import btf
from tracer.linux import syscalls
from tracer.model.errors import TracerError

_log = logging.getLogger(__name__)

# A program that calls bpf_get_current_task_btf and bpf_task_pt_regs, and returns 0.
_CALL_NEWEST_HELPER = b"".join(
    struct.pack("BBhi", code, registers, 0, number)
    for code, registers, number in (
        *((0x85, 0, 158), (0xBF, 0x01, 0), (0x85, 0, 175)),
        *((0xB7, 0, 0), (0x95, 0, 0)),
    )
)
_CAPABILITIES = {"SYS_ADMIN": 21, "SYS_PTRACE": 19}
_CONTAINER_FLAGS = "Start the container with --privileged, and with --pid=host to see the host."


def check_privilege() -> None:
    status = Path("/proc/self/status").read_text(errors="replace")
    effective = int(re.findall(r"CapEff:\s*(\w+)", status)[0], 16)
    missing = [f"CAP_{name}" for name, bit in _CAPABILITIES.items() if not effective >> bit & 1]
    if missing and os.geteuid():
        raise TracerError("Tracing needs root.", f"Run: sudo {shlex.join(_command_for_root())}")
    if missing:
        raise TracerError(f"This is root without {' and '.join(missing)}.", _CONTAINER_FLAGS)


def _command_for_root() -> list[str]:
    """Our command line. Root has another PATH, and does not see what `pip install --user` put."""
    is_module = sys.argv[0].endswith("__main__.py")
    program = [sys.executable, "-m", "tracer"] if is_module else [os.path.abspath(sys.argv[0])]
    settings = [f"PYTHONPATH={path}"] if (path := os.environ.get("PYTHONPATH")) else []
    if site.getusersitepackages() in sys.path:
        settings.append(f"PYTHONUSERBASE={site.getuserbase()}")
    return [*(["env", *settings] if settings else []), *program, *sys.argv[1:]]


def check_kernel() -> None:
    """Asks the kernel, since distributions add BPF's features to old version numbers."""
    try:
        os.close(syscalls.load_program("features", syscalls.UPROBE_PROGRAM, _CALL_NEWEST_HELPER))
    except PermissionError:  # other checks name the cause
        _log.debug("the kernel's features cannot be tried", exc_info=True)
    except OSError as error:
        if error.errno == errno.ENOSYS:
            raise TracerError(
                "This kernel has no BPF.",
                "A sandbox such as gVisor offers none. Run the job on a real Linux kernel.",
            ) from None
        raise TracerError(
            f"Linux {platform.release()} lacks BPF features that tracer needs: {error.strerror}",
            "They came with Linux 5.15, and need CONFIG_BPF_EVENTS=y. "
            "On Ubuntu 20.04: sudo apt install linux-generic-hwe-20.04",
        ) from None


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
    "kernel": check_kernel,
    "privilege": check_privilege,
    "lockdown": check_lockdown,
    "BTF": check_btf,
}


def require_ready() -> None:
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
