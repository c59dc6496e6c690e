"""The ELF files whose code a process has mapped."""

import logging
import os
import stat
import weakref
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tracer.binary.elf.file import BadElf, ElfFile
from tracer.linux import slow_mounts
from tracer.model.log import ignoring
from tracer.model.text import decode
from tracer.target.maps import Mapping, read_maps
from tracer.target.process import Process

_log = logging.getLogger(__name__)

_PAGE = 4096
_ATTEMPTS = 4
_MAX_FILES = 2000  # each is held open

_Version = tuple[int, int, int, int]
_FileId = tuple[bytes, int]  # device and inode as maps shows them, which stat may not


class _OpenFile:
    """Shared by every process that maps the file, and closed when the last `Library` goes."""

    def __init__(self, elf: ElfFile, version: _Version) -> None:
        self.elf = elf
        self.version = version
        weakref.finalize(self, elf.close)

    def was_overwritten(self) -> bool:
        with ignoring(_log, BadElf):
            return _version(self.elf.status_now()) != self.version
        return False


_open_files: weakref.WeakValueDictionary[_Version, _OpenFile] = weakref.WeakValueDictionary()


@dataclass(eq=False)
class Library:
    """One load of a file. It stays usable after it is unloaded or the process has exited."""

    path: str  # as the target saw it when the library was found
    start: int
    end: int
    bias: int  # an address in the file + bias = the address in the process
    deleted: bool
    _file: _OpenFile = field(repr=False)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def elf(self) -> ElfFile:
        """The mapped file, whatever its path now leads to. Open as long as this object lives."""
        return self._file.elf


