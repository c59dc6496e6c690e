"""Whether a user could ptrace a process. Where that cannot be told from outside, the answer is no.

This follows the kernel's `__ptrace_may_access`, `cap_ptrace_access_check` and Yama.
"""

import errno
import fcntl
import logging
import os
import socket
import struct
from dataclasses import dataclass
from pathlib import Path

from tracer.api.routes.targets_model import Declined
from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.target.process import Process

_log = logging.getLogger(__name__)

_CAP_SYS_PTRACE = 1 << 19
_NS_GET_PARENT, _NS_GET_OWNER_UID = 0xB702, 0xB704
_SO_PEERPIDFD = 77
_YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
_UNCONFINED = (b"unconfined", b"unconfined_u:unconfined_r:unconfined_t:")


@dataclass(frozen=True)
class Credentials:
    """Of one process at one moment, in the daemon's terms."""

    uids: tuple[int, ...]  # real, effective, saved, and for files
    gids: tuple[int, ...]
    permitted: int  # capabilities
    effective: int
    owner: tuple[int, int]  # of its entries in /proc: root, unless it is dumpable
    user_namespaces: tuple[tuple[int, int], ...]  # inode and owner, from its own outwards
    pid_namespaces: tuple[int, ...]
    label: bytes  # of a security module

    @property
    def is_dumpable(self) -> bool:
        return self.owner == (self.uids[1], self.gids[1])


def owner_of(process: Process) -> tuple[int, int] | None:
    try:
        fd = Process.open_entry(process, "status", os.O_PATH)  # a subclass may be asking us
    except OSError:
        return None
    status = os.fstat(fd)
    os.close(fd)
    return status.st_uid, status.st_gid


def credentials_of(process: Process) -> Credentials | None:
    """None if it is exiting."""
    owner = owner_of(process)
    try:
        user_namespaces = _namespaces(process, "user")
        pid_namespaces = tuple(inode for inode, _ in _namespaces(process, "pid"))
    except OSError:
        _log.debug("the namespaces of %d cannot be read", process.pid, exc_info=True)
        return None
    label, status = process.read_entry("attr/current", 4096).strip(b"\0\n"), process.status()
    if (later := owner_of(process)) is None or "VmSize" not in process.status():
        return None
    if later != owner:
        return credentials_of(process)
    return Credentials(
        tuple(map(int, status["Uid"])),
        tuple(map(int, status["Gid"])),
        int(status["CapPrm"][0], 16),
        int(status["CapEff"][0], 16),
        later,
        user_namespaces,
        pid_namespaces,
        label,
    )


def _namespaces(process: Process, kind: str) -> tuple[tuple[int, int], ...]:
    found, fd = [], process.open_entry(f"ns/{kind}")
    while True:
        try:
            owner = fcntl.ioctl(fd, _NS_GET_OWNER_UID, bytes(4)) if kind == "user" else b""
            found.append((os.fstat(fd).st_ino, int.from_bytes(owner, "little")))
            parent = fcntl.ioctl(fd, _NS_GET_PARENT)
        except PermissionError:  # it is ours, or outside ours
            return tuple(found)
        finally:
            os.close(fd)
        fd = parent


def yama_scope() -> int:
    try:
        return int(_YAMA.read_text())
    except FileNotFoundError:
        return 0


@dataclass(frozen=True)
class Peer:
    """Whoever is at the other end of a connection."""

    pid: int
    credentials: Credentials

    @property
    def uid(self) -> int:
        return self.credentials.uids[0]

    @property
    def shares_our_pids(self) -> bool:
        return self.credentials.pid_namespaces[0] == os.stat("/proc/self/ns/pid").st_ino

    @property
    def is_admin(self) -> bool:
        """Root, and not merely that of a container."""
        own = self.credentials
        is_beside_us = own.user_namespaces[0][0] == os.stat("/proc/self/ns/user").st_ino
        is_root = self.uid == 0 and bool(own.effective & _CAP_SYS_PTRACE)
        return is_root and is_beside_us and self.shares_our_pids

    @property
    def identity(self) -> str:
        """What owns a target. Two containers may well run as the same uid."""
        own = self.credentials
        namespaces = f"{own.user_namespaces[0][0]}:{own.pid_namespaces[0]}"
        return f"{self.uid}:{own.gids[0]}:{namespaces}:{own.label.hex()}"

    def obstacle(self, target: Credentials, yama: int, is_descendant: bool) -> str | None:
        """Why this peer could not ptrace such a process."""
        own = self.credentials
        if self.is_admin:
            return None
        if own.pid_namespaces[0] not in target.pid_namespaces:
            return "it is outside your pid namespace"
        if own.label not in (b"", target.label) and not own.label.startswith(_UNCONFINED):
            return "a security module confines you, and gives it another label"
        is_capable = self._is_capable_over(target)
        if not is_capable:
            if {*target.uids[:3]} != {self.uid} or {*target.gids[:3]} != {own.gids[0]}:
                return "it runs as another user or group"
            if target.user_namespaces[0] != own.user_namespaces[0]:
                return "it is in another user namespace"
            if target.permitted & ~own.permitted:
                return "it has capabilities that you lack"
        if target.owner[0] == 0 or not target.is_dumpable:  # with root, the two look alike
            return "it is root's, or not dumpable, as after a setuid program"
        if yama >= 3 or (not is_capable and (yama == 2 or (yama == 1 and not is_descendant))):
            return (
                f"kernel.yama.ptrace_scope is {yama}; "
                "`yama = false` in the daemon's config sets that aside"
            )
        return None

    def _is_capable_over(self, target: Credentials) -> bool:
        """Whoever makes a user namespace has every capability inside it."""
        inner_owner = None
        for inode, owner in target.user_namespaces:
            if inode == self.credentials.user_namespaces[0][0]:
                return inner_owner == self.uid or bool(self.credentials.effective & _CAP_SYS_PTRACE)
            inner_owner = owner
        return False


def peer_ids(connection: socket.socket) -> tuple[int, int, int]:
    """Pid, user and group, as the kernel noted them at `connect`."""
    return struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))


def peer_of(connection: socket.socket) -> Peer:
    pid, uid, gid = peer_ids(connection)
    found = None
    with ignoring(_log, TracerError), Process(pid) as process:
        found = credentials_of(process)
    # It may have connected and then run a setuid program, or exited and left its pid to another.
    if (
        found is None
        or ({*found.uids}, {*found.gids}) != ({uid}, {gid})
        or (found.permitted and not found.is_dumpable)
        or not _is_still_there(connection, pid)
    ):
        raise Declined(
            "denied",
            "The daemon cannot tell who you are.",
            "Connect from a process that it can see, and that is neither setuid nor setgid.",
        )
    return Peer(pid, found)


def _is_still_there(connection: socket.socket, pid: int) -> bool:
    try:
        pidfd = connection.getsockopt(socket.SOL_SOCKET, _SO_PEERPIDFD)
    except OSError as error:
        return error.errno == errno.ENOPROTOOPT  # before Linux 6.5 there is no telling
    try:
        return pid_of(pidfd) == pid
    finally:
        os.close(pidfd)


def pid_of(pidfd: int) -> int | None:
    """None if it is no pidfd, or its process is gone or out of our sight."""
    if os.readlink(f"/proc/self/fd/{pidfd}") != "anon_inode:[pidfd]":
        return None
    lines = Path(f"/proc/self/fdinfo/{pidfd}").read_text().splitlines()
    pid = next((int(line.split()[1]) for line in lines if line.startswith("Pid:")), 0)
    return pid if pid > 0 else None
