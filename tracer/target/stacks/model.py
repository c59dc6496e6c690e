"""What a snapshot holds. It refers to nothing of the live process."""

from dataclasses import dataclass
from typing import Literal

from tracer.model.text_enum import TextEnum


class State(TextEnum):
    """What a thread is doing."""

    RUNNING = "running"
    WAITING_FOR_CPU = "waiting for a CPU"
    WAITING_FOR_GIL = "waiting for the GIL"
    BLOCKED = "blocked"
    STOPPED = "stopped"


@dataclass(frozen=True)
class StackFrame:
    """A Python or native frame, or a gap where some are missing."""

    kind: Literal["python", "native", "gap"]
    function: str | None = None  # None for native code without a symbol
    file: str | None = None  # a source file or a library
    line: int | None = None
    source: str | None = None  # the text of the line
    address: int | None = None  # in the library's file, or in the process if there is no file
    plumbing: bool = False  # only passes a call on, or starts the thread
    reason: str | None = None  # of a gap: what is missing here, and why
    # Of native code with debug information. Where code was inlined, they are that code's.
    source_file: str | None = None
    source_line: int | None = None
    user: bool = False  # it is the user's own Python code


@dataclass(frozen=True)
class ThreadStack:
    """One thread's state and frames."""

    tid: int
    name: str
    state: State
    syscall: str | None  # that it is blocked or stopped in
    frames: tuple[StackFrame, ...]  # innermost first
    moved: bool  # it was not seen to stand still, so its frames may be of different moments


@dataclass(frozen=True)
class ProcessStacks:
    """The stacks of all threads of one process."""

    pid: int
    command: list[str]
    python: str | None  # its version
    rank: int | None
    threads: list[ThreadStack]  # the main one first

    @property
    def python_frames(self) -> list[StackFrame]:
        """Of the main thread, innermost first."""
        frames = self.threads[0].frames if self.threads else ()
        return [frame for frame in frames if frame.kind == "python"]
