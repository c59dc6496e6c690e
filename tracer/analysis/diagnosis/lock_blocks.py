"""Tells from the recorded source whether a line runs with a lock held."""

import functools
import re

from tracer.store.frames import Frame
from tracer.store.reader import Reader

_MAX_CHARACTERS = 1_000_000  # of one file
_MAX_LINE, _MAX_LOOK_BACK = 300, 500
_ACQUIRES = re.compile(r"(\w+)\.acquire\(")
_WITH = re.compile(r"with .*?(\w+)(?:\[[^\]]*\]|\(\))?(?: as \w+)?:")
_SCOPE = re.compile(r"(?:async def|def|class) ")


def lock_name(source: str) -> str | None:
    """The last part of the name of the lock that this line takes."""
    source = source.strip()[:_MAX_LINE]
    match = _ACQUIRES.search(source) or _WITH.match(source)
    return match[1] if match else None


class LockBlocks:
    """Reads the files that a recording kept, as they are asked for."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._lines = functools.cache(self._read)
        self.holds = functools.cache(self._holds)

    def _read(self, recording: int, file: str) -> dict[int, str]:
        parts = self._reader.rows(
            f"""SELECT coalesce(first_line, 1), text FROM sources
                WHERE recording = $recording AND file = $file AND text NOT NULL
                QUALIFY sum(length(text)) OVER (ORDER BY first_line) <= {_MAX_CHARACTERS}""",
            recording=recording,
            file=file,
        )
        return {
            number: line[:_MAX_LINE]
            for first, text in parts
            for number, line in enumerate(text.split("\n"), first)
            if line.strip()
        }

    def _holds(self, recording: int, frame: Frame, name: str) -> bool:
        """Whether the frame is in a `with` of that lock, or after its `acquire`."""
        lines = self._lines(recording, frame.file)
        if frame.line is None or frame.line not in lines:
            return False
        depth, is_released = _indent(lines[frame.line]), False
        for number in range(frame.line - 1, max(frame.line - _MAX_LOOK_BACK, 0), -1):
            if (line := lines.get(number)) is None:
                continue
            is_released |= f"{name}.release(" in line
            encloses, text = _indent(line) < depth, line.lstrip()
            if encloses and _SCOPE.match(text):
                break
            if encloses and text.startswith("with ") and re.search(rf"\b{name}\b", text):
                return True
            if _indent(line) <= depth and f"{name}.acquire(" in line and not is_released:
                return True
            depth = min(depth, _indent(line))
        return False


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
