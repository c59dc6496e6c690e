"""The flame graph: time by path of lines and modules, down to a span or a native function."""

import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tracer.analysis.common.line_work import is_work, samples_with_imports
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.stage_times import find_stage_times
from tracer.analysis.timeline.nesting import ROOT_ID, Step
from tracer.analysis.timeline.row_groups import Numbering
from tracer.analysis.timeline.span_index import IndexedRecording
from tracer.analysis.timeline.types import LABEL_LENGTH, Basis, Flame, Label
from tracer.model import kinds
from tracer.model.selection import Frames
from tracer.store.reader import Reader

_MAX_NODES = 6_000
_MAX_GROUPS = 100_000  # the time of the rest counts only in the total
_NO_FRAME = Label("doubt", "no Python frame")
_SAMPLED: dict[Basis, tuple[str, str]] = {
    "running": ("'native', coalesce(function, library)", "state = 'running'"),
    # Threads that wait for work would dwarf the rest.
    "wall": ("'state', state", "NOT idle AND (stack_id NOT NULL OR state <> 'blocked')"),
}
# What is no work of a line has a branch of its own, so that a line's box has the table's time.
_APART = {
    "import": "imports",
    "range": "ranges, outside their calls",
    "python": "Python calls, outside operators",
}

_Fields = dict[str, str]  # of a `Selection`


@dataclass(eq=False, slots=True)
class _Node:
    selection: _Fields | None = None
    time_ns: int = 0
    children: "dict[Label, _Node]" = field(default_factory=dict)

    def add(self, label: Label, time_ns: int, selection: _Fields | None) -> "_Node":
        child = self.children.setdefault(label, _Node(selection))
        child.time_ns += time_ns
        return child


def flame(
    reader: Reader, recordings: list[IndexedRecording], basis: Basis, frames: Frames
) -> Flame:
    """`reader` has the selected rows of `recordings`."""
    with Scratch(reader) as scratch:
        groups = reader.rows(
            f"""SELECT *, sum(ns) OVER () FROM ({_groups(scratch, basis)})
                WHERE ns > 0 ORDER BY ns DESC LIMIT {_MAX_GROUPS}"""
        )
    stacks = [
        r.nesting.find(reader, r.number, {g[1] or 0 for g in groups if g[0] == r.number}, frames)
        for r in recordings
    ]
    root = _Node(None, groups[0][-1] if groups else 0)
    by_step: defaultdict[tuple[str | None, Step], Counter[tuple[str, str]]] = defaultdict(Counter)
    for recording, stack_id, apart, kind, name, time_ns, _ in groups:
        by_step[apart, stacks[recording][stack_id or 0][0]][kind, name] += time_ns
    for (apart, step), leaves in by_step.items():
        node, time_ns = root, leaves.total()
        common = {"kind": apart} if apart and basis == "spans" else {}
        if apart:
            title = _APART.get(apart) or kinds.of(apart).title
            node = node.add(Label("doubt", title), time_ns, common or None)
        common = common | {"stack_frames": frames}
        for each in step.path():
            node = node.add(each.label or _NO_FRAME, time_ns, common | {"path": each.id})
        here = common | {"path": step.id, "leaf": "true"}
        if step.id == ROOT_ID and frames != "none":
            node = node.add(_NO_FRAME, time_ns, here)
        for (kind, name), time_ns in leaves.items():
            if name:
                label = Label(kind or "", name[:LABEL_LENGTH])
                named = here | {"kind": label.kind, "name": label.name}
                node.add(label, time_ns, named if basis == "spans" else None)
    return _widest(root, basis)


def _groups(scratch: Scratch, basis: Basis) -> str:
    """Select recording, stack_id, the kind of branch that it is apart in, kind, name and `ns`."""
    if basis == "spans":
        # Operators that are no work are those that a compiler traces.
        return f"""
            SELECT recording, stack_id,
                   CASE WHEN {is_work(scratch.reader)} THEN NULL
                        WHEN kind IN {kinds.LINE_CALL_KINDS} THEN 'compile' ELSE kind END,
                   kind, name, sum(self_ns) AS ns
            FROM ({find_stage_times(scratch).self_times("false")})
            WHERE kind <> 'gap' GROUP BY ALL"""
    leaf, condition = _SAMPLED[basis]
    return f"""SELECT recording, stack_id, if(is_import, 'import', NULL), {leaf},
                      sum(weight_ns) AS ns
               FROM {samples_with_imports(scratch)} WHERE {condition} GROUP BY ALL"""


def _widest(root: _Node, basis: Basis) -> Flame:
    labels: Numbering[Label] = Numbering()
    result = Flame(basis, root.time_ns, [], labels.keys, complete=True)
    waiting: list[tuple[int, int, int, Label, _Node]] = []

    def offer(node: _Node, position: int) -> None:
        for order, (label, child) in enumerate(node.children.items()):
            heapq.heappush(waiting, (-child.time_ns, position, order, label, child))

    offer(root, -1)
    while waiting and len(result.nodes) < _MAX_NODES:
        _, parent, _, label, node = heapq.heappop(waiting)
        offer(node, len(result.nodes))
        result.nodes.append((parent, labels.of(label), node.time_ns))
        result.selections.append(node.selection)
    result.complete = not waiting
    return result
