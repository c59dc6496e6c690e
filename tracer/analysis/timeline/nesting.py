"""A stack as the boxes that enclose a span: Python lines and modules, outermost first."""

import hashlib
import logging
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

from tracer.analysis.frameworks.lookup import MODULE_CALLS
from tracer.analysis.timeline.types import LABEL_LENGTH, Label
from tracer.model.selection import Frames
from tracer.store.frames import Frame, Stack, StackTable, place
from tracer.store.reader import Reader
from tracer.store.segment_file import DamagedSegment, Identity

_log = logging.getLogger(__name__)
_DEEPEST = 96
_REMEMBERED = 100_000
ROOT_ID = "root"


@dataclass(eq=False, slots=True)
class Step:
    """One line or module on a path of enclosing boxes."""

    label: Label | None = None  # none for the root
    parent: "Step | None" = None
    children: "dict[Label, Step]" = field(default_factory=dict)
    id: str = ROOT_ID  # the same for the same labels, in any recording

    def child(self, label: Label) -> "Step":
        if label not in self.children:
            digest = hashlib.blake2b(ascii((self.id, label)).encode(), digest_size=8)
            self.children[label] = Step(label, self, id=digest.hexdigest())
        return self.children[label]

    def path(self) -> "list[Step]":
        """From the root's child down to this one."""
        steps, step = [], self
        while step.parent:
            steps.append(step)
            step = step.parent
        return steps[::-1]


class Nesting:
    """Finds and remembers the enclosing boxes of one recording's stacks."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stacks = StackTable()
        self._segments: set[Identity] = set()
        self._root = Step()
        self._found: dict[tuple[int, Frames], tuple[Step, Label | None]] = {}
        self._labels: dict[Frame, Label] = {}

    def find(
        self, reader: Reader, recording: int, stack_ids: Iterable[int], frames: Frames
    ) -> dict[int, tuple[Step, Label | None]]:
        """For each stack, its innermost step and the user's own line. Id 0 has neither."""
        with self._lock:
            self._update(reader, recording)
            if len(self._found) > _REMEMBERED:
                self._root, self._found = Step(), {}
            found = {}
            for stack_id in stack_ids:
                if (stack_id, frames) not in self._found:
                    stack = self._stacks.find(0, stack_id or None)
                    step = self._root
                    for label in self._enclosing(stack, frames):
                        step = step.child(label)
                    site = self._line(stack.site) if stack.site else None
                    self._found[stack_id, frames] = step, site
                found[stack_id] = self._found[stack_id, frames]
            return found

    def _update(self, reader: Reader, recording: int) -> None:
        current = set()
        for table in ("frames", "stacks"):
            for segment in reader.segments[table]:
                if segment.recording == recording:
                    current.add(segment.identity)
                    try:
                        for batch in (
                            () if segment.identity in self._segments else segment.batches()
                        ):
                            self._stacks.add(table, 0, batch)
                    except DamagedSegment:
                        # Its stacks read as unreadable, and the next reader warns.
                        _log.debug("%s is damaged", segment.path, exc_info=True)
        self._segments = current

    def _enclosing(self, stack: Stack, frames: Frames) -> list[Label]:
        if frames == "none":
            return []
        labels = [Label("doubt", f"stack {stack.doubt}")] if stack.doubt else []
        modules = [
            Label("module", (path or name or "?")[-LABEL_LENGTH:], name and name[:LABEL_LENGTH])
            for path, name in stack.modules
        ]
        # A stack does not say which frames entered its modules. Where as many frames as modules
        # have one of these names, they did; otherwise the modules come after all the lines.
        methods = [frame.function.rpartition(".")[2] for frame in stack.frames]
        entry = next((m for m in MODULE_CALLS if methods.count(m) == len(modules)), None)
        for frame, method in zip(stack.frames[::-1], methods[::-1], strict=True):
            if method == entry:
                labels.append(modules.pop(0))
            elif frames == "all" or frame.user or frame == stack.site:
                labels.append(self._line(frame))
        labels += modules
        if len(labels) > _DEEPEST:
            left_out = Label("doubt", f"{len(labels) - _DEEPEST:,} more frames")
            labels[_DEEPEST // 2 : -_DEEPEST // 2] = [left_out]
        return labels

    def _line(self, frame: Frame) -> Label:
        if (label := self._labels.get(frame)) is None:
            label = self._labels[frame] = Label(
                "line",
                place(frame.file[-LABEL_LENGTH:], frame.line),
                frame.source and frame.source.strip()[:LABEL_LENGTH],
                function=frame.function[:LABEL_LENGTH],
                user=frame.user,
            )
        return label
