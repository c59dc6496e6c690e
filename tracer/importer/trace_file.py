"""Reads a trace a run of events at a time, so that a file of any size takes little memory.

The text is cut where an event seems to end, and each run is parsed as an array. A cut inside a
string or a nested value leaves invalid JSON, so the parser itself proves the cuts.
"""

import gzip
import itertools
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Raw, field
from typing_extensions import Self

from tracer.model.errors import TracerError
from tracer.model.text import decode

RUN_BYTES = 2 << 20
MAX_EVENT_BYTES = 32 << 20  # also of all that comes before the events
_MAX_FALSE_CUTS = 8  # in one event

_OPENING = re.compile(rb'"traceEvents"\s*:\s*\[')
_BARE_ARRAY = re.compile(rb"\s*\[(?=\s*\{)")  # as torch wrote before 1.8
_CUT = re.compile(rb'(?<=\})\s*,\s*(?=\{\s*"(?:ph|name|cat|args|bp|ts|dur|pid|tid)"\s*:)')
_EVENT_END = re.compile(rb"\}(?=\s*(?:[,\]]|\Z))")
_ARRAY_END = re.compile(rb"(?:\A|\})\s*\]")
# What some releases write although JSON does not allow it.
_NO_VALUE = re.compile(rb'":\s*(?:-?(?:inf|nan|NaN|Infinity)\s*)?(?=[,}])')
_STRAY_BACKSLASH = re.compile(rb'(\\["\\/bfnrt]|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4})|\\')
_CONTROLS_TO_SPACES = bytes.maketrans(bytes(range(32)), b" " * 32)
_EXPORT = "Give what `export_chrome_trace` or `tensorboard_trace_handler` wrote, gzipped or not."
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh": "compressed with bzip2",
    b"\x1f\x8b": "gzipped twice",
    b"\x80": "a pickle, such as a memory snapshot",
    b"SQLite format": "an SQLite database",
    b"version https://git-lfs": "a Git LFS pointer, not the file itself",
    b"\xff\xfe": "in UTF-16, not UTF-8",
    b"<": "HTML or XML",
}

_Integer = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_NULL = Raw(b"null")


class Arguments(msgspec.Struct, frozen=True, gc=False):
    """The `args` that matter. Those left raw are parsed once for each distinct value."""

    correlation: _Integer = -1
    sequence: _Integer = field(name="Sequence number", default=-1)
    forward_thread: _Integer = field(name="Fwd thread id", default=0)
    dims: Raw = field(name="Input Dims", default=_NULL)
    old_dims: Raw = field(name="Input dims", default=_NULL)
    types: Raw = field(name="Input type", default=_NULL)
    values: Raw = field(name="Concrete Inputs", default=_NULL)
    call_stack: Raw = field(name="Call stack", default=_NULL)
    device: Raw = _NULL
    stream: Raw = _NULL
    grid: Raw = _NULL
    block: Raw = _NULL
    bytes: Raw = _NULL
    name: Raw = _NULL
    address: _Integer = field(name="Addr", default=0)
    size: _Integer = field(name="Bytes", default=0)
    device_type: _Integer = field(name="Device Type", default=0)
    device_id: _Integer = field(name="Device Id", default=-1)
    allocated: _Integer = field(name="Total Allocated", default=-1)
    reserved: _Integer = field(name="Total Reserved", default=-1)


class Event(msgspec.Struct, gc=False):
    """One entry of `traceEvents`."""

    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = ""
    tid: int | str = ""
    ts: Raw = _NULL  # microseconds, with more digits than a float holds
    dur: float = 0.0
    args: Arguments = Arguments()


_parse_events = msgspec.json.Decoder(list[Event], strict=False).decode


class NotATrace(TracerError):
    """A file is something else."""

    def __init__(self, path: Path, why: str) -> None:
        super().__init__(f"{path} is not a trace of torch.profiler: {why}.", _EXPORT)


