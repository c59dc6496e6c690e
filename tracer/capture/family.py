"""The kernel's list of our processes, as the tracer and the supervisor both use it."""

import logging
import os
import signal

from tracer.capture.maps import Maps
from tracer.model.log import ignoring

_log = logging.getLogger(__name__)


def release(maps: Maps, kernel_pid: int) -> None:
    """Let a process go on that stopped at exec or to have a library probed."""
    member = maps.family.get(kernel_pid)
    if member is None or not member.held:
        return
    member.held = 0
    # A member is removed when it exits, so finding it again shows that the pidfd is the right one.
    with ignoring(_log, ProcessLookupError, FileNotFoundError):
        pidfd = os.pidfd_open(member.pid)
        try:
            maps.family.put(kernel_pid, member, existing=True)
            signal.pidfd_send_signal(pidfd, signal.SIGCONT)
        finally:
            os.close(pidfd)


def disown(maps: Maps, kernel_pid: int, slot: int) -> None:
    """Forget a process that lives on, unless it has moved to another slot since."""
    member = maps.family.get(kernel_pid)
    if member is not None and member.slot == slot:
        maps.family.delete(kernel_pid)


def release_all(maps: Maps) -> None:
    for kernel_pid, _ in maps.family.items():
        release(maps, kernel_pid)
