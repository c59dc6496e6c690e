"""What the correlator needs to know of a process, live or replayed."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from tracer.cpython.frames import PythonStack


class Waiting(NamedTuple):
    """Where a thread that is off the CPU stands."""

    stack: PythonStack
    address: int
    wants_gil: bool


class ProcessView(Protocol):
    @property
    def python_version(self) -> tuple[int, int] | None: ...

    def read(self, address: int, size: int) -> bytes | None: ...

    def locate(self, file: str, line: int | None) -> tuple[str, str | None]:
        """The file's full path, and the text of the line."""

    def native_at(self, address: int) -> tuple[str | None, str | None]:
        """The function and the library."""

    def waiting(self, tid: int, switches: int) -> Waiting | None:
        """None unless the thread has stayed where it was after that many context switches."""

    def disarmed_after(self, tier: int, time_ns: int) -> int | None:
        """When the tier's probes next went out, unless that was the end of tracing."""


Views = Callable[[int], ProcessView | None]  # by pid
