"""Tells when a live line has been seen from start to end. Importing it loads no engine."""

from dataclasses import dataclass, field
from typing import Any

from tracer.analysis.calltree.stream import column_values
from tracer.analysis.common.places import WantedLine
from tracer.model.kinds import TRANSPARENT_KINDS

_LINGER_NS = 500_000_000  # for a backward pass to show itself
_BACKWARD_WAIT_NS = 10_000_000_000
_WORKER_WAIT_NS = 3_000_000_000  # for a queue to get to the line's work
_NOTHING_NEW_NS = 1_000_000_000
_TIMES = {"spans": "start_ns", "samples": "time_ns"}


@dataclass
class _Thread:
    elsewhere_ns: int | None = None  # when it was last seen off the line
    is_on_line: bool = False
    # For a thread that never leaves the line:
    calls: set[tuple[int, str]] = field(default_factory=set)
    last_new_ns: int = 0
    repeats: int = 0


class LineWatch:
    """Listens to a session until one run of a line is complete.

    A thread may be midway through the line when the probes go in. So a run counts once the thread
    was seen elsewhere before and after it, by a span or by a sample.
    """

    def __init__(self, wanted: WantedLine) -> None:
        self._wanted = wanted
        self._frames: set[int] = set()
        self._stacks: set[int] = set()
        self._doubtful: set[int] = set()  # these may be on the line or not
        self._threads: dict[int, _Thread] = {}
        self._events: list[tuple[int, int, int, str | None]] = []
        self._since_ns: int | None = None
        self._run: tuple[int, int] | None = None  # the first complete one
        self._last_backward_ns = self._last_linked_ns = self._last_on_line_ns = 0
        self._first_backward_after_ns: int | None = None
        self._has_workers = False
        self._last_work_ns = 0  # that the line handed over

    @property
    def complete_since_ns(self) -> int | None:
        return self._run[0] if self._run else None

    @property
    def has_seen_line(self) -> bool:
        return bool(self._last_on_line_ns)

    def begin(self, time_ns: int) -> None:
        """Every probe is in from this Unix time."""
        self._since_ns = time_ns

    def __call__(self, table: str, batch: Any) -> None:
        if table == "frames":
            self._frames.update(
                row["frame_id"]
                for row in batch.to_pylist()
                if row["line"] == self._wanted.line and self._wanted.is_in(row["file"])
            )
        elif table == "stacks":
            for stack in batch.to_pylist():
                if not self._frames.isdisjoint(stack["frame_ids"] or ()):
                    self._stacks.add(stack["stack_id"])
                elif stack["doubt"]:
                    self._doubtful.add(stack["stack_id"])
        elif table in _TIMES and self._since_ns is not None:
            self._take(table, batch, self._since_ns)

    def is_done(self, now_ns: int) -> bool:
        for event in sorted(self._events, key=lambda event: event[0]):
            self._step(*event)
        self._events.clear()
        if self._run is None or now_ns < self._run[1] + _LINGER_NS:
            return False
        is_queued = self._has_workers and self._last_work_ns < self._run[0]
        if is_queued and now_ns < self._run[1] + _WORKER_WAIT_NS:
            return False
        if not self._last_backward_ns or now_ns > self._run[1] + _BACKWARD_WAIT_NS:
            return True
        # The job trains: wait for the backward pass that follows, until the line runs again.
        after_ns = self._first_backward_after_ns
        is_over = now_ns > self._last_backward_ns + _LINGER_NS and bool(self._last_linked_ns)
        return after_ns is not None and (self._last_on_line_ns > after_ns or is_over)

    def _take(self, table: str, batch: Any, since_ns: int) -> None:
        columns = [column_values(batch, name) for name in (_TIMES[table], "tid", "stack_id")]
        if table == "samples":
            self._events += [
                (time_ns, tid, stack_id, None)
                for time_ns, tid, stack_id in zip(*columns, strict=True)
                if time_ns >= since_ns and stack_id not in self._stacks
            ]
            return
        columns += [column_values(batch, name) for name in ("name", "kind", "link_stack_id")]
        columns += [column_values(batch, name) for name in ("parent", "link")]
        for row in zip(*columns, strict=True):
            time_ns, tid, stack_id, name, kind, link_stack_id, parent, link = row
            if time_ns < since_ns or kind == "gap" or kind in TRANSPARENT_KINDS:
                continue
            if stack_id is None and parent is None and kind != "backward":
                if link is None:  # such as a graph's kernel, of a line that ran only to build it
                    stack_id = link_stack_id
                else:
                    self._note_work(time_ns, link_stack_id in self._stacks)
            self._events.append((time_ns, tid, stack_id, name))
            if kind == "backward":
                self._note_backward(time_ns, link_stack_id in self._stacks)

    def _note_work(self, time_ns: int, is_from_line: bool) -> None:
        self._has_workers = True
        if is_from_line:
            self._last_work_ns = time_ns

    def _note_backward(self, time_ns: int, is_linked: bool) -> None:
        self._last_backward_ns = time_ns
        if is_linked:
            self._last_linked_ns = time_ns
        if self._run and self._first_backward_after_ns is None:
            self._first_backward_after_ns = time_ns

    def _step(self, time_ns: int, tid: int, stack_id: int, name: str | None) -> None:
        if stack_id in self._doubtful:
            return
        thread = self._threads.get(tid) or self._threads.setdefault(tid, _Thread())
        if name is None or stack_id not in self._stacks:
            if thread.is_on_line and thread.elsewhere_ns is not None:
                self._run = self._run or (thread.elsewhere_ns, time_ns)
            thread.elsewhere_ns, thread.is_on_line = time_ns, False
            return
        thread.is_on_line, self._last_on_line_ns = True, time_ns
        if (stack_id, name) not in thread.calls:
            thread.calls.add((stack_id, name))
            thread.last_new_ns, thread.repeats = time_ns, 0
            return
        thread.repeats += 1
        if (
            thread.repeats > 2 * len(thread.calls)
            and time_ns > thread.last_new_ns + _NOTHING_NEW_NS
        ):
            self._run = self._run or (thread.last_new_ns + 1, time_ns)
