"""Stack ids to frames."""

from dataclasses import dataclass
from typing import Any

from tracer.store.reader import Reader


@dataclass(frozen=True)
class Frame:
    file: str
    line: int | None
    function: str
    user: bool
    source: str | None


@dataclass(frozen=True)
class Stack:
    frames: list[Frame]  # innermost first
    site: Frame | None  # the user's own line
    doubt: str | None


_NO_STACK = Stack([], None, None)
_LOST_STACK = Stack([], None, "unreadable")


class StackTable:
    """Every stack of the reader's recordings, for those who will need most of them."""

    def __init__(self, reader: Reader) -> None:
        self._frames: dict[tuple[int, int], Frame] = {}
        for recording, batch in reader.batches("frames"):
            for row in batch.to_pylist():
                frame_id = row.pop("frame_id")
                self._frames[recording, frame_id] = Frame(**row)
        # Frame lists stay in Arrow, where they take a fifth of the memory.
        self._places: dict[tuple[int, Any], tuple[Any, int]] = {}
        for recording, batch in reader.batches("stacks"):
            for position, stack_id in enumerate(batch.column("stack_id").to_pylist()):
                self._places[recording, stack_id] = batch, position

    def find(self, recording: int, stack_id: int | None) -> Stack:
        if stack_id is None:
            return _NO_STACK
        if (recording, stack_id) not in self._places:
            return _LOST_STACK
        batch, position = self._places[recording, stack_id]
        (row,) = batch.slice(position, 1).to_pylist()
        frames = [self._frames.get((recording, frame_id)) for frame_id in row["frame_ids"] or []]
        return _stack(frames, self._frames.get((recording, row["site_id"])), row["doubt"])


def find_stack(reader: Reader, recording: int, stack_id: int | None) -> Stack:
    if stack_id is None:
        return _NO_STACK
    found = reader.rows(
        "SELECT frame_ids, site_id, doubt FROM stacks WHERE recording = $r AND stack_id = $id",
        r=recording,
        id=stack_id,
    )
    if not found:
        return _LOST_STACK
    frame_ids, site_id, doubt = found[0]
    frames = {
        frame_id: Frame(*fields)
        for frame_id, *fields in reader.rows(
            """SELECT frame_id, file, line, function, "user", source FROM frames
               WHERE recording = $r AND frame_id IN (SELECT unnest($ids::BIGINT[]))""",
            r=recording,
            ids=frame_ids,
        )
    }
    return _stack([frames.get(key) for key in frame_ids or []], frames.get(site_id), doubt)


def _stack(frames: list[Frame | None], site: Frame | None, doubt: str | None) -> Stack:
    known = [frame for frame in frames if frame is not None]
    return Stack(known, site, doubt if len(known) == len(frames) else "unreadable")