class TraceFile:
    """An open trace. Its attributes are complete once `runs` has ended."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.about: dict[str, object] = {}  # the members beside `traceEvents`
        self.is_cut_short = False
        self.unreadable = 0  # events
        self._closing = b"}"
        try:
            self._file = path.open("rb")
        except OSError as error:
            raise self._unreadable(error) from error
        try:
            is_gzipped = self._file.peek(2).startswith(b"\x1f\x8b")
            self._stream = gzip.GzipFile(fileobj=self._file) if is_gzipped else self._file
            self._text = self._read_head()
        except BaseException:
            self._file.close()
            raise

    def runs(self) -> Iterator[list[Event]]:
        text = self._text
        while more := self._read():
            # Only the text before `more` is cut, which keeps what follows the events in one piece.
            if cut := _last_cut(text):
                yield self._parse(text[: cut.start()])
                text = text[cut.end() :]
            elif len(text) > MAX_EVENT_BYTES:
                raise NotATrace(self.path, f"an event is longer than {MAX_EVENT_BYTES >> 20} MB")
            text += more
        if cut := _last_cut(text):
            yield self._parse(text[: cut.start()])
            text = text[cut.end() :]
        yield self._parse_end(text)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _read(self) -> bytes:
        parts, size = [], 0
        try:
            while size < RUN_BYTES and not self.is_cut_short:
                if not (part := self._stream.read1(RUN_BYTES - size)):
                    break
                parts.append(part)
                size += len(part)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self.is_cut_short = True
        except OSError as error:
            raise self._unreadable(error) from error
        return b"".join(parts)

    def _read_head(self) -> bytes:
        text = self._read().removeprefix(b"\xef\xbb\xbf")
        if bare := _BARE_ARRAY.match(text):
            self._closing = b"]"
            return text[bare.end() :]
        if not text.lstrip().startswith(b"{"):
            raise NotATrace(self.path, self._what_else(text))
        while not (opening := _OPENING.search(text)):
            if len(text) > MAX_EVENT_BYTES or not (more := self._read()):
                is_whole = len(text) > MAX_EVENT_BYTES or text.rstrip().endswith(b"}")
                why = 'it has no "traceEvents"' if is_whole else "it ends before its first event"
                raise NotATrace(self.path, why)
            text += more
        self._add_members(text[: opening.end()] + b"]}")
        return text[opening.end() :]

    def _what_else(self, text: bytes) -> str:
        if not text.strip():
            return "its gzip data is damaged" if self.is_cut_short else "it is empty"
        if text[257:262] == b"ustar":
            return "it is a tar archive"
        known = (what for start, what in _OTHER_FORMATS.items() if text.startswith(start))
        return f"it is {next(known, 'not a JSON object with events')}"

    def _add_members(self, text: bytes) -> None:
        try:
            self.about |= msgspec.json.decode(_repaired(text), type=dict[str, object])
        except (ValueError, RecursionError):
            # Metadata that a user added is written unchecked, and must not cost the clock or rank.
            for name in ("baseTimeNanoseconds", "distributedInfo", "host_name"):
                value = rb'\d{1,19}|"[\w.-]{1,255}"|\{[^{}]*?"rank":\s*(\d{1,9})'
                if found := re.search(rb'"%b":\s*(%b)' % (name.encode(), value), text):
                    rank = found[2] and {"rank": int(found[2])}
                    self.about[name] = rank or msgspec.json.decode(found[1])

    def _parse(self, text: bytes) -> list[Event]:
        if (events := _parsed(text)) is not None:
            return events
        pieces, events, at = _CUT.split(text), [], 0
        while at < len(pieces):
            for until in range(at + 1, min(at + _MAX_FALSE_CUTS, len(pieces)) + 1):
                if found := _parsed(b",".join(pieces[at:until])):
                    events += found
                    at = until
                    break
            else:
                self.unreadable += 1
                at += 1
        return events

    def _parse_end(self, text: bytes) -> list[Event]:
        """Parse the last event, and the members that follow the array."""
        for end in itertools.islice(_EVENT_END.finditer(text), _MAX_FALSE_CUTS):
            if events := _parsed(text[: end.end()]):
                rest = text[end.end() :].lstrip(b", \t\r\n")
                break
        else:
            closing = _ARRAY_END.search(text)
            events, rest = [], text[closing.end() - 1 :] if closing else b""
            self.unreadable += bool(closing and closing.start())
        if rest.startswith(b"]"):
            self._add_members(b'{"traceEvents": [' + rest)
        self.is_cut_short |= not (rest.startswith(b"]") and rest.rstrip().endswith(self._closing))
        return events

    def _unreadable(self, error: OSError) -> TracerError:
        return TracerError(f"Cannot read {self.path}: {error.strerror}.", _EXPORT)


def _last_cut(text: bytes) -> re.Match[bytes] | None:
    for start in (max(len(text) - 8192, 0), 0):
        if cuts := list(_CUT.finditer(text, start)):
            return cuts[-1]
    return None


def _parsed(text: bytes) -> list[Event] | None:
    for repair in (bytes, _repaired):
        try:
            return _parse_events(b"[%b]" % repair(text))
        except (ValueError, RecursionError):
            continue
    return None


def _repaired(text: bytes) -> bytes:
    text = _NO_VALUE.sub(b'": null', decode(text).encode().translate(_CONTROLS_TO_SPACES))
    return _STRAY_BACKSLASH.sub(lambda match: match[1] or b"\\\\", text)
