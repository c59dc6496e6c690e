"""Parses /proc/PID/maps."""

import re
from typing import NamedTuple

from tracer.target.process import Process

_MAX_MAPS = 64 << 20
_DELETED = b" (deleted)"
_LINE = re.compile(
    rb"^([0-9a-f]+)-([0-9a-f]+) ..(.). ([0-9a-f]+) ([0-9a-f]+:[0-9a-f]+) (\d+) *(.*)$", re.MULTILINE
)


class Mapping(NamedTuple):
    """One range of a process's address space."""

    start: int
    end: int
    executable: bool
    offset: int
    device: bytes
    inode: int  # 0 if no file is behind it
    path: bytes  # or a label such as [stack]
    deleted: bool


def read_maps(process: Process) -> list[Mapping]:
    """In order of address. Empty once the process is gone."""
    return parse_maps(process.read_entry("maps", _MAX_MAPS))


def parse_maps(text: bytes) -> list[Mapping]:
    return [
        Mapping(
            int(start, 16),
            int(end, 16),
            execute == b"x",
            int(offset, 16),
            device,
            int(inode),
            path.removesuffix(_DELETED).replace(rb"\012", b"\n"),
            path.endswith(_DELETED),
        )
        for start, end, execute, offset, device, inode, path in _LINE.findall(text)
    ]
