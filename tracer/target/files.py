"""Reads files as a process sees them, with no more rights than it has.

The target chooses the paths, so root must not open them on its behalf.
"""

import logging
import os
import stat
import threading
from dataclasses import dataclass

from tracer.linux import capabilities
from tracer.linux.files import file_system_type, open_path_in
from tracer.model.log import ignoring
from tracer.target.process import Process

_TIMEOUT_S = 1.0

# proc, sysfs, debugfs, tracefs, securityfs, cgroup, cgroup2, bpf, configfs
_KERNEL_FILE_SYSTEMS = {
    *(0x9FA0, 0x62656572, 0x64626720, 0x74726163, 0x73636673),
    *(0x27E0EB, 0x63677270, 0xCAFE4A11, 0x62656570),
}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class File:
    """A file's content, and when it last changed."""

    content: bytes
    changed_ns: int  # when it was last written, or moved into place


@dataclass(frozen=True)
class _Rights:
    user: int
    group: int
    groups: tuple[int, ...]
    capabilities: int


class FileView:
    """Keeps the process's root, working directory and rights, so it outlives the process."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._root = self._mounts = -1
        self._rights: _Rights | None = None
        self._directory = b"/"
        self._stuck: threading.Thread | None = None
        self._follow_process()

    def close(self) -> None:
        self._rights = None
        self._hold(-1, -1)

    def absolute(self, path: bytes) -> bytes:
        if path.startswith(b"/"):
            return path
        self._follow_directory()
        parts = [part for part in path.split(b"/") if part not in (b"", b".")]
        return os.path.join(self._directory, *parts)

    def read(self, path: bytes, limit: int) -> File | None:
        """None unless it is a regular file of at most `limit` bytes that the process may read."""
        if self._rights is None or b"\0" in path or (self._stuck and self._stuck.is_alive()):
            return None
        self._follow_process()
        path, rights, root = self.absolute(path), self._rights, os.dup(self._root)
        result: list[File | None] = []

        def read_as_target() -> None:
            with ignoring(_log, OSError):
                _assume(rights)
                result.append(_read_regular_file(root, path, limit))
            os.close(root)

        # Rights belong to a thread and end with it. It also takes the hang of a dead NFS server.
        thread = threading.Thread(target=read_as_target, name="read-source", daemon=True)
        thread.start()
        thread.join(_TIMEOUT_S)
        self._stuck = thread if thread.is_alive() else None
        return result[0] if result else None

    def _follow_process(self) -> None:
        """A launcher may change its root or user after we first looked."""
        status = self._process.status()
        self._follow_directory()
        held: list[int] = []
        try:
            held.append(self._process.open_entry("root", os.O_PATH))
            # Without this a container's volumes are unmounted when its last process exits.
            held.append(self._process.open_entry("ns/mnt"))
            # Capabilities in another user namespace are worth nothing in ours.
            is_ours = self._process.read_link("ns/user") == os.readlink(b"/proc/self/ns/user")
            self._rights = _Rights(
                int(status["Uid"][3]),
                int(status["Gid"][3]),
                tuple(map(int, status["Groups"])),
                int(status["CapEff"][0], 16) if is_ours else 0,
            )
        except (OSError, KeyError):
            _log.debug("cannot take on a process's view of files", exc_info=True)
            for descriptor in held:
                os.close(descriptor)
        else:
            self._hold(*held)

    def _follow_directory(self) -> None:
        directory, root = self._process.read_link("cwd"), self._process.read_link("root")
        if directory and root:
            inside = (directory + b"/").removeprefix(root.rstrip(b"/") + b"/")
            self._directory = b"/" + inside.strip(b"/")

    def _hold(self, root: int, mounts: int) -> None:
        for descriptor in (self._root, self._mounts):
            if descriptor >= 0:
                os.close(descriptor)
        self._root, self._mounts = root, mounts


def _assume(rights: _Rights) -> None:
    capabilities.open_files_as(rights.user, rights.group, rights.groups)
    capabilities.limit_effective_capabilities(rights.capabilities)


def _read_regular_file(root: int, path: bytes, limit: int) -> File | None:
    # O_PATH, because merely opening a FIFO or a device can block or have effects.
    handle = open_path_in(root, path)
    try:
        status = os.fstat(handle)
        if (
            not stat.S_ISREG(status.st_mode)
            or status.st_size > limit
            or file_system_type(handle) in _KERNEL_FILE_SYSTEMS
        ):
            return None
        with open(os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            content = file.read(status.st_size) or b""
        status = os.fstat(handle)
        return File(content, max(status.st_mtime_ns, status.st_ctime_ns))
    finally:
        os.close(handle)
