"""Attach many uprobes at once, to one process.

Classic perf-event uprobes take 100 ms each to close. Linux 6.6 has `uprobe_multi` links instead;
before that, one tracefs event can hold many sites. Either way the breakpoints go when the last
descriptor closes, so they cannot outlive the process that attached them.
"""

import contextlib
import errno
import fcntl
import itertools
import os
import re
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from tracer.capture.loader.programs import Programs
from tracer.linux import mounts, perf, syscalls
from tracer.model.errors import TracerError

TRACEFS = Path("/sys/kernel/tracing")


class ProbeSite(NamedTuple):
    """File offsets of an instruction and of its USDT semaphore (0 if none)."""

    offset: int
    semaphore: int = 0


class Link(Protocol):
    def close(self) -> None: ...


class AttachBackend(Protocol):
    name: str

    def load(self, program: str) -> int: ...

    def attach(
        self, program: int, fd: int, sites: Sequence[ProbeSite], cookie: int, pid: int
    ) -> Link:
        """The sites go live in the order given."""


class Descriptors:
    def __init__(self, *fds: int) -> None:
        self._fds = fds

    def close(self) -> None:
        for fd in self._fds:
            os.close(fd)


def close_all(links: Iterable[Link]) -> int:
    """Close side by side, since each mostly waits for the kernel. Returns the CPU time taken."""
    taken_ns: list[int] = []

    def close(link: Link) -> None:
        link.close()
        taken_ns.append(time.thread_time_ns())

    threads = [threading.Thread(target=close, args=(link,)) for link in links]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return sum(taken_ns)


class MultiLinkBackend:
    name = "uprobe_multi"

    def __init__(self, programs: Programs) -> None:
        self._programs = programs

    def load(self, program: str) -> int:
        return self._programs.load(program, syscalls.UPROBE_PROGRAM, syscalls.ATTACH_UPROBE_MULTI)

    def attach(
        self, program: int, fd: int, sites: Sequence[ProbeSite], cookie: int, pid: int
    ) -> Link:
        offsets, semaphores = zip(*sites, strict=True)
        path = f"/proc/self/fd/{fd}"
        return Descriptors(syscalls.link_uprobes(program, path, offsets, semaphores, cookie, pid))

    def works(self) -> bool:
        """Early versions filter by thread, not process. The fix also made a negative pid invalid,
        which shows before the path is looked at; `/` is no file, so nothing is ever attached."""
        program = self.load("on_nothing")
        try:
            return [self._error(program, pid) for pid in (os.getpid(), -1)] == [
                errno.EBADF,
                errno.EINVAL,
            ]
        finally:
            os.close(program)

    @staticmethod
    def _error(program: int, pid: int) -> int | None:
        try:
            os.close(syscalls.link_uprobes(program, "/", [0], [0], 0, pid))
        except OSError as error:
            return error.errno
        return None


class _TracefsLink(Descriptors):
    def __init__(self, event: str, *fds: int) -> None:
        super().__init__(*fds)
        self._event = event

    def close(self) -> None:
        super().close()
        _undefine(self._event)


class TracefsBackend:
    name = "tracefs"

    def __init__(self, programs: Programs) -> None:
        self._programs = programs
        self._numbers = itertools.count()
        self._group = f"tracer_{os.urandom(6).hex()}"
        _mount_tracefs()
        sweep_tracefs()

    def load(self, program: str) -> int:
        return self._programs.load(program, syscalls.UPROBE_PROGRAM)

    def attach(
        self, program: int, fd: int, sites: Sequence[ProbeSite], cookie: int, pid: int
    ) -> Link:
        event = f"{self._group}/sites{next(self._numbers)}"
        fds: list[int] = []
        try:
            with _Defining():
                _write_events(
                    f"p:{event} /proc/self/fd/{fd}:{site.offset:#x}"
                    + (f"({site.semaphore:#x})" if site.semaphore else "")
                    for site in sites
                )
                number = int((TRACEFS / "events" / event / "id").read_text())
                fds.append(perf.open_event(perf.TRACEPOINT, number, tid=pid))
            fds.append(syscalls.link_perf_event(program, fds[0], cookie))
        except OSError:
            _TracefsLink(event, *fds).close()
            raise
        return _TracefsLink(event, *fds)


class _Defining:
    """An event that is defined but not yet open looks like a leftover, so sweeps must wait."""

    def __enter__(self) -> None:
        self._fd = os.open(TRACEFS / "uprobe_events", os.O_RDONLY)
        fcntl.flock(self._fd, fcntl.LOCK_SH)

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)


def _write_events(lines: Iterable[str]) -> None:
    # Without O_APPEND, Python's "w" would truncate, which deletes everybody's events.
    fd = os.open(TRACEFS / "uprobe_events", os.O_WRONLY | os.O_APPEND)
    try:
        for line in lines:
            os.write(fd, f"{line}\n".encode())
    finally:
        os.close(fd)


def _undefine(event: str) -> None:
    with contextlib.suppress(OSError):  # in use, or gone already
        _write_events([f"-:{event}"])


def sweep_tracefs() -> None:
    """Remove the definitions that a killed tracer left. The kernel refuses for those in use."""
    with contextlib.suppress(OSError), open(TRACEFS / "uprobe_events", errors="replace") as events:
        fcntl.flock(events, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for event in set(re.findall(r"^p:(tracer_[0-9a-f]{12}/sites\d+) ", events.read(), re.M)):
            _undefine(event)


def _mount_tracefs() -> None:
    """In a mount namespace of our own if need be, so that the host stays as it was."""
    if (TRACEFS / "uprobe_events").exists():
        return
    try:
        mounts.enter_own_namespace()
        mounts.mount("tracefs", TRACEFS)
    except OSError as error:
        raise TracerError(
            f"This kernel needs tracefs for uprobes: {error.strerror}.",
            f"Mount it: sudo mount -t tracefs tracefs {TRACEFS}",
        ) from None


def choose_backend(programs: Programs) -> AttachBackend:
    """Call this before any thread starts: a mount namespace is entered by one thread only."""
    multi = MultiLinkBackend(programs)
    if os.environ.get("TRACER_ROUTE") != "tracefs" and multi.works():
        return multi
    return TracefsBackend(programs)
