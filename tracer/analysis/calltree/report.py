"""The call tree of whole recordings."""

from tracer.analysis.calltree.paths import fold_paths
from tracer.analysis.calltree.results import TreeReport
from tracer.analysis.calltree.tree import TreeBuilder
from tracer.analysis.common.summary import summarize
from tracer.model.verbosity import SYMBOLS, Verbosity
from tracer.store.reader import Reader


def report_tree(reader: Reader, verbosity: Verbosity, limit: int | None) -> TreeReport:
    summary = summarize(reader)
    forest = fold_paths(reader, summary, attrs=verbosity.level >= SYMBOLS)
    builder = TreeBuilder(verbosity)
    builder.add_by_stage(forest.roots, by_rank=len({root.rank for root in forest.roots}) > 1)
    root = builder.finish(limit)
    return TreeReport(
        summary, root.children, root.children_left_out, forest.spans_left_out, verbosity.level
    )
