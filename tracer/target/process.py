"""One process, pinned so that a later one with the same pid is never touched."""

import contextlib
import errno
import os
import re
import select
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass

from typing_extensions import Self

from tracer.linux.memory import read_range, read_ranges
from tracer.model.errors import TracerError
from tracer.model.masking.command import mask_command
from tracer.model.text import decode

_MAX_FILE = 8 << 20
_PF_FORKNOEXEC, _PF_KTHREAD = 0x40, 0x00200000
_CAP_SYS_PTRACE = 19
# Positions in /proc/PID/stat, counted from the field after the name.
_STAT_STATE, _STAT_PARENT, _STAT_FLAGS, _STAT_START, _STAT_STACK, _STAT_CPU = 0, 1, 6, 19, 25, 36

_STATE = re.compile(rb"\nState:\t(.)")
_SWITCHES = re.compile(rb"\nvoluntary_ctxt_switches:\t(\d+)\nnonvoluntary_ctxt_switches:\t(\d+)")
_MAX_MASKED = 32 << 10  # characters of a command
_FIND_PID = "Find the pid with `pgrep -af python`."


class NoSuchProcess(TracerError):
    """No process has the pid, or the one that had it has exited."""


class Unreadable(TracerError):
    """The memory is not mapped, or the process is gone."""


@dataclass(frozen=True, slots=True)
class ThreadState:
    """What the scheduler says about a thread at one moment."""

    state: str  # the letter that ps shows
    switches: int  # if this is the same later and the thread still blocked, it has not run
    syscall: int | None = None  # None if it runs, or is blocked outside a system call
    arguments: tuple[int, ...] = ()
    sp: int | None = None  # None if it runs
    pc: int | None = None


