"""How much memory a process holds, and how much its cgroups and its host have left for it."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tracer.model.log import ignoring

_log = logging.getLogger(__name__)

_SIZES = re.compile(rb"\n(RssAnon|RssFile|RssShmem):\s*(\d+)")
_MAX_FILE = 4 << 20


class Resident(NamedTuple):
    """The bytes of a process that are in memory."""

    resident_bytes: int
    anonymous_bytes: int  # of no file on disk: the heap and shared memory


class Room(NamedTuple):
    """The memory of a process's cgroup: of the one nearest to its limit, if several have one."""

    cgroup_bytes: int | None = None  # less the file cache, which the kernel would give up
    limit_bytes: int | None = None
    available_bytes: int | None = None  # until that limit or the end of the host's memory


class _Files(NamedTuple):
    """What one version of cgroups calls things."""

    usage: str
    limit: str
    cache: re.Pattern[str]  # in memory.stat


_V1 = _Files(
    "memory.usage_in_bytes",
    "memory.limit_in_bytes",
    re.compile(r"^total_(?:in)?active_file (\d+)", re.MULTILINE),
)
_V2 = _Files("memory.current", "memory.max", re.compile(r"^(?:in)?active_file (\d+)", re.MULTILINE))


def resident(status: bytes) -> Resident | None:
    """From /proc/PID/status. None for a process that has exited."""
    sizes = {name: 1024 * int(size) for name, size in _SIZES.findall(status)}
    if len(sizes) < 3:
        return None
    return Resident(sum(sizes.values()), sizes[b"RssAnon"] + sizes[b"RssShmem"])


class Cgroups:
    """Reads the memory cgroups that are mounted where the tracer runs, of either version."""

    def __init__(self, proc: Path = Path("/proc")) -> None:
        self._proc = proc
        self._mounts = list(_mounts(_text(proc / "self/mountinfo")))

    def room(self, membership: bytes) -> Room:
        """`membership` is a process's /proc/PID/cgroup."""
        host = dict(re.findall(r"^(Mem\w+): +(\d+)", _text(self._proc / "meminfo"), re.MULTILINE))
        total, available = (1024 * int(host.get(name, 0)) for name in ("MemTotal", "MemAvailable"))
        folders, files = self._folders(membership.decode(errors="surrogateescape"))
        rooms = []
        for folder in folders:
            limit = _number(folder / files.limit)
            if limit and limit < total and (used := _used(folder, files)) is not None:
                rooms.append(Room(used, limit, min(max(limit - used, 0), available)))
        if rooms:
            return min(rooms, key=lambda room: (room.limit_bytes or 0) - (room.cgroup_bytes or 0))
        return Room(_used(folders[0], files) if folders else None, None, available or None)

    def _folders(self, membership: str) -> tuple[list[Path], _Files]:
        """The process's own cgroup, and those around it."""
        entries = re.findall(r"^\d+:([^:\n]*):(/.*)$", membership, re.MULTILINE)
        paths = {name: path for names, path in entries for name in names.split(",")}
        wanted = _V1 if "memory" in paths else _V2
        path = Path(paths.get("memory") or paths.get("") or "..")
        for files, root, mount in self._mounts:
            # One that lies outside the tracer's cgroup namespace begins with `/..`.
            if files is wanted and ".." not in path.parts and path.is_relative_to(root):
                inside = path.relative_to(root)
                return [mount / each for each in (inside, *inside.parents)], files
        return [], _V2


def _mounts(mountinfo: str) -> Iterator[tuple[_Files, str, Path]]:
    pattern = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$"
    for root, mount, kind, options in re.findall(pattern, mountinfo, re.MULTILINE):
        if kind == "cgroup2" or "memory" in options.split(","):
            yield _V2 if kind == "cgroup2" else _V1, _unescaped(root), Path(_unescaped(mount))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _used(folder: Path, files: _Files) -> int | None:
    if (usage := _number(folder / files.usage)) is None:
        return None
    return max(usage - sum(map(int, files.cache.findall(_text(folder / "memory.stat")))), 0)


def _number(path: Path) -> int | None:
    return int(text) if (text := _text(path).strip()).isdecimal() else None


def _text(path: Path) -> str:
    with ignoring(_log, OSError), path.open(errors="surrogateescape") as file:
        return file.read(_MAX_FILE)
    return ""
