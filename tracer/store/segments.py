"""Segment names. Each carries the range of flushes whose rows the segment holds.

Compaction writes the merged segment first and removes its parts afterwards. Whoever skips a
segment that lies within another's range sees every row once, wherever the writer stopped.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

# What is named comes before what names it. Whoever lists a live recording goes in reverse.
WRITE_ORDER = (
    "sources",
    "frames",
    "stacks",
    "threads",
    "memory",
    "allocations",
    "page_faults",
    "device_activity",
    "gpus",
    "steps",
    "samples",
    "spans",
)

_NAME = re.compile(r"([0-9]{10})-([0-9]{10})\.parquet")


class Flushes(NamedTuple):
    """The range of flushes whose rows a segment holds."""

    first: int
    last: int

    @classmethod
    def of(cls, name: str) -> "Flushes":
        """Parse `FIRST-LAST.parquet`, with or without folders before it."""
        first, last = name.rpartition("/")[2].removesuffix(".parquet").split("-")
        return cls(int(first), int(last))


def segment_name(first: int, last: int) -> str:
    return f"{first:010d}-{last:010d}.parquet"


def current_names(names: Iterable[str]) -> list[str]:
    """The segments among `names` that no other has replaced, oldest first."""
    ranges = [(int(m[1]), int(m[2])) for name in names if (m := _NAME.fullmatch(name))]
    current = []
    covered = -1
    for first, last in sorted(ranges, key=lambda pair: (pair[0], -pair[1])):
        if last > covered:
            current.append(segment_name(first, last))
            covered = last
    return current


def list_segments(folder: Path) -> list[Path]:
    """Return the current segments of a table's folder, oldest first."""
    # A listing that overlaps a compaction can miss both the parts and the whole.
    names = set(os.listdir(folder))
    while names != (again := set(os.listdir(folder))):
        names = again
    return [folder / name for name in current_names(names)]
