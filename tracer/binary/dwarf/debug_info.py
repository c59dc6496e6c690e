"""Source files and lines of native code, where there is DWARF. Addresses are the file's own.

libdw is C, allocates what a file claims and opens the files that it names. So it reads in a child
without rights, lines.py, of which none outlives its question.
"""

import fnmatch
import json
import logging
import os
import re
import subprocess
import sys
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tracer.binary.dwarf import libdw
from tracer.binary.elf.file import BadElf, ElfFile
from tracer.binary.elf.symbols import Symbol
from tracer.model.errors import TracerError
from tracer.model.text import printable, valid

_log = logging.getLogger(__name__)

DEBUG_FOLDER = "/usr/lib/debug"
MAX_CACHED = 8192
_MAX_PATH = 4096
_TIMEOUT_S = {"lines": 10, "entries": 120}
_READER = Path(__file__).with_name("lines.py")
_SHT_NOBITS = 8
_BUILD_ID_NOTE = re.compile(rb"\x04\0\0\0....\x03\0\0\0GNU\0(.{2,64})", re.DOTALL)
_WHOLE_FILE = -1  # in place of an address: reading the file failed, and is not tried again

Source = tuple[str, int]

_cache: OrderedDict[tuple[str, int], Source | None] = OrderedDict()
_cache_lock = threading.Lock()


def sources_of(elf: ElfFile, addresses: Iterable[int]) -> dict[int, Source]:
    """The path and line of those that have one; for inlined code, those of what was inlined.

    Many cost hardly more than one. Never raises.
    """
    identity = elf.identity
    with _cache_lock:
        if (identity, _WHOLE_FILE) in _cache:
            return {}
        wanted = {address for address in addresses if elf.is_code(address)}
        known = {at: _cache[identity, at] for at in wanted if (identity, at) in _cache}
    if missing := sorted(wanted - known.keys()):
        try:
            with _file_with_lines(elf) as debug:
                if debug is None:
                    return {}
                found = _ask(debug, "lines", missing)
            known |= {address: found.get(address) for address in missing}
        except BadElf:
            _log.debug("no source lines for %s", elf.path, exc_info=True)
            known[_WHOLE_FILE] = None
        except OSError:  # no child can be started now
            _log.debug("no source lines for %s this time", elf.path, exc_info=True)
    with _cache_lock:
        for address, source in known.items():
            _cache[identity, address] = source
            _cache.move_to_end((identity, address))
        while len(_cache) > MAX_CACHED:
            _cache.popitem(last=False)
    return {address: source for address, source in known.items() if source}


def functions_under(elf: ElfFile, glob_or_directory: str, limit: int) -> list[Symbol] | None:
    """True function entries defined in those source files, by address. None without DWARF.

    A relative pattern may begin at any folder of a path. Raises `BadElf` if the DWARF is unusable.
    """
    with _file_with_lines(elf) as debug:
        if debug is None:
            return None
        libdw.load()  # for its message, if it is not installed
        functions = elf.symbols.functions(b"")
        try:
            sources = _ask(debug, "entries", [function.address for function in functions])
        except OSError as error:
            raise elf.bad(f"its debug information cannot be read ({error.strerror})") from None
    paths = set(filter(_path_pattern(glob_or_directory).match, {p for p, _ in sources.values()}))
    addresses = {address for address, (path, _) in sources.items() if path in paths}
    found = [function for function in functions if function.address in addresses]
    if len(found) > limit:
        raise TracerError(
            f"'{printable(glob_or_directory)}' holds {len(found)} functions of "
            f"{printable(elf.path)}, and the limit is {limit}.",
            "Name a deeper directory, or a single file.",
        )
    return found


def _path_pattern(glob_or_directory: str) -> re.Pattern[str]:
    given = os.path.normpath(glob_or_directory)
    literal = re.sub(r"[*?[]", r"[\g<0>]", given)  # a real folder's name may have brackets
    starts = [""] if given.startswith("/") else ["", "*/"]
    globs = (
        start + form
        for start in starts
        for text in {given, literal}
        for form in (text, text.rstrip("/") + "/*")
    )
    return re.compile("|".join(map(fnmatch.translate, globs)))


@contextmanager
def _file_with_lines(elf: ElfFile) -> Iterator[ElfFile | None]:
    if _has_lines(elf):
        elf.require_unchanged()
        yield elf
    elif (separate := _open_by_build_id(elf)) is None:
        yield None
    else:
        with separate:
            # Files that differ can share a build id, as after patchelf.
            fits = _has_lines(separate) and _code_extent(separate) == _code_extent(elf)
            yield separate if fits else None


def _has_lines(elf: ElfFile) -> bool:
    section = elf.section_named(".debug_line") or elf.section_named(".zdebug_line")
    return section is not None and section.type != _SHT_NOBITS and section.size > 0


def _code_extent(elf: ElfFile) -> tuple[int, int] | None:
    text = elf.section_named(".text")
    return (text.address, text.size) if text else None


def _open_by_build_id(elf: ElfFile) -> ElfFile | None:
    if (section := elf.section_named(".note.gnu.build-id")) is None:
        return None
    note = _BUILD_ID_NOTE.fullmatch(elf.read_at_offset(section.offset, min(section.size, 128)))
    if note is None:
        return None
    path = f"{DEBUG_FOLDER}/.build-id/{note[1][:1].hex()}/{note[1][1:].hex()}.debug"
    try:
        return ElfFile(os.open(path, os.O_RDONLY | os.O_NONBLOCK), path)
    except (OSError, BadElf) as error:
        _log.debug("no separate debug file for %s: %s", elf.path, error)
        return None


def _ask(elf: ElfFile, question: str, addresses: list[int]) -> dict[int, Source]:
    timeout_s = _TIMEOUT_S[question]
    # A file and not a pipe, so that the child's limit on file size bounds the answer.
    with open(os.memfd_create("dwarf-lines"), "w+b") as answer:
        try:
            subprocess.run(
                [sys.executable, "-ISB", _READER, str(elf.fd), question, str(timeout_s)],
                input=json.dumps(addresses).encode(),
                stdout=answer,
                stderr=subprocess.DEVNULL,
                pass_fds=[elf.fd],
                env={key: value for key, value in os.environ.items() if key == "LD_LIBRARY_PATH"},
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
                timeout=timeout_s,
                check=True,
            )
            answer.seek(0)
            return _parse(answer.read())
        except subprocess.TimeoutExpired:
            raise elf.bad(f"reading its debug information takes over {timeout_s} s") from None
        except (subprocess.CalledProcessError, ValueError, TypeError, RecursionError):
            raise elf.bad("its debug information is corrupt or too large") from None


def _parse(answer: bytes) -> dict[int, Source]:
    """Raises ValueError or TypeError: a child that a file has led astray may write anything."""
    sources = {}
    for path, rows in dict(json.loads(answer)).items():
        shown = valid(path)
        for address, line in rows:
            if type(address) is int and type(line) is int and len(shown) <= _MAX_PATH:
                sources[address] = shown, line
    return sources
