"""Finds the processes that rules name, by looking in /proc. Nothing is probed for this."""

import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from tracer.daemon.config import Rule
from tracer.model.text import decode

_log = logging.getLogger(__name__)

_LOOK_S = 0.25
# A new process may still call exec, change its user or move to its cgroup. Old ones rarely do.
_YOUNG_S, _OLD_LOOK_S = 3, 5
_MAX_BYTES = 8192

Read = Callable[[str, int], bytes]  # the first bytes of one of a process's entries in /proc
Birth = tuple[int, int]  # a pid, and the clock tick at which its process started


def reader_of(pid: int) -> Read:
    def read(name: str, limit: int) -> bytes:
        try:
            with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
                return file.read(limit)
        except OSError:  # it has exited, as some do in every scan
            return b""

    return read


def first_match(rules: Sequence[Rule], read: Read) -> Rule | None:
    command = decode(read("cmdline", _MAX_BYTES).rstrip(b"\0").replace(b"\0", b" "))
    if not command:  # a kernel thread, or a process that has exited
        return None
    for rule in rules:
        if (
            (rule.command is None or rule.command.search(command))
            and (rule.uid is None or rule.uid == _effective_uid(read))
            and (rule.cgroup is None or _is_in_cgroup(read, rule.cgroup))
        ):
            return rule
    return None


def _effective_uid(read: Read) -> int | None:
    uids = read("status", _MAX_BYTES).partition(b"\nUid:")[2].split()
    return int(uids[1]) if uids else None


def _is_in_cgroup(read: Read, glob: str) -> bool:
    lines = decode(read("cgroup", _MAX_BYTES)).split("\n")
    paths = {PurePosixPath(line.split(":", 2)[-1]) for line in lines if line}
    glob = glob.rstrip("/") or "/"
    return any(fnmatchcase(str(each), glob) for path in paths for each in (path, *path.parents))


def _all_pids() -> list[int]:
    try:
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    except OSError:  # out of descriptors, for now
        _log.debug("cannot list /proc", exc_info=True)
        return []


def lineage(pid: int) -> Iterator[Birth]:
    """The process, its parent, and so on."""
    while pid and (fields := reader_of(pid)("stat", _MAX_BYTES).rpartition(b")")[2].split()):
        yield pid, int(fields[19])
        pid = int(fields[1])


class ProcessScanner(threading.Thread):
    """A thread, because reading a command line waits for a process whose memory is locked up.

    A match is reported each time that it is looked at, parents first.
    """

    def __init__(self, wake: Callable[[], None]) -> None:
        super().__init__(name="scanner", daemon=True)
        self.rules: Sequence[Rule] = ()
        self.matches: queue.Queue[int] = queue.Queue(1024)
        self._wake = wake

    def run(self) -> None:
        rules = self.rules
        seen: dict[int, tuple[float, float]] = {}  # when first, and when last
        while True:
            if rules is not self.rules:
                rules, seen = self.rules, {pid: (first, 0) for pid, (first, _) in seen.items()}
            now = time.monotonic()
            pids = _all_pids() if rules else []
            first_s = now if seen else 0  # what was there before us is old
            seen = {pid: seen.get(pid, (first_s, 0)) for pid in pids}
            found = []
            for pid, (first, last) in seen.items():
                if now - first < _YOUNG_S or now - last > _OLD_LOOK_S:
                    seen[pid] = (first, now)
                    if first_match(rules, reader_of(pid)):
                        found.append(pid)
            for pid in sorted(found, key=lambda pid: len(list(lineage(pid)))):
                self.matches.put(pid)
                self._wake()
            time.sleep(_LOOK_S)
