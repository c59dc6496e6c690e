"""One sample of a running thread's registers and stack. A timer interrupt takes it, not a stop."""

import ctypes
import fcntl
import logging
import mmap
import os
import struct

from tracer.arch import machine
from tracer.binary import unwind
from tracer.binary.unwind import Registers, StackCopy

_SYS_PERF_EVENT_OPEN = machine.SYSCALLS["perf_event_open"]
_TYPE_SOFTWARE, _TASK_CLOCK = 1, 1
_SAMPLE_REGS_USER, _SAMPLE_STACK_USER = 1 << 12, 1 << 13
_DISABLED, _EXCLUDE_KERNEL = 1 << 0, 1 << 5
_FLAG_CLOEXEC = 8
_IOC_REFRESH = 0x2402
_RECORD_SAMPLE = 9
_ABI_64 = 2
_DATA_HEAD = 1024

_PERIOD_NS = 200_000  # long enough for the caller to start watching the thread
_STACK_BYTES = 65528  # the most that a record can hold
_RING_BYTES = 128 << 10
_REGISTERS = [machine.DWARF_NUMBERS[name] for name in machine.PERF_REGISTERS]
_REGISTER_BITS = sum(1 << bit for bit in machine.PERF_REGISTERS.values())
_ATTRIBUTES = struct.Struct("<IIQQQQQI28xQII")
_HEADER = struct.Struct("<IHH")
_SAMPLE = struct.Struct(f"<Q{len(_REGISTERS)}QQ")

_libc = ctypes.CDLL(None, use_errno=True)

_log = logging.getLogger(__name__)


class PerfSample:
    """A perf event that takes one sample of a thread.

    Raises OSError where perf events are not allowed. The thread is untouched until `arm`.
    """

    def __init__(self, tid: int) -> None:
        try:
            self.fd = _open_event(tid, _DISABLED)
        except PermissionError:
            _log.debug("sampling thread %d outside the kernel only", tid, exc_info=True)
            self.fd = _open_event(tid, _DISABLED | _EXCLUDE_KERNEL)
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

    def result(self) -> tuple[Registers, StackCopy] | None:
        data = self._ring[mmap.PAGESIZE : mmap.PAGESIZE + self._written()]
        position = 0
        while position + _HEADER.size <= len(data):
            kind, _, size = _HEADER.unpack_from(data, position)
            if kind == _RECORD_SAMPLE:
                return _parse(data[position + _HEADER.size : position + size])
            position += max(size, _HEADER.size)
        return None


def _parse(record: bytes) -> tuple[Registers, StackCopy] | None:
    if len(record) < _SAMPLE.size + 8:  # a thread with no user side, such as io_uring's
        return None
    abi, *values, _ = _SAMPLE.unpack_from(record)
    if abi != _ABI_64:
        return None
    registers = dict(zip(_REGISTERS, values, strict=True))
    filled = int.from_bytes(record[-8:], "little")
    return registers, StackCopy(registers[unwind.SP], record[_SAMPLE.size :][:filled])


def _open_event(tid: int, flags: int) -> int:
    attributes = _ATTRIBUTES.pack(
        _TYPE_SOFTWARE,
        _ATTRIBUTES.size,
        _TASK_CLOCK,
        _PERIOD_NS,
        _SAMPLE_REGS_USER | _SAMPLE_STACK_USER,
        0,  # read format
        flags,
        1,  # wake the reader at the first sample
        _REGISTER_BITS,
        _STACK_BYTES,
        0,  # clock
    )
    any_cpu = no_group = ctypes.c_long(-1)
    buffer = ctypes.create_string_buffer(attributes)
    fd: int = _libc.syscall(_SYS_PERF_EVENT_OPEN, buffer, tid, any_cpu, no_group, _FLAG_CLOEXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd
