"""A live process, as the correlator asks about it."""

import bisect
import functools
from collections import defaultdict, deque
from typing import Any

from tracer import machine, text
from tracer.binary.elf import BadElf
from tracer.binary.symbols import short_name
from tracer.correlate.views import Waiting
from tracer.cpython.frames import PythonStack, read_stack
from tracer.cpython.interpreter import Interpreter
from tracer.target.libraries import Libraries
from tracer.target.process import Process, Unreadable
from tracer.target.source import SourceFiles

_REMEMBERED_WINDOWS = 4096


class LiveView:
    def __init__(self, process: Process, slot: Any) -> None:
        self._process = process
        self._slot = slot
        self._sources = SourceFiles(process)
        self._disarmed_ns: dict[int, deque[int]] = defaultdict(
            lambda: deque(maxlen=_REMEMBERED_WINDOWS)
        )
        self.libraries = Libraries(process)
        self.interpreter: Interpreter | None = None

    @property
    def python_version(self) -> tuple[int, int] | None:
        return self.interpreter.version if self.interpreter else None

    def read(self, address: int, size: int) -> bytes | None:
        try:
            return self._process.read(address, size)
        except Unreadable:
            return None

    def locate(self, file: str, line: int | None) -> tuple[str, str | None]:
        try:
            path = file.encode("utf-8", "surrogateescape")
        except UnicodeEncodeError:
            return text.valid(file), None
        if b"\0" in path:
            return text.valid(file), None
        source = self._sources.line(path, line) if line else None
        return text.decode(self._sources.absolute(path)), source

    def native_at(self, address: int) -> tuple[str | None, str | None]:
        if (library := self.libraries.at(address)) is None:
            return None, None
        try:
            symbol = library.elf.symbols.containing(address - library.bias)
        except BadElf:
            symbol = None
        return _short_name(symbol.name) if symbol else None, library.name

    def waiting(self, tid: int, switches: int) -> Waiting | None:
        state = self._process.thread_state(tid)
        if state is None or state.switches != switches or state.pc is None:
            return None
        python = self.interpreter
        stack = read_stack(self._process, python, tid) if python else PythonStack()
        if self._process.thread_state(tid) != state:
            return None
        wants_gil = (
            python is not None
            and state.syscall == machine.SYS_FUTEX
            and python.runtime_start <= state.arguments[0] < python.runtime_end
        )
        return Waiting(stack, state.pc, wants_gil)

    def note_disarmed(self, tier: int, time_ns: int) -> None:
        self._disarmed_ns[tier].append(time_ns)

    def disarmed_after(self, tier: int, time_ns: int) -> int | None:
        times = self._disarmed_ns[tier]
        if (index := bisect.bisect_left(times, time_ns)) < len(times):
            return times[index]
        latest_ns: int = self._slot.tiers[tier].disarmed_ns  # the warden may not have told us yet
        return latest_ns if latest_ns >= time_ns else None

    def close(self) -> None:
        self._sources.close()
        self.libraries.close()
        self.interpreter = None


_short_name = functools.lru_cache(4096)(short_name)
