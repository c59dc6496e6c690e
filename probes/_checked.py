"""For frameworks whose names lie in their own structures: read them only where that is sound."""

import re
from collections.abc import Iterator

from tracer.binary.elf.symbols import Symbol
from tracer.binary.sites.code_facts import constants
from tracer.model import notes
from tracer.spec import SAME, Context, Field, Reader, Value

_LENGTH_BEFORE_TEXT = 24  # in libstdc++'s reference-counted std::string
_NAME = re.compile(r"[A-Za-z_][\w.:\-]{0,199}", re.ASCII)

Fields = Iterator[Field | None]


def read_string(string: Value) -> Reader:
    """The std::string at that address, for `next_text`."""
    return string.load().as_string() + SAME.load(-_LENGTH_BEFORE_TEXT).as_integer()


def next_text(fields: Fields) -> Field | None:
    """None unless it has the length that is stored with it, which stray bytes do not."""
    text, length = next(fields, None), next(fields, None)
    if text is None or length is None:
        return None
    fits = len(text.data) < length.integer() < 1 << 30 if text.cut else False
    return text if fits or len(text.data) == length.integer() else None


def next_name(fields: Fields) -> str | None:
    text = next_text(fields)
    return text.text() if text and _NAME.fullmatch(text.text()) else None


class Survey:
    """Looks things up in one file, and says in one message what is not as it was when tested."""

    def __init__(self, context: Context, tested: str) -> None:
        self.elf = context.elf
        self._context = context
        self._tested = tested
        self._missing: dict[str, None] = {}

    def functions(self, pattern: bytes, needed_for: str) -> list[Symbol]:
        found = self.elf.symbols.functions(pattern)
        self.require(bool(found), needed_for)
        return found

    def uses(self, pattern: bytes, offsets: set[int], needed_for: str) -> bool:
        """Whether the build's own code uses these offsets in that function."""
        found = self.elf.symbols.functions(pattern)
        agrees = bool(found) and offsets <= constants(self.elf, found[0].name)
        return self.require(agrees and self.has_old_strings(), needed_for)

    def has_old_strings(self) -> bool:
        """With the newer std::string, which is longer, every offset is another."""
        return not self.elf.symbols.has_function(
            rb"^_ZN(9mindspore|7oneflow)\w*St7__cxx1112basic_str"
        )

    def require(self, holds: bool, needed_for: str) -> bool:
        if not holds:
            self._missing[needed_for] = None
        return holds

    def report(self) -> None:
        if self._missing:
            missing = "; ".join(self._missing)
            self._context.note(notes.UntestedBuild(self._context.name, self._tested, missing))
