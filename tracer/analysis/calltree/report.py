"""The call tree of recordings, or of a selection."""

from dataclasses import replace

from tracer.analysis.calltree.nodes import mark_unseen_callers
from tracer.analysis.calltree.paths import Forest, fold_paths
from tracer.analysis.calltree.results import TreeReport
from tracer.analysis.calltree.tree import TreeBuilder
from tracer.analysis.common.results import Summary
from tracer.analysis.common.summary import summarize
from tracer.model.verbosity import SYMBOLS, Verbosity
from tracer.store.reader import Reader


def report_tree(reader: Reader, verbosity: Verbosity, limit: int | None) -> TreeReport:
    summary = summarize(reader)
    attrs = verbosity.level >= SYMBOLS
    if wanted := reader.picked_by_name:  # what runs inside a call has other names
        with reader.picking(None) as whole:
            forest = _fold_named(whole, summary, wanted, attrs)
    else:
        forest = fold_paths(reader, summary, attrs=attrs)
    builder = TreeBuilder(verbosity)
    builder.add_by_stage(forest.roots, by_rank=len({root.rank for root in forest.roots}) > 1)
    root = builder.finish(limit)
    return TreeReport(
        summary, root.children, root.children_left_out, forest.spans_left_out, verbosity.level
    )


def _fold_named(reader: Reader, summary: Summary, wanted: str, attrs: bool) -> Forest:
    """Fold some spans and all inside them, without the calls around them."""
    threads = reader.rows(
        """SELECT DISTINCT (recording::BIGINT << 32) + tid FROM spans
           WHERE kind = 'backward' AND stack_id IS NULL AND tid NOT NULL"""
    )
    keys = ", ".join(f"{key:d}" for (key,) in threads)
    # Without Python frames, only the node around a call would tell its stage.
    in_backward = f"(stack_id IS NULL AND (recording::BIGINT << 32) + tid IN ({keys or -1}))"
    forest = fold_paths(reader, summary, f"{wanted} AND NOT {in_backward}", attrs=attrs)
    if threads:
        backward = fold_paths(reader, summary, f"{wanted} AND {in_backward}", attrs=attrs)
        forest.roots += [replace(root, stage="backward") for root in backward.roots]
        forest.spans_left_out += backward.spans_left_out
    for root in forest.roots:
        root.is_inner = False  # its caller was traced
    mark_unseen_callers(forest.roots)
    return forest
