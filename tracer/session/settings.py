"""What the user asked for, on the command line, in a config file or through the daemon.

The parsers raise ValueError, with words for the user.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from tracer.model.verbosity import Verbosity
from tracer.spec import Options, UserProbe

_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_MIN_DISK = 10**6


@dataclass(frozen=True)
class Settings:
    options: Options
    output: Path | None
    duration_s: float | None
    budget_percent: float | None
    follow_children: bool
    max_disk_bytes: int
    follow: Verbosity | None = None  # how to print statements as they run, if at all
    source_files: bool = True  # whether files that frames name are recorded whole
    max_age_s: float | None = None  # older spans and samples are removed
    reading_group: int | None = None  # if set, the files stay root's and this group may read them

    @property
    def budget(self) -> float | None:
        return as_ratio(self.budget_percent)


def as_ratio(percent: float | None) -> float | None:
    return None if percent is None else percent / 100


def budget_from(text: str) -> float | None:
    """A percentage, or None for `off`."""
    if text.lower() == "off":
        return None
    try:
        percent = float(text.removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0.5 <= percent <= 100:
        raise ValueError(f"{text!r} is not `off` or a percentage from 0.5 to 100.")
    return percent


def size_from(text: str) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d{1,15})?) ?(?:([kmgt])(i?))?b?", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a size such as 500MB or 2GiB.")
    size = int(float(match[1]) * (1024 if match[3] else 1000) ** _POWERS[match[2] or ""])
    if size < _MIN_DISK:
        raise ValueError("a recording needs at least 1MB.")
    return size


def probe_from(text: str) -> UserProbe:
    probe = UserProbe(*text.partition(":")[::2])
    if not probe.library or not probe.glob or probe.glob.startswith(":"):
        raise ValueError(f"{text!r} is not LIB:GLOB, such as 'libm.so.6:pow*'.")
    return probe
