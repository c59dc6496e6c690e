"""The text of a target's source files."""

import codecs
import hashlib
import io
import logging
import re
import struct
import tokenize
import weakref
import zipfile
import zlib
from collections import OrderedDict

from tracer.model.log import ignoring
from tracer.model.text import decode, valid
from tracer.target.files import File, FileView
from tracer.target.process import Process

MAX_FILE_BYTES = 4 << 20
MAX_LINE_LENGTH = 500
_MAX_ARCHIVE_BYTES = 16 << 20
_CACHED_FILES = 64
_CACHED_LINES = 50_000
_CACHED_BYTES = 4 << 20

_IN_ARCHIVE = re.compile(rb"(.+\.(?:zip|pyz|egg|whl|pex|par))/(.+)")
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    RuntimeError,
    ValueError,
    struct.error,
    OverflowError,
)

_log = logging.getLogger(__name__)


class SourceFiles:
    """Reads a target's source files, also from zip archives.

    Create it while the process lives; it goes on working afterwards.
    """

    def __init__(self, process: Process) -> None:
        self._view = FileView(process)
        self._started_ns = process.started_ns() or 0
        self._cache: OrderedDict[bytes, Text] = OrderedDict()
        self._archive: tuple[bytes, zipfile.ZipFile, int] | None = None  # the last one opened

    def close(self) -> None:
        self._view.close()
        self._cache.clear()
        self._archive = None

    def absolute(self, path: bytes) -> bytes:
        """`path` from the target's root. A name such as `<string>` stays as it is."""
        return self._view.absolute(path) if names_a_file(path) else path

    def line(self, path: bytes, line: int, may_be_newer: bool = False) -> str | None:
        """Stripped. None also if the file is newer than the process, which may run other text,
        unless `may_be_newer`, as for one that the process generated."""
        text = self._load(path)
        return text.line(line) if text and (may_be_newer or not text.is_newer) else None

    def text(self, path: bytes, may_be_newer: bool = False) -> str | None:
        """The whole file, with a line feed wherever Python ends a line. None as for `line`."""
        text = self._load(path)
        return text.whole() if text and text.lines and (may_be_newer or not text.is_newer) else None

    def has_text(self, path: bytes) -> bool:
        """Whether `text` would give any."""
        text = self._load(path)
        return bool(text and text.lines and not text.is_newer)

    def _load(self, path: bytes) -> "Text | None":
        if not names_a_file(path):
            return None
        if path not in self._cache:
            file = self._view.read(path, MAX_FILE_BYTES) or self._unzip(path)
            is_newer = bool(file and file.changed_ns > self._started_ns)
            self._remember(path, _shared_text(file.content if file else b"", is_newer))
        self._cache.move_to_end(path)
        return self._cache[path]

    def _unzip(self, path: bytes) -> File | None:
        if not (match := _IN_ARCHIVE.fullmatch(path)):
            return None
        with ignoring(_log, *_ZIP_ERRORS):
            if self._archive is None or self._archive[0] != match[1]:
                if (file := self._view.read(match[1], _MAX_ARCHIVE_BYTES)) is None:
                    return None
                self._archive = match[1], zipfile.ZipFile(io.BytesIO(file.content)), file.changed_ns
            _, archive, changed_ns = self._archive
            member = archive.getinfo(decode(match[2]))
            # Python imports no other methods, and zipfile does not bound what they expand to.
            is_plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if is_plain and member.file_size <= MAX_FILE_BYTES:
                with archive.open(member) as opened:
                    return File(opened.read(MAX_FILE_BYTES), changed_ns)
        return None

    def _remember(self, path: bytes, text: "Text") -> None:
        self._cache[path] = text
        while len(self._cache) > 1 and (
            len(self._cache) > _CACHED_FILES
            or sum(kept.size for kept in self._cache.values()) > _CACHED_BYTES
            or sum(len(kept.lines) for kept in self._cache.values()) > _CACHED_LINES
        ):
            self._cache.popitem(last=False)


class Text:
    """Source code, split into lines as Python does."""

    def __init__(self, content: bytes, is_newer: bool = False, encoding: str = "") -> None:
        self.is_newer = is_newer
        self.size = len(content)
        # Unlike str, bytes splits only where Python's tokenizer does.
        self.lines = content.removeprefix(codecs.BOM_UTF8).splitlines()
        try:
            self.encoding = encoding or tokenize.detect_encoding(iter(self.lines).__next__)[0]
        except (SyntaxError, ValueError):
            _log.debug("a source file names no known encoding", exc_info=True)
            self.encoding = "utf-8"

    def line(self, number: int) -> str | None:
        if not 1 <= number <= len(self.lines):
            return None
        text = self._decode(self.lines[number - 1].strip()[: 8 * MAX_LINE_LENGTH])
        return text if len(text) <= MAX_LINE_LENGTH else text[: MAX_LINE_LENGTH - 1] + "…"

    def whole(self) -> str:
        return self._decode(b"\n".join(self.lines))

    def _decode(self, raw: bytes) -> str:
        try:
            return valid(raw.decode(self.encoding, "backslashreplace"))
        except (LookupError, ValueError):  # the cookie names a codec that is not for text
            return decode(raw)


_texts: weakref.WeakValueDictionary[tuple[bytes, bool], Text] = weakref.WeakValueDictionary()


def _shared_text(content: bytes, is_newer: bool) -> Text:
    """One for all processes. It goes by content, so none gets what it could not read itself."""
    key = (hashlib.blake2b(content).digest(), is_newer)
    return _texts.get(key) or _texts.setdefault(key, Text(content, is_newer))


def names_a_file(path: bytes) -> bool:
    """False for a name such as `<string>` or `<eval_with_key>.3`."""
    return bool(path) and not path.startswith(b"<")