class Process:
    """Reads one process's memory and its entries in /proc.

    Once the process is gone, queries give empty values or None.
    """

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.pidfd = _open_pidfd(pid)
        self._directory = -1
        try:
            self._pin_directory()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        descriptors = (self.pidfd, self._directory)
        self.pidfd = self._directory = -1
        for descriptor in descriptors:
            if descriptor >= 0:
                os.close(descriptor)

    def alive(self) -> bool:
        if self.pidfd < 0:
            return False
        exited = select.poll()
        exited.register(self.pidfd, select.POLLIN)
        return not exited.poll(0)

    def signal(self, sig: int) -> None:
        if self.pidfd >= 0:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self.pidfd, sig)

    def name(self) -> str:
        return decode(self.read_entry("comm").removesuffix(b"\n"))

    def command(self) -> list[str]:
        raw = self.read_entry("cmdline")
        if raw.endswith(b"\0\0\0"):  # `setproctitle` has blanked the rest of the arguments
            raw = raw.rstrip(b"\0") + b"\0"
        return [decode(word) for word in _split_at_nul(raw)]

    def masked_command(self) -> list[str]:
        """The command as it may be shown or stored: without what looks like a credential."""
        words, room = [], _MAX_MASKED
        for word in self.command():
            if room > 0:
                words.append(word[:room])
            room -= len(word) + 1
        return mask_command(words)

    def environment(self) -> dict[str, str]:
        """As it was at exec. environment.py has later changes."""
        pairs = (entry.partition(b"=") for entry in _split_at_nul(self.read_entry("environ")))
        return {decode(name): decode(value) for name, equals, value in pairs if equals}

    def parent_pid(self) -> int | None:
        stat = self._stat()
        return int(stat[_STAT_PARENT]) if stat else None

    def is_fork_of(self, parent: "Process") -> bool:
        """Whether it is a copy of its parent, and neither has called exec since."""
        own, theirs = self._stat(), parent._stat()
        is_fork = own and theirs and int(own[_STAT_FLAGS]) & _PF_FORKNOEXEC
        return bool(is_fork and own[_STAT_STACK] == theirs[_STAT_STACK])

    def cpu_ns(self) -> int | None:
        """The CPU time of all its threads so far."""
        try:
            return time.clock_gettime_ns(~self.pid << 3 | 2)  # as clock_getcpuclockid makes it
        except OSError:
            return None

    def started_ns(self) -> int | None:
        """Unix time by which the process had started; at most one clock tick late."""
        if not (stat := self._stat()):
            return None
        booted = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        return booted + (int(stat[_STAT_START]) + 1) * 10**9 // os.sysconf("SC_CLK_TCK")

    def children(self) -> list[int]:
        lists = (self.read_entry(f"task/{tid}/children") for tid in self.thread_ids())
        return sorted({int(pid) for pids in lists for pid in pids.split()})

    def thread_ids(self) -> list[int]:
        try:
            tasks = self.open_entry("task", os.O_RDONLY | os.O_DIRECTORY)
            try:
                return sorted(map(int, os.listdir(tasks)))
            finally:
                os.close(tasks)
        except OSError:
            return []

    def thread_name(self, tid: int) -> str | None:
        raw = self.read_entry(f"task/{tid}/comm")
        return decode(raw.removesuffix(b"\n")) if raw else None

    def thread_cpu(self, tid: int) -> int | None:
        """The CPU that the thread is on, or was on last."""
        stat = self._stat(f"task/{tid}/stat")
        return int(stat[_STAT_CPU]) if stat else None

    def inner_thread_id(self, tid: int) -> int | None:
        """The id by which the thread knows itself, in its own pid namespace."""
        status = self.status(tid)
        ids = status.get("NSpid") or status.get("Pid")
        return int(ids[-1]) if ids else None

    def thread_state(self, tid: int) -> ThreadState | None:
        status = self.read_entry(f"task/{tid}/status")
        state, counts = _STATE.search(status), _SWITCHES.search(status)
        if not state or not counts:
            return None
        letter, switches = decode(state[1]), int(counts[1]) + int(counts[2])
        call = [] if letter == "R" else self.read_entry(f"task/{tid}/syscall").split()
        if call == [b"running"]:
            return ThreadState("R", switches)
        if len(call) < 3:
            return ThreadState(letter, switches)
        number = int(call[0])
        *arguments, sp, pc = (int(word, 16) for word in call[1:])
        syscall = number if number >= 0 else None
        return ThreadState(letter, switches, syscall, tuple(arguments), sp or None, pc or None)

    def code_size(self) -> int:
        """Bytes of mapped code. It changes when a library is loaded."""
        sizes = re.findall(rb"\nVm(?:Exe|Lib):\s*(\d+)", self.read_entry("status"))
        return 1024 * sum(map(int, sizes))

    def status(self, tid: int | None = None) -> dict[str, list[str]]:
        """The words on each line of /proc's status file."""
        raw = self.read_entry("status" if tid is None else f"task/{tid}/status")
        lines = (line.partition(":") for line in decode(raw).split("\n"))
        return {name: value.split() for name, colon, value in lines if colon}

    def read(self, address: int, size: int) -> bytes:
        data = read_range(self.pid, address, size) if self.alive() else None
        if data is None:
            raise Unreadable(f"Cannot read {size} bytes at {address:#x} in process {self.pid}.")
        return data

    def read_many(self, ranges: Sequence[tuple[int, int]]) -> list[bytes | None]:
        """The bytes of each (address, size), or None where not all of them can be read."""
        return read_ranges(self.pid, ranges) if self.alive() else [None] * len(ranges)

    def open_entry(self, name: str, flags: int = os.O_RDONLY) -> int:
        """A descriptor for /proc/PID/`name`. Raises OSError."""
        return os.open(name, flags, dir_fd=self._directory)

    def read_entry(self, name: str, limit: int = _MAX_FILE) -> bytes:
        """The first `limit` bytes of /proc/PID/`name`; empty if it cannot be read."""
        content = bytearray()
        try:
            descriptor = self.open_entry(name)
            try:
                while chunk := os.read(descriptor, min(limit - len(content), 1 << 16)):
                    content += chunk
            finally:
                os.close(descriptor)
        except OSError:
            return b""
        return bytes(content)

    def read_link(self, name: str) -> bytes | None:
        try:
            return os.readlink(name.encode(), dir_fd=self._directory)
        except OSError:
            return None

    def _stat(self, name: str = "stat") -> list[bytes]:
        return self.read_entry(name).rpartition(b")")[2].split()

    def _pin_directory(self) -> None:
        exited = NoSuchProcess(f"Process {self.pid} has exited.", _FIND_PID)
        if _own_entry(f"fdinfo/{self.pidfd}", "Pid") != str(self.pid) and self.alive():
            raise TracerError(
                "/proc does not belong to the tracer's pid namespace.",
                "Mount it anew there: `mount -t proc proc /proc`.",
            )
        try:
            self._directory = os.open(f"/proc/{self.pid}", os.O_RDONLY | os.O_DIRECTORY)
        except OSError:
            raise (_no_rights(self.pid) if self.alive() else exited) from None
        stat = self._stat()
        # Still alive now means that the directory is this process's and not a successor's.
        if not self.alive():
            raise exited
        if stat and int(stat[_STAT_FLAGS]) & _PF_KTHREAD:
            raise TracerError(f"{self.pid} ({self.name()}) is a kernel thread.", _FIND_PID)
        if stat and stat[_STAT_STATE] == b"Z":
            raise TracerError(
                f"The main thread of process {self.pid} has exited, which hides its memory.",
                "Attach while the main thread lives.",
            )
        try:
            os.close(self.open_entry("mem"))
        except PermissionError:
            raise _no_rights(self.pid) from None
        except OSError:
            raise exited from None


