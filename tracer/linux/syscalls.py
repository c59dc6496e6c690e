"""The bpf system call. Failures are `OSError`s."""

import ctypes
import os
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from tracer.linux.libc import syscall

_MAP_CREATE, _MAP_LOOKUP, _MAP_UPDATE, _MAP_DELETE, _MAP_NEXT_KEY, _PROGRAM_LOAD = range(6)
_TEST_RUN, _RAW_TRACEPOINT_OPEN, _BTF_LOAD, _MAP_UPDATE_BATCH, _LINK_CREATE = 10, 17, 18, 26, 28

HASH, ARRAY, LRU_HASH, RING = 1, 2, 9, 27
MMAPABLE = 1 << 10
UPROBE_PROGRAM, PERF_PROGRAM, RAW_TRACEPOINT_PROGRAM = 2, 7, 17
ATTACH_PERF_EVENT, ATTACH_UPROBE_MULTI = 41, 48

_LOG_STATISTICS = 4  # and errors; at the usual level, each instruction would fill the log


def _attributes(layout: str, *fields: Any) -> Any:
    """A packed `bpf_attr`. A ctypes object among `fields` stands for its address."""
    plain = (f if isinstance(f, int | bytes) else ctypes.addressof(f) for f in fields)
    return _buffer(struct.pack("=" + layout, *plain))


def _bpf(command: int, layout: str, *fields: Any) -> int:
    attributes = _attributes(layout, *fields)
    return syscall("bpf", command, attributes, len(attributes))


def _buffer(data: bytes) -> Any:
    return ctypes.create_string_buffer(data, len(data))


def _words(values: Sequence[int]) -> Any:
    return _buffer(struct.pack(f"{len(values)}Q", *values))


def create_map(name: str, kind: int, key: int, value: int, entries: int, flags: int = 0) -> int:
    return _bpf(_MAP_CREATE, "7I15sx", kind, key, value, entries, flags, 0, 0, name.encode())


def lookup(map_fd: int, key: int, value_type: Any) -> Any:
    """None if there is none. Keys have 32 or 64 bits; the map takes as many as it needs."""
    value = value_type()
    try:
        _bpf(_MAP_LOOKUP, "I4xQQQ", map_fd, ctypes.c_uint64(key), value, 0)
    except FileNotFoundError:
        return None
    return value


def update(map_fd: int, key: int, value: Any, *, existing: bool = False) -> None:
    _bpf(_MAP_UPDATE, "I4xQQQ", map_fd, ctypes.c_uint64(key), value, 2 if existing else 0)


def update_many(map_fd: int, keys: Sequence[int], values: bytes) -> None:
    """Store packed values under 64-bit keys."""
    _bpf(_MAP_UPDATE_BATCH, "4QII2Q", 0, 0, _words(keys), _buffer(values), len(keys), map_fd, 0, 0)


def delete(map_fd: int, key: int) -> None:
    try:
        _bpf(_MAP_DELETE, "I4xQ", map_fd, ctypes.c_uint64(key))
    except FileNotFoundError:
        return


def items(map_fd: int, value_type: Any) -> Iterator[tuple[int, Any]]:
    """The entries of a map, which may change meanwhile."""
    keys: set[int] = set()  # the walk starts over when its current key is deleted
    key = ctypes.c_uint64()
    try:
        _bpf(_MAP_NEXT_KEY, "I4xQQ", map_fd, 0, key)
        while True:
            keys.add(key.value)
            _bpf(_MAP_NEXT_KEY, "I4xQQ", map_fd, key, key)
    except FileNotFoundError:
        pass
    for found in keys:
        if (value := lookup(map_fd, found, value_type)) is not None:
            yield found, value


def load_program(
    name: str,
    kind: int,
    code: bytes,
    attach_type: int = 0,
    btf: bytes = b"",
    functions: bytes = b"",
) -> int:
    """`functions` has each function's start and its type in `btf`, as two 32-bit numbers.

    Raises an `OSError` whose text ends with the verifier's last words.
    """

    def load(log: Any) -> int:
        logging = (_LOG_STATISTICS, len(log), log) if log else (0, 0, 0)
        # The kernel offers its helpers for reading memory only to programs that say "GPL".
        program = (kind, len(code) // 8, _buffer(code), _buffer(b"GPL\0"))
        types = (btf_fd, 8, _buffer(functions), len(functions) // 8)
        layout = "IIQQIIQ8x15sx4xI IIQI4x"
        return _bpf(_PROGRAM_LOAD, layout, *program, *logging, name.encode(), attach_type, *types)

    btf_fd = _bpf(_BTF_LOAD, "Q8xI12x", _buffer(btf), len(btf)) if btf else 0
    log = None
    try:
        try:
            return load(log)
        except OSError:
            log = ctypes.create_string_buffer(1 << 16)
        return load(log)
    except OSError as error:
        words = " ".join(log.value.decode(errors="replace").splitlines()[-4:]) if log else ""
        raise OSError(error.errno, f"{error.strerror} {words}".strip()) from None
    finally:
        if btf:
            os.close(btf_fd)


def run_program(program: int, *arguments: int) -> int:
    """Run a raw tracepoint program in this thread, and return its result."""
    context = _words(arguments)
    attributes = _attributes("I36xI4xQ24x", program, len(context), context)
    syscall("bpf", _TEST_RUN, attributes, len(attributes))
    return int.from_bytes(attributes.raw[4:8], "little")


def link_tracepoint(program: int, name: str) -> int:
    return _bpf(_RAW_TRACEPOINT_OPEN, "QI4x", _buffer(name.encode() + b"\0"), program)


def link_perf_event(program: int, event: int, cookie: int = 0) -> int:
    return _bpf(_LINK_CREATE, "4IQ", program, event, ATTACH_PERF_EVENT, 0, cookie)


def link_uprobes(
    program: int,
    path: str,
    offsets: Sequence[int],
    semaphores: Sequence[int],
    cookie: int,
    pid: int,
) -> int:
    arrays = _words(offsets), _words(semaphores), _words([cookie] * len(offsets))
    target = (program, 0, ATTACH_UPROBE_MULTI, 0, _buffer(path.encode() + b"\0"))
    return _bpf(_LINK_CREATE, "4I4QIIi4x", *target, *arrays, len(offsets), 0, pid)
