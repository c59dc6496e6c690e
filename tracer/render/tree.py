"""Call trees as lines of text, for `report -v`, `explain` and `--follow`."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from tracer.analysis.calltree.nodes import Node
from tracer.analysis.common.attributes import Arguments, NativeFunction, Route, Tensor
from tracer.model import kinds
from tracer.model.kinds import HOST_TIME_KINDS, Trait
from tracer.render.layout import (
    ESTIMATES_NOTE,
    MISSING,
    Column,
    bold,
    count,
    dim,
    duration,
    estimate,
    filled,
    fit,
    paragraph,
    plural,
    room_after,
    table,
)

_SHOWN_VARIANTS = 3
_LONGEST_MESSAGE = 300
_OTHER_THREAD = "⇢ "


class TreeLine(NamedTuple):
    """One line of a tree: the branches that lead to it, and its text."""

    guide: str
    text: str
    node: Node | None = None  # None for a line that says more about the node above


class TreeText:
    """Lays out call trees for a terminal of the given width."""

    def __init__(self, width: int | None, native_frames: bool = False) -> None:
        self._width = width
        self._native_frames = native_frames

    def table(self, nodes: Sequence[Node], title: str = "Call") -> list[str]:
        """With the figures in columns on the left."""
        lines = [line for node in nodes for line in self.lines(node)]
        figures = [_figures(line.node) for line in lines]
        titles = ("Calls", "Est. calls", "Total")
        columns = filled(*(Column(t, [f[at] for f in figures]) for at, t in enumerate(titles)))
        room = room_after(columns, self._width)
        texts = [fit(line.guide + line.text, room) for line in lines]
        heading, rows = table([*columns, Column(title, texts, left=True)])
        styled = [heading, *map(_styled, lines, rows)]
        untimed = sum(line.node.untimed for line in lines if line.node)
        if untimed:
            note = f"* Counted but not timed: {untimed:,} whose end was not seen."
            styled += map(dim, paragraph(note, self._width))
        return styled

    def lines(self, node: Node, guide: str = "", below: str = "") -> Iterator[TreeLine]:
        yield TreeLine(guide, self._title(node), node)
        has_more = bool(node.children or node.children_left_out)
        for remark in self._remarks(node):
            yield TreeLine(below + ("│  " if has_more else "   "), remark)
        for child in node.children:
            is_last = child is node.children[-1] and not node.children_left_out
            turn, onward = ("└─ ", "   ") if is_last else ("├─ ", "│  ")
            yield from self.lines(child, below + turn, below + onward)
        if node.children_left_out:
            yield TreeLine(below + "└─ ", f"{node.children_left_out:,} more, each shorter")

    def _title(self, node: Node) -> str:
        match node.kind:
            case "module":
                title = f"{node.name} ({node.detail})" if node.name and node.detail else ""
                title = title or node.name or node.detail or "?"
            case "line":
                title = f"{self._path(node.name)}  {node.detail or ''}".rstrip()
            case "binding":
                title = f"{node.name}  in {node.detail}" if node.detail else node.name
            case "error":
                title = f"{node.name}: {first_line(node.detail)}" if node.detail else node.name
            case "backward" if not re.search("backward|grad", node.name, re.IGNORECASE):
                title = f"[backward] {node.name}"  # it has the name of its operator
            case "launch":
                title = f"[launch] {node.detail or node.name}"
            case kind if kinds.has(kind, Trait.TAGGED):
                title = f"[{node.kind}] {node.name}" + (f", {node.detail}" if node.detail else "")
            case _:
                overloads = {route.overload for route in node.routes}
                overload = overloads.pop() if len(overloads) == 1 else None
                title = f"{node.name}.{overload}" if overload else node.name
        if node.on_other_thread:
            title = _OTHER_THREAD + title
        if _has_one_signature(node):
            title += _signature(node.arguments[0].tensors)
        if node.raised:
            title += f"  [{node.raised:,} raised]"
        if node.stack and node.kind != "error":
            title += f"  {'from' if node.kind == 'line' else 'at'} {self._places(node)}"
        return title

    def _remarks(self, node: Node) -> Iterator[str]:
        if node.kind == "error" and node.stack:
            yield f"at {self._places(node)}"
        if node.arguments and not _has_one_signature(node):
            shown = node.arguments[:_SHOWN_VARIANTS]
            yield from (f"{each.calls:,}× {_signature(each.tensors)}" for each in shown)
            if rest := (node.calls or 0) - sum(each.calls for each in shown):
                yield f"{plural(rest, 'call')} with other or unknown shapes"
        yield from node.facts[:_SHOWN_VARIANTS]
        if self._native_frames and node.kind == "launch" and node.detail not in (None, node.name):
            yield from [node.name] if node.name != "unnamed" else []
        routes = (_route(route, node.kind) for route in node.routes)
        yield from list(dict.fromkeys(filter(None, routes)))[:_SHOWN_VARIANTS]
        if self._native_frames:
            route = next((route for route in node.routes if route.native_frames), None)
            yield from _below_kernel(route) if route else []

    def _places(self, node: Node) -> str:
        return " ← ".join(map(self._path, node.stack))

    def _path(self, place: str) -> str:
        return place if self._width is None else short_path(place)


def short_path(place: str) -> str:
    """For a terminal: from the working directory, or from where packages are installed."""
    for folder in ("/site-packages/", "/dist-packages/"):
        place = place.rpartition(folder)[2]
    return place.removeprefix(os.path.join(os.getcwd(), ""))


def first_line(message: str) -> str:
    line, _, rest = message.strip().partition("\n")
    return line[:_LONGEST_MESSAGE] + (" …" if rest or len(line) > _LONGEST_MESSAGE else "")


def native_function(frame: NativeFunction) -> str:
    return _located(frame.function or frame.symbol or "(no symbol)", frame.library, frame.place)


def _located(name: str, library: str | None, place: str | None) -> str:
    return "  ".join(filter(None, [name, library and f"in {library}", place and f"at {place}"]))


def _route(route: Route, kind: str) -> str:
    if kind == "error":
        return f"thrown at {route.place}" if route.place else ""
    if kind != "op":
        library = None if kind == "launch" else route.library  # that one is in its title
        return _located(route.symbol or "", library, route.place)
    kernel = native_function(route.kernel) if route.kernel else None
    return " → ".join(filter(None, [*route.dispatch_keys, kernel]))


def _below_kernel(route: Route) -> Iterator[str]:
    """Outermost first. The frames down to the kernel would repeat the dispatch keys."""
    frames = route.native_frames
    library = None
    if route.kernel:
        library = route.kernel.library
        said = (f"::{route.kernel.function}", f"::{route.symbol}")
        frames = tuple(
            takewhile(lambda frame: frame.place or not f"::{frame.function}".endswith(said), frames)
        )
    for frame in reversed(frames):
        shown = replace(frame, library=None) if frame.library == library else frame
        yield f"↳ {native_function(shown)}"
        library = frame.library
    for routine in route.more_routines:
        shown = replace(routine, library=None) if routine.library == library else routine
        yield f"  and {native_function(shown)}"


def _has_one_signature(node: Node) -> bool:
    return len(node.arguments) == 1 and node.arguments[0].calls == node.calls


def _signature(tensors: Arguments) -> str:
    return f"({', '.join(map(_tensor, tensors))})"


def _tensor(tensor: Tensor | None) -> str:
    if tensor is None:
        return "None"
    shape = "" if tensor.shape is None else str(list(tensor.shape))
    device = "" if tensor.device in (None, "cpu") else f" on {tensor.device}"
    return f"{tensor.dtype or ''}{shape}{device}"


def _figures(node: Node | None) -> list[str]:
    if node is None:
        return ["", "", ""]
    calls = ("*" if node.untimed else "") + count(node.calls)
    estimated = estimate(node.estimated_calls, node.estimated_calls_range)
    figures = [calls, estimated, duration(node.total_ns)]
    return ["" if figure == MISSING else figure for figure in figures]


def _styled(line: TreeLine, row: str) -> str:
    if line.node is None:
        return dim(row)
    return bold(row) if line.node.kind in ("rank", "stage", "error") or not line.guide else row


def explain_tree(nodes: Sequence[Node], spans_left_out: int, width: int | None) -> list[str]:
    """What the reader needs to know of a tree's figures."""
    every = [inner for node in nodes for inner in node.walk()]
    notes = []
    if any(node.estimated_calls or node.estimated_calls_range for node in every):
        notes.append(ESTIMATES_NOTE)
    if any(node.on_other_thread for node in every):
        notes.append(
            f"{_OTHER_THREAD}marks work handed to another thread. Its time is in that of the line, "
            "but not in that of the call above it."
        )
    if any(node.kind in HOST_TIME_KINDS for node in every):
        notes.append("Launches, copies, syncs and collectives have host time, not GPU time.")
    if any(node.children_left_out for node in every):
        notes.append("--limit 0 shows every branch.")
    if spans_left_out:
        notes.append(f"There are too many paths: {spans_left_out:,} short spans are left out.")
    lines = [dim(line) for note in notes for line in paragraph(note, width)]
    return ["", *lines] if lines else []
