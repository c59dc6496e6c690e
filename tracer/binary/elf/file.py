"""Headers and notes of an ELF file that may be corrupt, hostile or changing.

Everything is read with pread: a mapping would raise SIGBUS if the file were truncated.
"""

import logging
import os
import stat
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from typing_extensions import Self

from tracer.arch import machine
from tracer.binary.elf.headers import Section, Segment
from tracer.binary.lazy import cached_property
from tracer.linux import slow_mounts
from tracer.linux.files import file_system_type
from tracer.model.errors import TracerError
from tracer.model.text import decode, printable

if TYPE_CHECKING:
    from tracer.binary.elf.symbols import SymbolTable

_log = logging.getLogger(__name__)

MAX_READ = 256 << 20
_MAX_PROGRAM_HEADERS = 1024
_MAX_SECTIONS = 1 << 16
_MAX_METADATA = 4 << 20
_ADDRESS_LIMIT = 1 << 63

_HEADER = struct.Struct("<16sHH12xQQ6xHHHHH")
_PROGRAM_HEADER = struct.Struct("<IIQQ8xQQ8x")
_SECTION_HEADER = struct.Struct("<II8xQQQI12xQ")
_NOTE_HEADER = struct.Struct("<III")
_MARKER_ADDRESSES = struct.Struct("<QQQ")

_ELF64_LITTLE_ENDIAN = b"\x02\x01"
_ET_EXEC, _ET_DYN = 2, 3
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_EH_FRAME = 1, 2, 0x6474E550
_PF_X, _PF_W = 1, 2
_DT_NULL, _DT_STRTAB, _DT_SONAME = 0, 5, 14
_SHN_XINDEX = 0xFFFF
_SHT_NOTE = 7
_NT_STAPSDT = 3


def _file_system_of(fd: int) -> int:
    try:
        return file_system_type(fd)
    except OSError:  # a FUSE server need not answer
        _log.debug("unknown file system", exc_info=True)
        return 0


class BadElf(TracerError):
    """The file is corrupt, truncated, unreadable or not for this processor."""


@dataclass(frozen=True, slots=True)
class Marker:
    """A USDT marker. `semaphore` is an address, or 0 if the marker has none."""

    provider: str
    name: str
    address: int
    semaphore: int
    arguments: str