class Libraries:
    """The ELF files that a process has mapped.

    Empty until the first `refresh`. Iterates in order of address.
    """

    def __init__(self, process: Process) -> None:
        self._process = process
        self._files: dict[_FileId, _OpenFile] = {}
        self._loaded: dict[tuple[_OpenFile, int], Library] = {}
        self._sorted: list[Library] = []
        self.is_stalled = False  # a file's server did not answer, and may at the next refresh
        self.unreadable: dict[str, str] = {}
        """Why each file that is mapped as code but is not listed could not be used, by path."""

    def __iter__(self) -> Iterator[Library]:
        return iter(self._sorted)

    def __len__(self) -> int:
        return len(self._sorted)

    def at(self, address: int) -> Library | None:
        libraries = self._sorted
        index = bisect_right(libraries, address, key=lambda library: library.start) - 1
        return libraries[index] if index >= 0 and address < libraries[index].end else None

    def refresh(self) -> tuple[list[Library], list[Library]]:
        """(added, removed) since the last call. Nothing changes once the process is gone."""
        by_file = self._open_mapped_files()
        if not by_file:
            return [], []
        self._files = {key: file for key, file in self._files.items() if key in by_file}
        loaded = {}
        for key, file in self._files.items():
            first = by_file[key][0]
            for bias in load_biases(file.elf, by_file[key]):
                library = self._loaded.get((file, bias)) or _library(file, bias, first)
                library.deleted = first.deleted
                loaded[file, bias] = library
        removed = [library for key, library in self._loaded.items() if key not in loaded]
        added = [library for key, library in loaded.items() if key not in self._loaded]
        self._loaded = loaded
        self._sorted = sorted(loaded.values(), key=lambda library: library.start)
        return sorted(added, key=lambda library: library.start), removed

    def inherit(self, parent: "Libraries") -> None:
        """Start from those of the process that this one was forked from."""
        self._files, self._loaded = dict(parent._files), dict(parent._loaded)
        self._sorted = list(parent._sorted)

    def close(self) -> None:
        self._files, self._loaded, self._sorted = {}, {}, []

    def _open_mapped_files(self) -> dict[_FileId, list[Mapping]]:
        self._files = {key: file for key, file in self._files.items() if not file.was_overwritten()}
        self.is_stalled = False
        by_file = self._read_maps()
        for _ in range(_ATTEMPTS):
            wanted = {
                key: next(mapping for mapping in mappings if mapping.executable)
                for key, mappings in by_file.items()
                if key not in self._files
            }
            room = _MAX_FILES - len(self._files)
            opened = {
                key: self._open(mapping) if at < room else "The process maps too many files."
                for at, (key, mapping) in enumerate(wanted.items())
            }
            # A file is opened by its address, where another may have been mapped meanwhile.
            later = self._read_maps() if wanted else by_file
            if not later:
                self._files |= {k: file for k, file in opened.items() if not isinstance(file, str)}
                break
            by_file = later
            failures = {}
            for key, file in opened.items():
                if wanted[key] not in by_file.get(key, ()):
                    continue
                if isinstance(file, str):
                    failures[key] = file
                else:
                    self._files[key] = file
            self.unreadable = {decode(wanted[key].path): why for key, why in failures.items()}
            if all(key in self._files or key in failures for key in by_file):
                break
        return by_file

    def _read_maps(self) -> dict[_FileId, list[Mapping]]:
        """All mappings of the files that have an executable one."""
        by_file = defaultdict(list)
        for mapping in read_maps(self._process):
            if mapping.inode:
                by_file[mapping.device, mapping.inode].append(mapping)
        if not self._process.alive():  # the list may have been cut short
            return {}
        return {key: maps for key, maps in by_file.items() if any(m.executable for m in maps)}

    def _open(self, mapping: Mapping) -> _OpenFile | str:
        """The file, or why it cannot be used."""
        major, minor = (int(number, 16) for number in mapping.device.split(b":"))
        if major:  # a block device has no server
            return self._open_now(mapping)
        try:
            return slow_mounts.call(os.makedev(major, minor), lambda: self._open_now(mapping))
        except slow_mounts.NoAnswer:
            self.is_stalled = True
            return "Its file system does not answer."

    def _open_now(self, mapping: Mapping) -> _OpenFile | str:
        try:
            handle = self._locate(mapping)
            try:
                status = os.fstat(handle)
                if not stat.S_ISREG(status.st_mode):  # opening a device can have effects
                    return "It is not a regular file."
                version = _version(status)
                if (file := _open_files.get(version)) is None:
                    descriptor = os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK)
                    file = _OpenFile(ElfFile(descriptor, decode(mapping.path)), version)
                    _open_files[version] = file
                return file
            finally:
                os.close(handle)
        except BadElf as error:
            return error.cause
        except OSError as error:
            return f"{error.strerror}."

    def _locate(self, mapping: Mapping) -> int:
        try:
            name = f"map_files/{mapping.start:x}-{mapping.end:x}"
            return self._process.open_entry(name, os.O_PATH)
        except PermissionError:
            if mapping.deleted:
                raise
            # map_files needs CAP_SYS_ADMIN. The path will do if it still leads to that inode.
            handle = self._process.open_entry(f"root{os.fsdecode(mapping.path)}", os.O_PATH)
            if os.fstat(handle).st_ino != mapping.inode:
                os.close(handle)
                raise
            return handle


def load_biases(elf: ElfFile, mappings: Sequence[Mapping]) -> set[int]:
    """The bias of each load of `elf`, given all the mappings of that file.

    Code gives a bias only if the first segment, which loaders map first, agrees with it. So the
    answer is right while a load is under way, and a plain mmap of a part of the file is no load.
    """
    segments = [segment for segment in elf.segments if segment.filesz]
    if not segments:
        return set()
    first = min(segments, key=lambda segment: segment.vaddr)
    candidates = {
        mapping.start - mapping.offset + segment.offset - segment.vaddr
        for mapping in mappings
        if mapping.executable
        for segment in segments
        if segment.executable
        and segment.offset & -_PAGE <= mapping.offset < segment.offset + segment.filesz
    }
    return {
        bias
        for bias in candidates
        for mapping in mappings
        if mapping.start <= bias + first.vaddr < mapping.end
        and bias + first.vaddr - mapping.start == first.offset - mapping.offset
    }


def _library(file: _OpenFile, bias: int, mapping: Mapping) -> Library:
    start = min(segment.vaddr for segment in file.elf.segments) & -_PAGE
    end = max(segment.vaddr + segment.memsz for segment in file.elf.segments)
    return Library(decode(mapping.path), bias + start, bias + end, bias, mapping.deleted, file)


def _version(status: os.stat_result) -> _Version:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
