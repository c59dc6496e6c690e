"""What the correlator needs to know of a process, live or replayed."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from tracer.arch.cpython import Layout
from tracer.spec import Code, NativeFrame
from tracer.target.cpython.frames import Frame, PythonStack
from tracer.target.cpython.object_paths import Caller
from tracer.target.cpython.object_tree import Instance
from tracer.target.program import Located


class Waiting(NamedTuple):
    """Where a thread that is off the CPU stands."""

    stack: PythonStack
    address: int
    wants_gil: bool


class Module(NamedTuple):
    """A module of a model. Either field is None if it could not be read."""

    path: str | None
    class_name: str | None


class ProcessView(Code, Protocol):
    """Answers the correlator's questions about one process."""

    rank: int | None

    @property
    def python_version(self) -> tuple[int, int] | None: ...

    @property
    def python_layout(self) -> Layout | None: ...

    def enter_epoch(self, epoch: int) -> None:
        """Forget the memos of an earlier one."""

    def constant(self, address: int, size: int) -> bytes:
        """At most that many bytes of a library's read-only part, from its file."""

    def locate(self, frame: Frame, is_outermost: bool = False) -> Located:
        """The file's full path, the text of the line, and whether the code is the user's."""

    def source_text(self, file: str) -> str | None:
        """The whole of a file that `locate` found a line in."""

    def generated_line(self, file: str, line: int) -> str | None: ...

    def generated_text(self, file: str) -> str | None: ...

    def text_attribute(self, instance: int, name: str) -> str | None:
        """The str that the object at this address stores under that name."""

    def modules(self, chain: Sequence[Instance], callers: Sequence[Caller]) -> list[Module]:
        """The modules of a stack, outermost first. If that one is part of a model and was called
        on its own, the modules that own it come before it."""

    def end_batch(self) -> None:
        """Forget what `modules` has read. It holds for the records so far, but no later one."""

    def stops_early(self, frames: Sequence[Frame]) -> bool:
        """Whether an exception may end a call on this stack although nothing failed."""

    def unwind(self, registers: Sequence[int], stack: bytes) -> list[NativeFrame]:
        """As far as the interpreter. The registers are as in pt_regs."""

    def waiting(self, tid: int, switches: int) -> Waiting | None:
        """None unless the thread has stayed where it was after that many context switches."""

    def disarmed_after(self, tier: int, time_ns: int) -> int | None:
        """When the tier's probes next went out, unless that was the end of tracing."""


Views = Callable[[int], ProcessView | None]  # by pid
