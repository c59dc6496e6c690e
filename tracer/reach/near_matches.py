"""What may have been meant by a glob that matches nothing."""

import logging
import os
import re
from difflib import SequenceMatcher
from typing import NamedTuple

from tracer.binary.elf.file import BadElf, ElfFile
from tracer.binary.elf.symbols import short_name
from tracer.model.log import ignoring

_log = logging.getLogger(__name__)

_MAX_OPEN_FILES = 128
_MAX_CANDIDATES = 150  # of one file
_MAX_SHOWN = 8
_MIN_LIKENESS = 0.6
_MIN_NEEDLE = 3


class NearMatch(NamedTuple):
    """A function whose name is like the glob."""

    function: str
    library: str


class NearMatches:
    """Keeps the largest files open, so that the target never waits for this search."""

    def __init__(self) -> None:
        self._files: list[tuple[str, ElfFile]] = []

    def keep(self, name: str, elf: ElfFile) -> None:
        with ignoring(_log, OSError, BadElf):
            self._files.append((name, ElfFile(os.dup(elf.fd), elf.path)))
        if len(self._files) > _MAX_OPEN_FILES:
            self._files.sort(key=lambda file: -os.fstat(file[1].fd).st_size)
            self._files.pop()[1].close()

    def close(self) -> None:
        while self._files:
            self._files.pop()[1].close()

    def defining(self, name: str) -> list[str]:
        """The files with any kind of symbol of just this name."""
        found = []
        for library, elf in self._files:
            with ignoring(_log, BadElf):
                found += [library] if elf.symbols.find(name) else []
        return found

    def to(self, glob: str) -> list[NearMatch]:
        plain = re.sub(r"[*?]", "", glob.partition("(")[0])
        if not (words := re.findall(rf"\w{{{_MIN_NEEDLE},}}", plain, re.ASCII)):
            return []
        # One slip of the finger leaves one half of the word whole.
        word, half = words[-1], max(len(words[-1]) // 2, _MIN_NEEDLE)
        for needles in ({word}, {word[:half], word[-half:]} - {word}):
            candidates = {each for needle in needles for each in self._having(needle, plain)}
            ranked = sorted((-_likeness(plain, each.function), each) for each in candidates)
            if found := [each for rank, each in ranked if -rank >= _MIN_LIKENESS]:
                return found[:_MAX_SHOWN]
        return []

    def _having(self, needle: str, plain: str) -> list[NearMatch]:
        found = []
        pieces = {plain[at : at + 3] for at in range(len(plain))}

        def distance(name: str) -> tuple[int, int]:
            return sum(piece not in name for piece in pieces), len(name)

        for library, elf in self._files:
            with ignoring(_log, BadElf):
                names = sorted(
                    (f.name for f in elf.symbols.functions(needle.encode())), key=distance
                )
                found += [NearMatch(short_name(n), library) for n in names[:_MAX_CANDIDATES]]
        return found


def _likeness(wanted: str, name: str) -> float:
    """A namespace that was left out does not count against a name."""
    depth = wanted.count("::") + 1
    return SequenceMatcher(None, wanted, "::".join(name.split("::")[-depth:])).ratio()
