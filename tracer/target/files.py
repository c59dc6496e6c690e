"""Reads files as a process sees them, with no more rights than it has.

The target chooses the paths, so root must not open them on its behalf.
"""

import logging
import os
import queue
import stat
import threading
import weakref
from concurrent import futures
from concurrent.futures import Future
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


_Request = tuple[Future[File | None], int, bytes, int]


class _Reader:
    """A thread that reads files with some rights, and ends when this object is dropped.

    Rights belong to a thread and end with it. It also takes the hang of a dead NFS server.
    """

    def __init__(self, rights: _Rights) -> None:
        self.rights = rights
        self._requests: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        arguments = (rights, self._requests)
        threading.Thread(target=_serve, args=arguments, name="read-source", daemon=True).start()
        weakref.finalize(self, self._requests.put, None)

    def read(self, root: int, path: bytes, limit: int) -> Future[File | None]:
        """It takes over `root`."""
        answer: Future[File | None] = Future()
        self._requests.put((answer, root, path, limit))
        return answer


def _serve(rights: _Rights, requests: queue.SimpleQueue[_Request | None]) -> None:
    has_rights = False
    with ignoring(_log, OSError):
        _assume(rights)
        has_rights = True
    for answer, root, path, limit in iter(requests.get, None):
        file = None
        with ignoring(_log, OSError):
            file = _read_regular_file(root, path, limit) if has_rights else None
        os.close(root)
        answer.set_result(file)
        del answer, file  # or the content would be kept until the next request


class FileView:
    """Keeps the process's root, working directory and rights, so it outlives the process."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._root = self._mounts = -1
        self._rights: _Rights | None = None
        self._directory = b"/"
        self._reader: _Reader | None = None
        self._stuck: Future[File | None] | None = None  # a read that timed out
        self._follow_process()

    def close(self) -> None:
        self._rights = self._reader = None
        self._hold(-1, -1)

    def absolute(self, path: bytes) -> bytes:
        if path.startswith(b"/"):
            return path
        self._follow_directory()
        parts = [part for part in path.split(b"/") if part not in (b"", b".")]
        return os.path.join(self._directory, *parts)

    def read(self, path: bytes, limit: int) -> File | None:
        """None unless it is a regular file of at most `limit` bytes that the process may read."""
        if self._rights is None or b"\0" in path or (self._stuck and not self._stuck.done()):
            return None
        self._follow_process()
        if self._reader is None or self._reader.rights != self._rights:
            self._reader = _Reader(self._rights)
        self._stuck = self._reader.read(os.dup(self._root), self.absolute(path), limit)
        with ignoring(_log, futures.TimeoutError):  # not the built-in one before Python 3.11
            file, self._stuck = self._stuck.result(_TIMEOUT_S), None
            return file
        return None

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
