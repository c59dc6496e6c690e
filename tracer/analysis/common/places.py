"""A line as the user names it: the end of a path, and a number."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from tracer.model.errors import TracerError

_MAX_CANDIDATES = 10


@dataclass(frozen=True)
class WantedLine:
    """The end of a path, and the number of a line."""

    file: str
    line: int

    @classmethod
    def parse(cls, text: str) -> "WantedLine":
        """Read `FILE:LINE`. Raises `ValueError`."""
        if not (match := re.fullmatch(r"(.+):([1-9][0-9]{0,8})", text, re.DOTALL)):
            raise ValueError(f"{text!r} is not a place such as train.py:31.")
        return cls(match[1], int(match[2]))

    def is_in(self, path: str) -> bool:
        ending = os.path.normpath(self.file)
        return path in (self.file, os.path.abspath(self.file)) or path.endswith(f"/{ending}")

    def choose(self, paths: Iterable[str]) -> str | None:
        """The one that is meant."""
        candidates = sorted(set(filter(self.is_in, paths)))
        for exact in (self.file, os.path.abspath(self.file)):
            if exact in candidates:
                return exact
        if len(candidates) > 1:
            raise TracerError(
                f"{self.file} could be any of {len(candidates)} files: {listed(candidates)}.",
                "Give more of its path.",
            )
        return candidates[0] if candidates else None


def listed(paths: list[str]) -> str:
    more = len(paths) - _MAX_CANDIDATES
    return ", ".join(paths[:_MAX_CANDIDATES]) + (f" and {more:,} more" if more > 0 else "")
