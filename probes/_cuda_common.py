"""What the probes of CUDA, NCCL and NVTX share."""

from tracer.binary.elf import ElfFile

DEFAULT_STREAM, _LEGACY_STREAM, PER_THREAD_STREAM = 0, 1, 2
_MOST_CAPTURES = 1024


def has_device_code(elf: ElfFile) -> bool:
    """Only such a file is searched for a static runtime. The driver sees the others' calls."""
    return elf.section_named(".nv_fatbin") is not None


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
        if stream != DEFAULT_STREAM and len(self._streams) < _MOST_CAPTURES:
            self._streams.add(stream)

    def end(self, stream: int) -> None:
        self._streams.discard(stream)

    def attrs(self, stream: int) -> dict[str, str]:
        if not self._streams or stream == DEFAULT_STREAM:
            return {}
        # Another stream may have joined through an event, and each thread has its own stream 2.
        is_certain = stream in self._streams and stream != PER_THREAD_STREAM
        return {"graph": "captured" if is_certain else "unknown"}
