"""`--follow`: each Python statement with its native calls, as they happen."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from tracer.analysis.calltree.nodes import Node
from tracer.analysis.calltree.stream import SpanStream, column_values, spans_of
from tracer.analysis.calltree.tree import TreeBuilder
from tracer.model.kinds import HOST_TIME_KINDS
from tracer.model.verbosity import Verbosity
from tracer.render.layout import duration, fit, output_width, plural
from tracer.render.tree import TreeLine, TreeText
from tracer.store.frames import StackTable

# Reading a span takes some 10 µs, which the drain has to wait for.
_SPANS_AT_ONCE, _SPANS_PER_S = 10_000, 5_000
_LINES_AT_ONCE, _LINES_PER_S = 300, 100
_BUSY_PAUSE_S = 1.0


class Follower:
    """Prints a session's calls as they come.

    `write` gets printable lines, joined, with no newline at the end.
    """

    def __init__(
        self,
        verbosity: Verbosity,
        write: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._verbosity = verbosity
        self._write = write
        self._clock = clock
        self._stacks = StackTable()
        self._stream = SpanStream(self._stacks)
        self._allowance = float(_SPANS_AT_ONCE)
        self._allowed_s = self._due_s = clock()
        self._skipped = 0
        self._gaps_ns: Counter[str] = Counter()
        self._last_printed: set[tuple[str, str, str | None]] = set()

    def __call__(self, table: str, batch: Any) -> None:
        if table != "spans":
            self._stacks.add(table, 0, batch)
            return
        now_s = self._clock()
        earned = (now_s - self._allowed_s) * _SPANS_PER_S
        self._allowance, self._allowed_s = min(self._allowance + earned, _SPANS_AT_ONCE), now_s
        if not _has_gaps(batch):
            batch = self._affordable(batch)
        ranks = self._verbosity.ranks
        for span in spans_of(batch) if batch.num_rows else []:
            if span.kind == "gap":
                self._gaps_ns[span.name] += span.end_ns - span.start_ns
            elif ranks is None or span.rank in ranks:
                self._stream.add(span, now_s)

    def tick(self) -> None:
        now_s = self._clock()
        self._stream.release(now_s)
        # What is skipped or untraced waits for a statement, lest it be said ten times a second.
        if now_s >= self._due_s + _BUSY_PAUSE_S * self._stream.is_empty:
            self._print(now_s)

    def close(self) -> None:
        self._stream.release()
        self._print(self._clock())

    def _affordable(self, batch: Any) -> Any:
        """All of it, or else a long stretch now and then: short ones would be mostly fragments."""
        kept = batch.num_rows
        if kept > self._allowance:
            kept = int(self._allowance) if self._allowance >= _SPANS_PER_S else 0
            # Begin after an outermost span, so that no operator is shown with parts missing.
            depths = column_values(batch.slice(batch.num_rows - kept), "depth")
            kept -= depths.index(min(depths)) + 1 if depths else 0
            self._skipped += batch.num_rows - kept + self._stream.drop_waiting()
        self._allowance -= kept
        return batch.slice(batch.num_rows - kept)

    def _print(self, now_s: float) -> None:
        builder = TreeBuilder(self._verbosity)
        builder.add_by_statement(self._stream.take())
        root = builder.finish(None)
        is_busy = bool(self._skipped) or _is_loop(root)
        lines = self._statements(root) + self._omissions()
        if lines:
            self._write("\n".join(["", *lines]))
            self._due_s = now_s + max(len(lines) / _LINES_PER_S, _BUSY_PAUSE_S * is_busy)

    def _statements(self, root: Node) -> list[str]:
        if not root.children:
            return []
        width = output_width()
        outline = {(node.kind, node.name, node.detail) for node in root.walk()}
        is_repeat = outline == self._last_printed
        self._last_printed = outline
        if is_repeat and _is_loop(root):
            statements = plural(len(root.children), "statement")
            calls = plural(sum(node.calls or 0 for node in _outermost(root)), "call")
            return [f"the same {statements} again: {calls}"]
        lines = [line for statement in root.children for line in TreeText(width).lines(statement)]
        texts = [_with_figures(line, width) for line in lines[:_LINES_AT_ONCE]]
        if rest := len(lines) - len(texts):
            texts.append(f"skipped {plural(rest, 'line')}; a lower -v prints fewer")
        return texts

    def _omissions(self) -> list[str]:
        lines = [
            fit(f"not traced for {duration(length_ns)}: {reason}", None)
            for reason, length_ns in self._gaps_ns.items()
        ]
        if self._skipped:
            lines.append(f"skipped {plural(self._skipped, 'span')}; the recording has them")
        self._gaps_ns.clear()
        self._skipped = 0
        return lines


def _has_gaps(batch: Any) -> bool:
    """Gaps come in small batches of their own."""
    return bool(batch.num_rows) and column_values(batch.slice(0, 1), "kind") == ["gap"]


def _is_loop(root: Node) -> bool:
    """As opposed to a step in a debugger, which deserves its tree each time."""
    calls = (node.calls or 0 for statement in root.children for node in _outermost(statement))
    return min(calls, default=0) > 1


def _outermost(node: Node) -> list[Node]:
    return [node] if node.calls else [call for child in node.children for call in _outermost(child)]


def _with_figures(line: TreeLine, width: int | None) -> str:
    node, figures = line.node, ""
    if node and (node.calls or 0) > 1:
        figures += f"  ×{node.calls:,}"
    if node and node.total_ns is not None and line.guide:
        figures += f"  {duration(node.total_ns)}"
        figures += " on the host" if node.kind in HOST_TIME_KINDS else ""
    if node and node.untimed:
        figures += f"  [{node.untimed:,} not timed]"
    return fit(line.guide + line.text, width and width - len(figures)) + figures
