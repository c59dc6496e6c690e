"""The flame graph: time by path of lines and modules, down to a span or a native function."""

import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tracer.analysis.common.calls import HAS_DURATION
from tracer.analysis.common.idle import judged_samples
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.timeline.nesting import Step
from tracer.analysis.timeline.row_groups import Numbering
from tracer.analysis.timeline.span_index import IndexedRecording
from tracer.analysis.timeline.types import LABEL_LENGTH, Basis, Flame, Frames, Label

_MAX_NODES = 6_000
_MAX_GROUPS = 100_000  # the time of the rest counts only in the total
_NO_FRAME = Label("doubt", "no Python frame")
_SAMPLED = (
    "SELECT recording, stack_id, {}, sum(weight_ns) AS ns FROM {{samples}} WHERE {} GROUP BY ALL"
)
_GROUPS: dict[Basis, str] = {
    "spans": f"""SELECT recording, coalesce(stack_id, link_stack_id), kind, name, sum(self_ns) AS ns
                 FROM spans WHERE kind <> 'gap' AND {HAS_DURATION} GROUP BY ALL""",
    "running": _SAMPLED.format("'native', coalesce(function, library)", "state = 'running'"),
    # Threads that wait for work would dwarf the rest.
    "wall": _SAMPLED.format(
        "'state', state", "NOT idle AND (stack_id NOT NULL OR state <> 'blocked')"
    ),
}


@dataclass(eq=False, slots=True)
class _Node:
    time_ns: int = 0
    children: "dict[Label, _Node]" = field(default_factory=dict)

    def add(self, label: Label, time_ns: int) -> "_Node":
        child = self.children.setdefault(label, _Node())
        child.time_ns += time_ns
        return child


def flame(recordings: list[IndexedRecording], basis: Basis, frames: Frames) -> Flame:
    reader = recordings[0].reader
    with Scratch(reader) as scratch:
        samples = judged_samples(scratch) if basis == "wall" else "samples"
        groups = reader.rows(
            f"""SELECT *, sum(ns) OVER () FROM ({_GROUPS[basis].format(samples=samples)})
                WHERE ns > 0 ORDER BY ns DESC LIMIT {_MAX_GROUPS}"""
        )
    stacks = [
        r.nesting.find(reader, r.number, {g[1] or 0 for g in groups if g[0] == r.number}, frames)
        for r in recordings
    ]
    root = _Node(groups[0][-1] if groups else 0)
    by_step: defaultdict[Step | None, Counter[tuple[str, str]]] = defaultdict(Counter)
    for recording, stack_id, kind, name, time_ns, _ in groups:
        by_step[stacks[recording][stack_id][0] if stack_id else None][kind, name] += time_ns
    for step, leaves in by_step.items():
        node = root
        for label in step.path() if step else [] if frames == "none" else [_NO_FRAME]:
            node = node.add(label, leaves.total())
        for (kind, name), time_ns in leaves.items():
            if name:
                node.add(Label(kind or "", name[:LABEL_LENGTH]), time_ns)
    return _widest(root, basis)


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
    result.complete = not waiting
    return result
