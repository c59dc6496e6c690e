"""Opens up a line that has most of the time: the library functions and callbacks below it."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tracer.analysis.common.idle import frames_of
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.frameworks.wrappers import is_wrapper
from tracer.analysis.reports.results.lines import Callback, Callee, LineRow, OpenedLine
from tracer.model.code import is_generated
from tracer.store.frames import Frame, place

MIN_SHARE = 0.5
_MAX_CALLEES = 14
_MAX_CALLBACKS = 6
_MIN_CALLEE_SHARE = 0.02  # of the time below the line
# A function that has this much of its caller's time adds nothing to the caller's row.
_SAME_SHARE = 0.95


class _Function(NamedTuple):
    name: str
    file: str
    is_user: bool


class _Node:
    """A function in the tree of calls, whose children are only worked out when it is shown."""

    def __init__(self, depth: int = 0) -> None:
        self.time_ns = 0
        self._depth = depth
        self._paths: list[tuple[Sequence[_Function], int]] = []

    def add(self, path: Sequence[_Function], time_ns: int) -> None:
        self._paths.append((path, time_ns))
        self.time_ns += time_ns

    @functools.cached_property
    def children(self) -> "dict[_Function, _Node]":
        children: defaultdict[_Function, _Node] = defaultdict(lambda: _Node(self._depth + 1))
        while self._paths:
            path, time_ns = self._paths.pop()
            if len(path) > self._depth:
                children[path[self._depth]].add(path, time_ns)
        return children

    def branches(self, min_ns: float) -> "list[tuple[_Function, _Node]]":
        """The functions among which the time first divides, or the user's, the heaviest first."""
        node = self
        while node.children:
            function, heaviest = max(node.children.items(), key=lambda item: item[1].time_ns)
            if function.is_user or heaviest.time_ns < _SAME_SHARE * self.time_ns:
                break
            node = heaviest
        return node.heavy_children(min_ns)

    def heavy_children(self, min_ns: float) -> "list[tuple[_Function, _Node]]":
        heavy = [item for item in self.children.items() if item[1].time_ns >= min_ns]
        return sorted(heavy, key=lambda item: (-item[1].time_ns, item[0]))


def open_line(scratch: Scratch, samples: str, row: LineRow, whole_ns: int) -> OpenedLine | None:
    """`samples` is from `judged_samples`. None if no library's Python code runs below the line."""
    times = scratch.table(
        f"""SELECT recording, stack_id, sum(weight_ns) AS ns FROM {samples}
            SEMI JOIN (SELECT recording, stack_id
                       FROM (SELECT recording, stack_id, unnest(frame_ids) AS frame_id FROM stacks)
                       JOIN frames USING (recording, frame_id) WHERE file = $file AND line = $line)
            USING (recording, stack_id)
            WHERE NOT idle AND state NOT NULL AND weight_ns > 0 GROUP BY ALL""",
        file=row.file,
        line=row.line,
    )
    stacks = frames_of(scratch.reader, f"SELECT recording, stack_id FROM {times}")
    root, shown = _Node(), functools.cache(_shown_function)
    callbacks: defaultdict[tuple[str, str], Counter[Frame]] = defaultdict(Counter)
    for recording, stack_id, time_ns in scratch.reader.rows(f"FROM {times} ORDER BY ALL"):
        below = _below(stacks[recording, stack_id], row)
        root.add(list(filter(None, map(shown, below))), time_ns)
        own = [frame for frame in below if frame.user]
        if own and own[0] is not below[0]:
            callbacks[own[0].function, own[0].file][own[-1]] += time_ns
    callees = _callees(root, whole_ns)
    if not callees or row.place is None:
        return None
    heaviest = sorted(callbacks.items(), key=lambda item: -item[1].total())[:_MAX_CALLBACKS]
    listed = [_callback(*function, lines, whole_ns) for function, lines in heaviest]
    return OpenedLine(row.place, row.source, callees, listed)


def _shown_function(frame: Frame) -> _Function | None:
    is_shown = frame.user or not (is_wrapper(frame.function) or is_generated(frame.file))
    return _Function(frame.function, frame.file, frame.user) if is_shown else None


def _below(frames: Sequence[Frame], row: LineRow) -> Sequence[Frame]:
    """The frames inside the line's innermost one, callers first."""
    at = next((n for n, f in enumerate(frames) if (f.file, f.line) == (row.file, row.line)), 0)
    return frames[:at][::-1]


def _callees(root: _Node, whole_ns: int) -> list[Callee]:
    """The heaviest functions of the tree, in its order."""
    min_ns = _MIN_CALLEE_SHARE * root.time_ns

    def walk(branches: list[tuple[_Function, _Node]], depth: int) -> Iterator[Callee]:
        for (function, file, _), node in branches:
            yield Callee(function, file, depth, node.time_ns / whole_ns, node.time_ns)
            yield from walk(node.branches(min_ns), depth + 1)

    callees = list(walk(root.heavy_children(min_ns), 0))
    # Halving at each level keeps a small stage of the loop ahead of a model's inner layers. No
    # function comes before its caller in this order.
    order = sorted(
        range(len(callees)), key=lambda n: -callees[n].sampled_ns / 2 ** callees[n].depth
    )
    return [callees[index] for index in sorted(order[:_MAX_CALLEES])]


def _callback(function: str, file: str, lines: Counter[Frame], whole_ns: int) -> Callback:
    ((hottest, _),) = lines.most_common(1)
    source = hottest.source and hottest.source.strip()
    time_ns = lines.total()
    return Callback(
        function, file, time_ns / whole_ns, time_ns, place(hottest.file, hottest.line), source
    )
