"""Perf events: timers and tracepoints for BPF programs, and one sample of a running thread."""

import ctypes
import fcntl
import logging
import mmap
import os
import struct

from tracer.arch import machine
from tracer.linux.libc import syscall

SOFTWARE, TRACEPOINT = 1, 2
CPU_CLOCK, TASK_CLOCK, PAGE_FAULTS, CONTEXT_SWITCHES, DUMMY = 0, 1, 2, 3, 9
DISABLED, EXCLUDE_KERNEL = 1 << 0, 1 << 5
INHERIT_TO_THREADS = 1 << 1 | 1 << 35

_SAMPLE_REGS_USER, _SAMPLE_STACK_USER = 1 << 12, 1 << 13
_FLAG_CLOEXEC = 8
_IOC_ENABLE, _IOC_DISABLE, _IOC_REFRESH = 0x2400, 0x2401, 0x2402
_RECORD_SAMPLE = 9
_ABI_64 = 2
_DATA_HEAD = 1024

_PERIOD_NS = 200_000  # long enough for the caller to start watching the thread
_STACK_BYTES = 65528  # the most that a record can hold
_RING_BYTES = 128 << 10
_REGISTERS = [machine.DWARF_NUMBERS[name] for name in machine.PERF_REGISTERS]
_REGISTER_BITS = sum(1 << bit for bit in machine.PERF_REGISTERS.values())
_ATTRIBUTES = struct.Struct("<IIQQQ8xQI28xQI36x")
_HEADER = struct.Struct("<IHH")
_SAMPLE = struct.Struct(f"<Q{len(_REGISTERS)}QQ")

_log = logging.getLogger(__name__)


def open_event(
    kind: int,
    config: int,
    *,
    tid: int = -1,
    cpu: int = -1,
    period: int = 0,
    flags: int = 0,
    copies_stack: bool = False,
) -> int:
    """Its descriptor. With `copies_stack`, each sample has registers and stack, and wakes us."""
    contents = _SAMPLE_REGS_USER | _SAMPLE_STACK_USER if copies_stack else 0
    sampling = (1, _REGISTER_BITS, _STACK_BYTES) if copies_stack else (0, 0, 0)
    packed = _ATTRIBUTES.pack(kind, _ATTRIBUTES.size, config, period, contents, flags, *sampling)
    attributes, no_group = ctypes.create_string_buffer(packed), -1
    return syscall("perf_event_open", attributes, tid, cpu, no_group, _FLAG_CLOEXEC)


def set_enabled(event: int, enabled: bool) -> None:
    fcntl.ioctl(event, _IOC_ENABLE if enabled else _IOC_DISABLE)


class PerfSample:
    """One sample of a running thread's registers and stack. A timer interrupt takes it, not a stop.

    Raises OSError where perf events are not allowed. The thread is untouched until `arm`.
    """

    def __init__(self, tid: int) -> None:
        try:
            self.fd = _open_timer(tid, DISABLED)
        except PermissionError:
            _log.debug("sampling thread %d outside the kernel only", tid, exc_info=True)
            self.fd = _open_timer(tid, DISABLED | EXCLUDE_KERNEL)
        try:
            self._ring = mmap.mmap(self.fd, mmap.PAGESIZE + _RING_BYTES)
        except OSError:
            os.close(self.fd)
            raise

    def close(self) -> None:
        self._ring.close()
        os.close(self.fd)

    def arm(self) -> bool:
        """Whether the thread is on a CPU now. `fd` turns readable once it has run a little."""
        fcntl.ioctl(self.fd, _IOC_REFRESH, 1)
        return any(os.read(self.fd, 8))

    def is_taken(self) -> bool:
        return self._written() > 0

    def _written(self) -> int:
        return int(struct.unpack_from("<Q", self._ring, _DATA_HEAD)[0])

    def result(self) -> tuple[dict[int, int], bytes] | None:
        """The registers by DWARF number, and the stack from its pointer up."""
        data = self._ring[mmap.PAGESIZE : mmap.PAGESIZE + self._written()]
        position = 0
        while position + _HEADER.size <= len(data):
            kind, _, size = _HEADER.unpack_from(data, position)
            if kind == _RECORD_SAMPLE:
                return _parse(data[position + _HEADER.size : position + size])
            position += max(size, _HEADER.size)
        return None


def _parse(record: bytes) -> tuple[dict[int, int], bytes] | None:
    if len(record) < _SAMPLE.size + 8:  # a thread with no user side, such as io_uring's
        return None
    abi, *values, _ = _SAMPLE.unpack_from(record)
    if abi != _ABI_64:
        return None
    registers = dict(zip(_REGISTERS, values, strict=True))
    filled = int.from_bytes(record[-8:], "little")
    return registers, record[_SAMPLE.size :][:filled]


def _open_timer(tid: int, flags: int) -> int:
    return open_event(
        SOFTWARE, TASK_CLOCK, tid=tid, period=_PERIOD_NS, flags=flags, copies_stack=True
    )
