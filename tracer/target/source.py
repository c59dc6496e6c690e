"""The text of a target's source files."""

import codecs
import hashlib
import re
import tokenize
import weakref
from collections import OrderedDict

from tracer.model.text import decode, valid
from tracer.target.files import FileView
from tracer.target.process import Process

MAX_FILE_BYTES = 4 << 20
MAX_LINE_LENGTH = 500
_CACHED_FILES = 64
_CACHED_LINES = 50_000
_CACHED_BYTES = 4 << 20

_LIBRARY_CODE = re.compile(
    r"^<frozen |(^|/)(site|dist)-packages/|(^|/)lib(64)?/python3(\.\d+t?/|\d+\.zip/)"
)


def is_user_code(path: str) -> bool:
    """False for installed packages and the standard library."""
    return not _LIBRARY_CODE.search(path)


class SourceFiles:
    """Create it while the process lives; it goes on working afterwards."""

    def __init__(self, process: Process) -> None:
        self._view = FileView(process)
        self._started_ns = process.started_ns() or 0
        self._cache: OrderedDict[bytes, _Text] = OrderedDict()

    def close(self) -> None:
        self._view.close()
        self._cache.clear()

    def absolute(self, path: bytes) -> bytes:
        """`path` from the target's root. A name such as `<string>` stays as it is."""
        return self._view.absolute(path) if _names_a_file(path) else path

    def line(self, path: bytes, line: int, is_generated: bool = False) -> str | None:
        """Stripped. None also if the file is newer than the process, which may run other text,
        unless the process is known to have generated it."""
        text = self._load(path)
        return text.line(line) if text and (is_generated or not text.is_newer) else None

    def text(self, path: bytes) -> str | None:
        """The whole file, with a line feed wherever Python ends a line. None as for `line`."""
        text = self._load(path)
        return text.whole() if text and text.lines and not text.is_newer else None

    def _load(self, path: bytes) -> "_Text | None":
        if not _names_a_file(path):
            return None
        if path not in self._cache:
            file = self._view.read(path, MAX_FILE_BYTES)
            is_newer = bool(file and file.changed_ns > self._started_ns)
            self._remember(path, _shared_text(file.content if file else b"", is_newer))
        self._cache.move_to_end(path)
        return self._cache[path]

    def _remember(self, path: bytes, text: "_Text") -> None:
        self._cache[path] = text
        while len(self._cache) > 1 and (
            len(self._cache) > _CACHED_FILES
            or sum(kept.size for kept in self._cache.values()) > _CACHED_BYTES
            or sum(len(kept.lines) for kept in self._cache.values()) > _CACHED_LINES
        ):
            self._cache.popitem(last=False)


class _Text:
    def __init__(self, content: bytes, is_newer: bool) -> None:
        self.is_newer = is_newer
        self.size = len(content)
        # Unlike str, bytes splits only where Python's tokenizer does.
        self.lines = content.removeprefix(codecs.BOM_UTF8).splitlines()
        try:
            self.encoding = tokenize.detect_encoding(iter(self.lines).__next__)[0]
        except (SyntaxError, ValueError):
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


_texts: weakref.WeakValueDictionary[tuple[bytes, bool], _Text] = weakref.WeakValueDictionary()


def _shared_text(content: bytes, is_newer: bool) -> _Text:
    """One for all processes. It goes by content, so none gets what it could not read itself."""
    key = (hashlib.blake2b(content).digest(), is_newer)
    return _texts.get(key) or _texts.setdefault(key, _Text(content, is_newer))


def _names_a_file(path: bytes) -> bool:
    return bool(path) and not (path.startswith(b"<") and path.endswith(b">"))
