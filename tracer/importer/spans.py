"""Makes spans of a trace's calls: their nesting, Python stacks and links."""

from collections.abc import Iterable

import numpy as np

from tracer.analysis.common.launch_queue import LaunchQueues, meaning_of, with_queue_wait
from tracer.correlate.columns import Array
from tracer.importer import labels
from tracer.importer.events import Trace
from tracer.importer.nesting import Nesting, at
from tracer.importer.stacks import Stacks
from tracer.model import kinds
from tracer.model.kinds import Trait

_API_KINDS = ("api", "launch", "memcpy", "sync", "alloc")


class Spans:
    """The spans of one trace, as arrays that all go by the positions of `rows`."""

    def __init__(self, trace: Trace, stacks: Stacks) -> None:
        self._labels = trace.call_labels
        self.launch_threads, self.launch_times = self._join_launches(trace)
        is_gc = trace.python_labels.column(labels.GC.__eq__)[trace.python["label"]]
        self.nesting = self._nest(trace.calls, trace.python[is_gc])
        self.rows, self.parents = self.nesting.rows, self.nesting.parents
        self._mark_queue_waits()
        self._python = Nesting(trace.python[~is_gc])
        self._python_stacks = stacks.of_calls(self._python, trace.python_labels.meanings)
        trace.calls, trace.python = self.rows, self._python.rows  # to keep one copy of each

        self.stack_ids = self.stack_at(self.rows["thread"], self.rows["start"])
        given = self._labels.column(lambda label: stacks.of_frames(label.stack), np.int64)
        if given.any():
            self.stack_ids = np.where(self.stack_ids, self.stack_ids, given[self.rows["label"]])
        self.links = self._link_backward()
        self._inherit(has_python=bool(len(self._python.rows)))

    def stack_at(self, threads: Array, times: Array) -> Array:
        return at(self._python_stacks, self._python.around(threads, times))

    def is_of(self, wanted: Iterable[str], rows: Array | None = None) -> Array:
        """Which rows are of one of these kinds."""
        chosen = self._labels.column(lambda label: label.kind in wanted)
        mask: Array = chosen[(self.rows if rows is None else rows)["label"]]
        return mask

    def self_times(self) -> Array:
        times: Array = self.rows["end"] - self.rows["start"]
        inner = np.flatnonzero(self.parents >= 0)
        np.subtract.at(times, self.parents[inner], times[inner])
        return np.maximum(times, 0, out=times)

    def _join_launches(self, trace: Trace) -> tuple[Array, Array]:
        """Name CUDA's calls after their work. Returns each activity's launch: thread and time."""
        calls, device = trace.calls, trace.device
        api = np.flatnonzero(self.is_of(_API_KINDS, calls) & (calls["number"] >= 0))
        launches = at(api, _find(calls["number"][api], device["number"]), -1)
        known = np.flatnonzero(launches >= 0)
        keys = calls["label"][launches[known]].astype(np.int64) << 32 | device["label"][known]
        pairs, picks = np.unique(keys, return_inverse=True)
        own, its = self._labels.meanings, trace.device_labels.meanings
        named = [labels.launching(own[key >> 32], its[key % 2**32]) for key in pairs.tolist()]
        calls["label"][launches[known]] = np.array([*map(self._labels.number, named)], "i4")[picks]
        middles = calls["start"] + (calls["end"] - calls["start"]) // 2
        return at(calls["thread"], launches, -1), at(middles, launches)

    def _mark_queue_waits(self) -> None:
        rows, known = self.rows, self._labels.meanings
        api = np.flatnonzero(self.is_of(_API_KINDS))
        if not len(api := api[np.argsort(rows["start"][api], kind="stable")]):
            return
        numbers, picks = np.unique(rows["label"][api], return_inverse=True)
        meanings = [meaning_of(known[n].kind, known[n].name, known[n].attrs) for n in numbers]
        durations_ns = rows["end"][api] - rows["start"][api]
        blocked = api[LaunchQueues().find_blocked(meanings, picks, durations_ns)]
        numbers, picks = np.unique(rows["label"][blocked], return_inverse=True)
        marked = [known[n]._replace(attrs=with_queue_wait(known[n].attrs)) for n in numbers]
        rows["label"][blocked] = np.array([*map(self._labels.number, marked)], "i4")[picks]

    def _nest(self, calls: Array, collections: Array) -> Nesting:
        pauses = np.zeros(len(collections), calls.dtype)
        for name in ("thread", "start", "end"):
            pauses[name] = collections[name]
        pauses["label"], pauses["number"] = self._labels.number(labels.Call("gc", "gc")), -1
        calls = np.concatenate([calls[~self.is_of(["api"], calls)], pauses])
        nesting = Nesting(calls, self.is_of(_API_KINDS, calls))
        calls, parents = nesting.rows, nesting.parents
        # The engine's event and the node's own are one span, as are the runtime's and the driver's.
        names = np.unique(
            self._labels.column(lambda label: label.name, object), return_inverse=True
        )
        name = names[1][calls["label"]]
        is_api, is_node = self.is_of(_API_KINDS, calls), self.is_of(["backward"], calls)
        is_repeat = is_api & at(is_api, parents)
        is_repeat |= at(is_node, parents) & (name == at(name, parents, -1))
        return Nesting(calls[~is_repeat]) if is_repeat.any() else nesting

    def _link_backward(self) -> Array:
        """The position of each backward node's forward call, or -1.

        That is the last call to have its sequence number. Each thread counts on its own, and a node
        names the thread only by a number of torch's, so the thread that fits most nodes is taken.
        """
        rows, links = self.rows, np.full(len(self.rows), -1, np.int32)
        is_node, is_numbered = self.is_of(["backward"]), rows["number"] >= 0
        nodes = np.flatnonzero(is_node & is_numbered)
        forward = np.flatnonzero(is_numbered & self.is_of(["op", "range"]))
        by_thread = np.split(forward, np.flatnonzero(np.diff(rows["thread"][forward])) + 1)
        candidates = sorted(by_thread, key=len, reverse=True)[:64]
        threads, counts = np.unique(rows["forward_thread"][nodes], return_counts=True)
        for thread in threads[np.argsort(-counts)[:64]]:
            own = nodes[rows["forward_thread"][nodes] == thread]
            for calls in candidates:
                found = at(calls, _find(rows["number"][calls], rows["number"][own]), -1)
                found[rows["start"][found] > rows["start"][own]] = -1
                if np.count_nonzero(found >= 0) > np.count_nonzero(links[own] >= 0):
                    links[own] = found
        return links

    def _inherit(self, has_python: bool) -> None:
        """Work out what each span takes from those around it."""
        count = len(self.rows)
        is_call = ~self.is_of(kinds.having(Trait.WRAPS_LINES))
        is_operator = self.is_of(["op"])
        # Each has one more element, for the parent -1.
        stack_ids = np.append(self.stack_ids, 0)
        link_stacks = np.append(at(self.stack_ids, self.links), 0)
        node_stacks = link_stacks.copy()
        call_stacks = np.full(count + 1, -1)
        operators = np.full(count + 1, -1, np.int32)
        self.is_first = np.ones(count, bool)
        is_node = self.is_of(["backward"])
        for level in self.nesting.levels():
            above = self.parents[level]
            if not has_python:  # only operators have a stack then
                is_bare = (stack_ids[level] == 0) & (call_stacks[above] > 0)
                stack_ids[level[is_bare]] = call_stacks[above[is_bare]]
            own = stack_ids[level]
            node_stacks[level] = np.where(is_node[level], node_stacks[level], node_stacks[above])
            link_stacks[level] = np.where(is_node[level] | (own == 0), node_stacks[level], 0)
            self.is_first[level] = call_stacks[above] != own
            call_stacks[level] = np.where(is_call[level], own, call_stacks[above])
            is_inner = (operators[above] >= 0) & ~self.is_first[level]
            outermost = np.where(is_operator[level], level, -1)
            operators[level] = np.where(is_inner & ~is_node[level], operators[above], outermost)
        self.stack_ids, self.link_stack_ids = stack_ids[:-1], link_stacks[:-1]
        self.node_stack_ids = node_stacks[:-1]  # of the forward call, anywhere inside a node
        self.operators = operators[:-1]  # the position of the outermost one around each, or -1


def _find(values: Array, wanted: Array) -> Array:
    """The last position in `values` of each wanted one, or -1."""
    order = np.argsort(values, kind="stable")
    found = at(order, np.searchsorted(values[order], wanted, "right") - 1, -1)
    return np.where((found >= 0) & (at(values, found) == wanted), found, -1)
