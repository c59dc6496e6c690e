"""What the probes of CUDA, NCCL and NVTX share."""

from tracer.binary.elf.file import ElfFile
from tracer.spec import SAME, Code, Field, Reader, Value

DEFAULT_STREAM, _LEGACY_STREAM, PER_THREAD_STREAM = 0, 1, 2
LONGEST_STRING = 1 << 14
_MAX_CAPTURES = 1024
_PAGE = 4096


def has_device_code(elf: ElfFile) -> bool:
    """Only such a file is searched for a static runtime. The driver sees the others' calls."""
    return elf.section_named(".nv_fatbin") is not None


def string_reader(address: Value) -> Reader:
    """The two fields that `string_read` takes."""
    return address.as_integer() + SAME.as_string()


def string_read(code: Code, address: Field | None, text: Field | None) -> Field | None:
    """A probe cannot read a literal whose page nothing has touched yet. That can be read later."""
    if text is None and address and (later := string_at(code, address.integer())):
        return Field(later, cut=False)
    return text


def string_at(code: Code, address: int) -> bytes:
    text = b""
    while address > 0 and len(text) < LONGEST_STRING:
        at = address + len(text)
        if not (more := code.read(at, _PAGE - at % _PAGE)):
            break
        text += more
        if b"\0" in more:
            return text.partition(b"\0")[0]
    return b""


def stream_of(handle: int, per_thread: bool = False) -> int:
    """One number for each stream: to the `_ptsz` functions, 0 means the thread's own."""
    if handle == DEFAULT_STREAM and per_thread:
        return PER_THREAD_STREAM
    return DEFAULT_STREAM if handle == _LEGACY_STREAM else handle


class Captures:
    """The streams of one process whose work is being recorded into a graph."""

    def __init__(self) -> None:
        self._streams: set[int] = set()

    def begin(self, stream: int) -> None:
        if stream != DEFAULT_STREAM and len(self._streams) < _MAX_CAPTURES:
            self._streams.add(stream)

    def end(self, stream: int) -> None:
        self._streams.discard(stream)

    def attrs(self, stream: int) -> dict[str, str]:
        if not self._streams or stream == DEFAULT_STREAM:
            return {}
        # Another stream may have joined through an event, and each thread has its own stream 2.
        is_certain = stream in self._streams and stream != PER_THREAD_STREAM
        return {"graph": "captured" if is_certain else "unknown"}
