"""Python stacks, put together from rows of `frames` and `stacks`. Importing it loads no engine."""

from dataclasses import dataclass
from typing import Any, NamedTuple


def place(file: str, line: int | None) -> str:
    return f"{file}:{'?' if line is None else line}"


@dataclass(frozen=True)
class Frame:
    """One line of Python in one function."""

    file: str
    line: int | None
    function: str
    user: bool
    source: str | None


class Module(NamedTuple):
    """One of a model's modules that a stack is inside of."""

    path: str | None  # empty for the outermost; None if it could not be read
    class_name: str | None


@dataclass(frozen=True)
class Stack:
    """A thread's Python frames at one moment."""

    frames: list[Frame]  # innermost first
    site: Frame | None  # the user's own line
    doubt: str | None
    modules: tuple[Module, ...] = ()  # outermost first


NO_STACK = Stack([], None, None)
LOST_STACK = Stack([], None, "unreadable")


def stack_of(
    frames: list[Frame | None],
    site: Frame | None,
    doubt: str | None,
    module_paths: list[str | None] | None = None,
    module_classes: list[str | None] | None = None,
) -> Stack:
    known = [frame for frame in frames if frame is not None]
    modules = tuple(map(Module, module_paths or [], module_classes or []))
    return Stack(known, site, doubt if len(known) == len(frames) else "unreadable", modules)


class StackTable:
    """Holds all stacks in memory, for an analysis that will need most of them."""

    def __init__(self) -> None:
        self._frames: dict[tuple[int, int], Frame] = {}
        # Frame lists stay in Arrow, where they take a fifth of the memory.
        self._places: dict[tuple[int, int], tuple[Any, int]] = {}

    def add(self, table: str, recording: int, batch: Any) -> None:
        if table == "frames":
            for row in batch.to_pylist():
                frame_id = row.pop("frame_id")
                self._frames[recording, frame_id] = Frame(**row)
        elif table == "stacks":
            for position, stack_id in enumerate(batch.column("stack_id").to_pylist()):
                self._places[recording, stack_id] = batch, position

    def find(self, recording: int, stack_id: int | None) -> Stack:
        if stack_id is None:
            return NO_STACK
        if (recording, stack_id) not in self._places:
            return LOST_STACK
        batch, position = self._places[recording, stack_id]
        (row,) = batch.slice(position, 1).to_pylist()
        frames = [self._frames.get((recording, frame_id)) for frame_id in row["frame_ids"] or []]
        site = self._frames.get((recording, row["site_id"]))
        return stack_of(frames, site, row["doubt"], row["module_paths"], row["module_classes"])
