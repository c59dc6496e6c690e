"""The kernel's list of our processes, as the tracer and the supervisor both use it."""

import contextlib
import os
import signal

from tracer.capture.abi import struct
from tracer.capture.maps import Maps
from tracer.linux import syscalls


def release(maps: Maps, kernel_pid: int) -> None:
    """Let a process go on that stopped at exec or to have a library probed."""
    member = syscalls.lookup(maps.fd("family"), kernel_pid, struct.member)
    if member is None or not member.held:
        return
    member.held = 0
    # A member is removed when it exits, so finding it again shows that the pidfd is the right one.
    with contextlib.suppress(ProcessLookupError, FileNotFoundError):
        pidfd = os.pidfd_open(member.pid)
        try:
            syscalls.update(maps.fd("family"), kernel_pid, member, existing=True)
            signal.pidfd_send_signal(pidfd, signal.SIGCONT)
        finally:
            os.close(pidfd)


def disown(maps: Maps, kernel_pid: int, slot: int) -> None:
    """Forget a process that lives on, unless it has moved to another slot since."""
    member = syscalls.lookup(maps.fd("family"), kernel_pid, struct.member)
    if member is not None and member.slot == slot:
        syscalls.delete(maps.fd("family"), kernel_pid)


def release_all(maps: Maps) -> None:
    for kernel_pid, _ in syscalls.items(maps.fd("family"), struct.member):
        release(maps, kernel_pid)