class ElfFile:
    """An executable or shared library. Addresses are the file's own, before any load bias.

    It owns `fd` from the start, so a constructor that raises has closed it.
    """

    def __init__(self, fd: int, path: str) -> None:
        self.fd = fd
        self.path = path
        self.segments: tuple[Segment, ...] = ()
        self.eh_frame_header: Segment | None = None
        self._dynamic: Segment | None = None
        try:
            self._is_local = True  # for now: whoever opened the file has a time limit for this too
            self._status = self.status_now()
            self._file_system = _file_system_of(fd)
            self._read_headers()
            self._is_local = slow_mounts.is_local(self._file_system)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            (os.close if self._is_local else slow_mounts.close)(fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def identity(self) -> str:
        """Names these very bytes. A build id does not: different files can share one.

        A FUSE server chooses inodes and times, and its device number is reused after it. With the
        owner and the kind of file system, a user's file still cannot pass for another's.
        """
        status = self._status
        return (
            f"{status.st_dev}:{status.st_ino}:{status.st_size}"
            f":{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_uid}:{self._file_system}"
        )

    def bad(self, reason: str) -> BadElf:
        return BadElf(f"Cannot use {printable(self.path)}: {reason}.")

    def require_unchanged(self) -> None:
        # Not ctime: deleting a library changes that, and leaves its bytes as they were.
        now = self.status_now()
        if (now.st_size, now.st_mtime_ns) != (self._status.st_size, self._status.st_mtime_ns):
            raise self.bad("it was written to after it was opened")

    def segment_at(self, vaddr: int) -> Segment | None:
        """The segment that has bytes in the file for `vaddr`."""
        for segment in self.segments:
            if 0 <= vaddr - segment.vaddr < segment.filesz:
                return segment
        return None

    def offset_of(self, vaddr: int) -> int | None:
        segment = self.segment_at(vaddr)
        return None if segment is None else vaddr - segment.vaddr + segment.offset

    def address_of(self, offset: int) -> int | None:
        for segment in self.segments:
            if 0 <= offset - segment.offset < segment.filesz:
                return offset - segment.offset + segment.vaddr
        return None

    def is_code(self, vaddr: int, size: int = 1) -> bool:
        segment = self.segment_at(vaddr)
        return (
            segment is not None
            and segment.executable
            and vaddr + size <= segment.vaddr + segment.filesz
        )

    def read(self, vaddr: int, size: int) -> bytes:
        """Exactly `size` bytes, which must all be in the file and in one segment."""
        content = self.read_up_to(vaddr, size)
        if len(content) != size:
            raise self.bad(f"it does not hold {size} bytes at {vaddr:#x}")
        return content

    def read_up_to(self, vaddr: int, size: int) -> bytes:
        """Fewer bytes where the segment ends, and none outside of the segments."""
        segment = self.segment_at(vaddr)
        if segment is None:
            return b""
        skip = vaddr - segment.vaddr
        return self.read_at_offset(segment.offset + skip, min(size, segment.filesz - skip))

    def read_at_offset(self, offset: int, size: int) -> bytes:
        if not 0 <= size <= MAX_READ:
            raise self.bad(f"it claims a table of {size} bytes")
        self.require_range(offset, size)
        content = self.guarded(lambda: os.pread(self.fd, size, offset))
        if len(content) != size:
            raise self.bad("it is truncated")
        return content

    def require_range(self, offset: int, size: int) -> None:
        if not 0 <= offset <= self._status.st_size - size:
            raise self.bad("it is truncated or corrupt")

    @cached_property
    def soname(self) -> str | None:
        if self._dynamic is None:
            return None
        # By address, as the loader does: tools that edit libraries leave the offset stale.
        entries = self.read_up_to(self._dynamic.vaddr, min(self._dynamic.filesz, 1 << 16))
        values = {}
        for tag, value in struct.iter_unpack("<QQ", entries[: len(entries) // 16 * 16]):
            if tag == _DT_NULL:
                break
            values[tag] = value
        if _DT_SONAME not in values or _DT_STRTAB not in values:
            return None
        name, end, _ = self.read_up_to(values[_DT_STRTAB] + values[_DT_SONAME], 4096).partition(
            b"\0"
        )
        return decode(name) if name and end else None

    @cached_property
    def symbols(self) -> "SymbolTable":
        # Most mapped files are opened only for their segments, and need no numpy.
        from tracer.binary.elf.symbols import SymbolTable

        return SymbolTable(self)

    @cached_property
    def sections(self) -> tuple[Section, ...]:
        if not self._sections_offset:
            return ()
        if self._section_header_size != _SECTION_HEADER.size:
            raise self.bad("its section headers have the wrong size")
        # A count that does not fit the file header is kept in the first section header.
        count = self._section_count or self._read_sections(1)[0].size
        if count > _MAX_SECTIONS:
            raise self.bad(f"it claims {count} sections")
        return self._read_sections(count)

    def section_named(self, name: str) -> Section | None:
        wanted = name.encode() + b"\0"
        for section in self.sections:
            if self._section_names.startswith(wanted, section.name_offset):
                return section
        return None

    def markers(self) -> list[Marker]:
        notes = self.section_named(".note.stapsdt")
        if notes is None or notes.type != _SHT_NOTE:
            return []
        base = self.section_named(".stapsdt.base")
        markers = []
        for owner, kind, body in self._notes(notes):
            if (owner, kind) != (b"stapsdt\0", _NT_STAPSDT):
                continue
            texts = body[_MARKER_ADDRESSES.size :].split(b"\0", 3)
            if len(texts) < 4:
                raise self.bad("a USDT note is cut short")
            address, linked_base, semaphore = _MARKER_ADDRESSES.unpack_from(body)
            # Prelinking moves the sections but does not rewrite the notes.
            shift = base.address - linked_base if base and linked_base else 0
            provider, name, arguments = map(decode, texts[:3])
            markers.append(
                Marker(provider, name, address + shift, semaphore and semaphore + shift, arguments)
            )
        return markers

    def status_now(self) -> os.stat_result:
        return self.guarded(lambda: os.fstat(self.fd))

    def guarded(self, read: Callable[[], slow_mounts.Result]) -> slow_mounts.Result:
        """Run what reads this file, within the thread's time limit for slow mounts."""
        try:
            return read() if self._is_local else slow_mounts.call(self._status.st_dev, read)
        except OSError as error:
            raise self.bad(f"reading failed ({error.strerror})") from error

    def _read_headers(self) -> None:
        if not stat.S_ISREG(self._status.st_mode):
            raise self.bad("it is not a regular file")
        if self._status.st_size < 4 or self.read_at_offset(0, 4) != b"\x7fELF":
            raise self.bad("it is not an ELF file")
        header = _HEADER.unpack(self.read_at_offset(0, _HEADER.size))
        ident, file_type, processor, table_offset, _, entry_size, count = header[:7]
        self._sections_offset: int = header[4]
        self._section_header_size: int = header[7]
        self._section_count: int = header[8]
        self._section_names_index: int = header[9]
        if ident[4:6] != _ELF64_LITTLE_ENDIAN or processor != machine.ELF_MACHINE:
            raise self.bad(f"it is not built for {machine.NAME}")
        if file_type not in (_ET_EXEC, _ET_DYN):
            raise self.bad("it is neither an executable nor a shared library")
        if entry_size != _PROGRAM_HEADER.size or count > _MAX_PROGRAM_HEADERS:
            raise self.bad("its program headers are corrupt")
        self._read_segments(self.read_at_offset(table_offset, count * entry_size))

    def _read_segments(self, table: bytes) -> None:
        loaded = []
        for kind, flags, offset, vaddr, filesz, memsz in _PROGRAM_HEADER.iter_unpack(table):
            segment = Segment(
                vaddr, offset, filesz, memsz, bool(flags & _PF_X), bool(flags & _PF_W)
            )
            if kind == _PT_LOAD:
                if filesz:
                    self.require_range(offset, filesz)
                if filesz > memsz or vaddr + memsz >= _ADDRESS_LIMIT:
                    raise self.bad("a segment is corrupt")
                loaded.append(segment)
            elif kind == _PT_DYNAMIC:
                self._dynamic = segment
            elif kind == _PT_GNU_EH_FRAME:
                self.eh_frame_header = segment
        if not loaded:
            raise self.bad("it has nothing to load")
        self.segments = tuple(loaded)

    def _read_sections(self, count: int) -> tuple[Section, ...]:
        table = self.read_at_offset(self._sections_offset, count * _SECTION_HEADER.size)
        return tuple(map(Section._make, _SECTION_HEADER.iter_unpack(table)))

    @cached_property
    def _section_names(self) -> bytes:
        index = self._section_names_index
        if index == _SHN_XINDEX:
            index = self.sections[0].link
        if index >= len(self.sections):
            raise self.bad("its section names are missing")
        return self._read_metadata(self.sections[index]) if index else b""

    def _read_metadata(self, section: Section) -> bytes:
        if section.size > _MAX_METADATA:
            raise self.bad(f"it claims a table of {section.size} bytes")
        return self.read_at_offset(section.offset, section.size)

    def _notes(self, section: Section) -> Iterator[tuple[bytes, int, bytes]]:
        content = self._read_metadata(section)
        position = 0
        while position + _NOTE_HEADER.size <= len(content):
            owner_size, body_size, kind = _NOTE_HEADER.unpack_from(content, position)
            owner = position + _NOTE_HEADER.size
            body = owner + (owner_size + 3 & ~3)
            if body + body_size > len(content):
                raise self.bad("a note is cut short")
            yield content[owner : owner + owner_size], kind, content[body : body + body_size]
            position = body + (body_size + 3 & ~3)
