"""A live process, as the correlator asks about it."""

import bisect
import functools
import logging
from collections import defaultdict, deque
from collections.abc import Sequence
from struct import unpack

from tracer.arch.cpython import Layout
from tracer.capture.abi import struct
from tracer.correlate.views import Module, Waiting
from tracer.model import text
from tracer.model.log import ignoring
from tracer.session.native_code import NativeCode
from tracer.spec import Method, Scope
from tracer.target.cpython.frames import Frame, PythonStack, read_stack
from tracer.target.cpython.object_paths import Caller, ObjectPaths
from tracer.target.cpython.object_tree import Instance, Link
from tracer.target.cpython.stamps import StampLayout, mix
from tracer.target.libraries import Libraries
from tracer.target.process import Process, Unreadable
from tracer.target.program import Located, Program, as_path

_REMEMBERED_WINDOWS = _REMEMBERED_CLASSES = 4096
_LONGEST_CLASS_NAME = 128
_CODINGS = ("latin-1", "utf-16-le", "utf-32-le")  # a str is as wide as its widest character

_log = logging.getLogger(__name__)


class LiveView(NativeCode):
    """Reads a tracee's memory, sources and modules for the correlator."""

    def __init__(
        self, process: Process, slot: struct.process, rank: int | None, own: Sequence[str] = ()
    ) -> None:
        super().__init__(Libraries(process))
        self.rank = rank
        self._process = process
        self._slot = slot
        self.program = Program(process, own)
        self._disarmed_ns: dict[int, deque[int]] = defaultdict(
            lambda: deque(maxlen=_REMEMBERED_WINDOWS)
        )
        self._methods: dict[Method, None] = {}
        self._early_stops: list[tuple[str, str]] = []
        self._paths: ObjectPaths | None = None
        self._class_names: dict[int, str] = {}
        self._verified: set[Instance | Link] = set()  # these two hold for the current batch
        self._batch_class_name = functools.cache(self._class_name)

    @property
    def python_version(self) -> tuple[int, int] | None:
        return self.interpreter.version if self.interpreter else None

    @property
    def python_layout(self) -> Layout | None:
        return self.interpreter.layout if self.interpreter else None

    def read(self, address: int, size: int) -> bytes | None:
        try:
            return self._process.read(address, size)
        except Unreadable:
            return None

    def locate(self, frame: Frame, is_outermost: bool = False) -> Located:
        return self.program.locate(frame, is_outermost)

    def source_text(self, file: str) -> str | None:
        return self.program.text(file)

    def generated_line(self, file: str, line: int) -> str | None:
        return self.program.files.line(as_path(file) or b"", line, may_be_newer=True)

    def generated_text(self, file: str) -> str | None:
        return self.program.files.text(as_path(file) or b"", may_be_newer=True)

    def text_attribute(self, instance: int, name: str) -> str | None:
        with ignoring(_log, Unreadable):
            if values := self.program.values:
                return values.text(values.follow(instance, name))
        return None

    def watch_scope(self, scope: Scope) -> None:
        if not self.interpreter:
            return
        self._methods |= dict.fromkeys(scope.methods)
        children = dict.fromkeys(method.children for method in self._methods)
        self._early_stops += scope.early_stops
        stamps = None if scope.witness is None else StampLayout.of(self.interpreter, scope.witness)
        self._paths = ObjectPaths(
            self._process, self.interpreter, *children, stamps=stamps, verified=self._verified
        )
        for name, value in stamps._asdict().items() if stamps else ():
            setattr(self._slot.python, name, value)
        self._slot.python.takes_stamps = stamps is not None
        marks = [scope_mark(method, coding) for method in self._methods for coding in _CODINGS]
        slots = self._slot.python.scope_marks
        slots[:] = (marks + [0] * len(slots))[: len(slots)]
        # Samples may have met those methods already, and code is recognised only when it is new.
        self._slot.python.scope_epoch += 1

    def modules(self, chain: Sequence[Instance], callers: Sequence[Caller]) -> list[Module]:
        paths: list[str | None] = [None] * len(chain)
        if self._paths:
            revision = self._paths.revision
            chain = [*self._paths.owners(chain[0], callers), *chain]
            paths = self._paths.paths(chain)
            if self._paths.revision != revision:
                self._slot.code_epoch += 1  # the kernel describes every stack anew
        paths = ["", *paths[1:]]  # even if it was made for one call, and is gone
        types = (self._shown_type(one.address, one.type) for one in chain)
        return list(map(Module, paths, map(self._batch_class_name, types)))

    def end_batch(self) -> None:
        self._verified.clear()
        self._batch_class_name.cache_clear()

    def stops_early(self, frames: Sequence[Frame]) -> bool:
        return any(
            frame.function.endswith(function) and frame.file.endswith(file)
            for file, function in self._early_stops
            for frame in frames
        )

    def _shown_type(self, instance: int, its_type: int) -> int:
        for method in self._methods:
            if self._paths and method.stands_for:
                its_type = self._paths.type_behind(instance, method.stands_for) or its_type
        return its_type

    def _class_name(self, address: int) -> str | None:
        """What was read before serves only once the process is gone: a class may be freed."""
        python = self.interpreter
        pointer = self.read(address + python.layout.type_name, 8) if python else None
        raw = pointer and self.read(int.from_bytes(pointer, "little"), _LONGEST_CLASS_NAME)
        if raw and (name := text.decode(raw.partition(b"\0")[0])).isidentifier():
            if len(self._class_names) < _REMEMBERED_CLASSES:
                self._class_names[address] = name
            return name
        return None if self._process.alive() else self._class_names.get(address)

    def waiting(self, tid: int, switches: int) -> Waiting | None:
        state = self._process.thread_state(tid)
        if state is None or state.switches != switches or state.pc is None:
            return None
        python = self.interpreter
        stack = read_stack(self._process, python, tid) if python else PythonStack()
        if self._process.thread_state(tid) != state:
            return None
        wants_gil = python is not None and python.is_gil_wait(state)
        return Waiting(stack, state.pc, wants_gil)

    def note_disarmed(self, tier: int, time_ns: int) -> None:
        self._disarmed_ns[tier].append(time_ns)

    def disarmed_after(self, tier: int, time_ns: int) -> int | None:
        times = self._disarmed_ns[tier]
        if (index := bisect.bisect_left(times, time_ns)) < len(times):
            return times[index]
        latest_ns = self._slot.tiers[tier].disarmed_ns  # its message may still be under way
        return latest_ns if latest_ns >= time_ns else None

    def close(self) -> None:
        self.program.close()
        self._paths = None
        super().close()


def scope_mark(method: Method, coding: str) -> int:
    """As `recognise_scope` in python.h makes it."""
    name = method.name.encode()
    name = name[-16:] if len(name) >= 16 else name[-8:].rjust(16, b"\0")
    return functools.reduce(mix, unpack("4Q", name + method.file.encode(coding)[-16:]), 0)