def _open_pidfd(pid: int) -> int:
    missing = NoSuchProcess(
        f"There is no process {pid}.",
        f"{_FIND_PID} For one in a container, use the pid that it has where the tracer runs.",
    )
    if not 0 < pid < 2**31:
        raise missing
    try:
        return os.pidfd_open(pid)
    except OSError as error:
        owner = _entry(f"/proc/{pid}/status", "Tgid")
        if owner and owner != str(pid):
            raise TracerError(
                f"{pid} is a thread of process {owner}.", f"Use `--pid {owner}`."
            ) from None
        if error.errno in (errno.ESRCH, errno.ENOENT, errno.EINVAL):
            raise missing from None
        raise TracerError(
            f"Cannot open process {pid}: {error.strerror}.",
            "Raise `ulimit -n`."
            if error.errno == errno.EMFILE
            else "The tracer needs Linux 5.15 or later, and no seccomp filter against pidfd_open.",
        ) from None


def _no_rights(pid: int) -> TracerError:
    cause = f"No permission to read process {pid}"
    if os.geteuid() != 0:
        return TracerError(f"{cause}.", "Run the same command with sudo.")
    if not int(_own_entry("status", "CapEff") or "0", 16) >> _CAP_SYS_PTRACE & 1:
        return TracerError(
            f"{cause}: the tracer is root, but its container lacks the capability SYS_PTRACE.",
            "Start the container with `--privileged`, or in Kubernetes with `privileged: true`.",
        )
    return TracerError(
        f"{cause}, although the tracer is root with SYS_PTRACE.",
        "Run it outside any user namespace, and look in `dmesg` for AppArmor or SELinux denials.",
    )


def _own_entry(name: str, field: str) -> str | None:
    return _entry(f"/proc/self/{name}", field)


def _entry(path: str, field: str) -> str | None:
    try:
        with open(path, "rb") as file:
            match = re.search(rf"\n{field}:\t(\S+)", decode(file.read(_MAX_FILE)))
    except OSError:
        return None
    return match[1] if match else None


def _split_at_nul(raw: bytes) -> list[bytes]:
    return raw.removesuffix(b"\0").split(b"\0") if raw else []
