"""The segments and sections of an ELF file, and what its symbol tables need of it."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol


@dataclass(frozen=True, slots=True)
class Segment:
    """A program header."""

    vaddr: int
    offset: int
    filesz: int
    memsz: int
    executable: bool
    writable: bool


class Section(NamedTuple):
    """A section header."""

    name_offset: int
    type: int
    address: int
    offset: int
    size: int
    link: int
    entry_size: int


class SectionedFile(Protocol):
    """An `ElfFile`, as the symbol tables that it owns see it."""

    path: str
    segments: tuple[Segment, ...]

    @property
    def identity(self) -> str: ...

    @property
    def sections(self) -> tuple[Section, ...]: ...

    def read_at_offset(self, offset: int, size: int) -> bytes: ...

    def require_range(self, offset: int, size: int) -> None: ...

    def bad(self, reason: str) -> Exception: ...
