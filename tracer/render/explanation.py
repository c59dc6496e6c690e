"""An explanation as lines of text."""

import shlex
from collections.abc import Sequence

from tracer.analysis.calltree.results import Explanation
from tracer.model.text import printable
from tracer.render.layout import (
    Column,
    bold,
    count,
    dim,
    fit,
    paragraph,
    percent,
    room_after,
    table,
)
from tracer.render.tree import TreeText, explain_tree, short_path

_WHOLE_COVERAGE = 0.98
_MORE_DETAIL = (
    "With --detail all, or live with --pid, this would also show the binding, view and allocation "
    "operators, the shapes of inner operators, dispatch keys, kernels and native frames."
)


def render_explanation(
    explanation: Explanation, pids: Sequence[int], width: int | None
) -> list[str]:
    """`pids` are those of the processes that were watched live."""
    # Long lines end in the kernels, so let a narrow terminal wrap them rather than cut them.
    tree_width = width and max(width, 160)
    trees = [tree for tree in (explanation.tree, explanation.backward) if tree and tree.children]
    lines = (
        TreeText(tree_width, native_frames=True).table(trees)
        if trees
        else _nothing(explanation, width)
    )
    lines += explain_tree(trees, explanation.spans_left_out, width)
    if caveats := _caveats(explanation, is_live=bool(pids)):
        lines += ["", *(dim(line) for caveat in caveats for line in paragraph(caveat, width))]
    return lines + _how_to_stop(explanation, pids)


def _nothing(explanation: Explanation, width: int | None) -> list[str]:
    def path(place: str) -> str:
        return short_path(place) if width else place

    lines = paragraph(f"{path(explanation.place)} made no native call that was traced.", width)
    if nearest := explanation.nearest:
        calls = Column("Calls", [count(line.calls) for line in nearest])
        room = room_after([calls], width)
        texts = [fit(f"{path(line.place)}  {line.source or ''}", room) for line in nearest]
        heading, rows = table([calls, Column("Line", texts, left=True)])
        lines += ["", bold("The nearest lines that did"), heading, *rows]
    return lines


def _caveats(explanation: Explanation, is_live: bool) -> list[str]:
    summary = explanation.summary
    caveats = [] if is_live else list(summary.notes)  # a live session has said its own
    if not is_live and (summary.coverage or 0) < _WHOLE_COVERAGE:
        known = "unknown" if summary.coverage is None else percent(summary.coverage)
        caveats.append(f"Coverage is {known}: calls made while probes were out are missing.")
    if summary.lost_events:
        caveats.append(f"{summary.lost_events:,} events were lost, so calls may be missing.")
    if explanation.detail != "all":
        caveats.append(_MORE_DETAIL)
    elif explanation.tree.children:
        caveats.append("Times include the probes' cost, which outweighs the shortest operators.")
    return caveats


def _how_to_stop(explanation: Explanation, pids: Sequence[int]) -> list[str]:
    """Never cut to the width: these are for pasting."""
    lines = []
    target = pids[0] if len(pids) == 1 else "PID"
    if explanation.breakpoints:
        lines += ["", bold(f"To stop there, in gdb -p {target}:")]
        for breakpoint_ in explanation.breakpoints:
            if not breakpoint_.symbol.startswith("at::_ops::"):
                lines.append(dim(f"  # {fit(breakpoint_.what, 160)}"))
            lines.append(f"  {breakpoint_.command}")
    if explanation.operator:
        words = ["--at", explanation.place, "--op", explanation.operator]
        hint = printable(f"tracer break --pid {target} {shlex.join(words)}")
        lines += ["", bold("To stop only when this line gets there:"), f"  {hint}"]
    return lines
