"""What one line runs, down to the native kernel."""

import re
from collections.abc import Iterator

from tracer.analysis.calltree.nodes import Branch, Folded, Node
from tracer.analysis.calltree.paths import fold_paths
from tracer.analysis.calltree.results import Breakpoint, Explanation, NearbyLine
from tracer.analysis.calltree.tree import line_branch, span_branch
from tracer.analysis.common.async_links import CHARGED_STACK, IS_HANDED_OVER
from tracer.analysis.common.attributes import text_of
from tracer.analysis.common.places import WantedLine, listed
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.summary import summarize
from tracer.analysis.frameworks import lookup
from tracer.model.errors import TracerError
from tracer.model.kinds import TRANSPARENT_KINDS
from tracer.store.frames import place
from tracer.store.reader import Reader

_NEAREST_LINES = 5
_OPERATORS_TO_BREAK_IN = 2
_MIN_WORK = 0.3  # of the busiest operator's, for another to be worth a breakpoint
# Commands are pasted, so a symbol must not be able to say anything else to gdb.
_HARMLESS_SYMBOL = re.compile(r"[A-Za-z_][\w:.]*", re.ASCII)
_CALLS = f"kind NOT IN {(*TRANSPARENT_KINDS, 'gap')}"
# What a worker does belongs to a stretch of time only if the call that queued it does.
_IS_OWN_CALL = "(stack_id NOT NULL OR kind = 'backward' OR link IS NULL AND parent IS NULL)"


def explain_line(
    reader: Reader, wanted: WantedLine, limit: int | None, between: tuple[int, int] | None = None
) -> Explanation:
    """`between` keeps to the calls that began in that stretch of Unix time."""
    summary = summarize(reader)
    if between:  # a stretch says nothing about the rest of the time
        for process in summary.processes:
            process.call_scale = process.always_scale = None
    detail = "all" if all(r.manifest.detail == "all" for r in reader.recordings) else "ops"
    file = _choose_file(reader, wanted)
    here = file, wanted.line
    with Scratch(reader) as scratch:
        on_line = _stacks_through(scratch, *here)
        spans = " OR ".join(
            f"(spans.recording, {column}) IN (SELECT (recording, stack_id) FROM {on_line})"
            for column in ("stack_id", "link_stack_id")
        )
        if between:
            within = f"start_ns BETWEEN {between[0]:d} AND {between[1]:d}"
            spans = f"({spans}) AND {_IS_OWN_CALL} AND {within}"
        forest = fold_paths(reader, summary, spans, attrs=True)
    ((source,),) = reader.rows(
        "SELECT trim(max(source)) FROM frames WHERE file = $file AND line = $line",
        file=file,
        line=wanted.line,
    )
    itself, backward = Branch("line", place(*here), source), Branch("stage", "backward")
    for folded in forest.roots:
        stack = folded.stack if folded.kind == "backward" else folded.origin
        if any((frame.file, frame.line) == here for frame in stack.frames):
            _add(itself.enclose(folded), folded, here)
        else:  # it is here for its link, and the line that called `backward` is beside the point
            _add(backward.enclose(folded), folded, _innermost(folded))
    tree, backward_tree = (branch.finish(limit, lambda _: []) for branch in (itself, backward))
    operators = _workers(tree, detail)
    return Explanation(
        summary=summary,
        place=tree.name,
        source=source,
        detail=detail,
        tree=tree,
        backward=backward_tree if backward_tree.children else None,
        spans_left_out=forest.spans_left_out,
        operator=operators[0].name if operators else None,
        breakpoints=_breakpoints(tree, operators),
        nearest=[] if tree.children or backward_tree.children else _nearest(reader, *here),
    )


def _choose_file(reader: Reader, wanted: WantedLine) -> str:
    files = reader.rows(
        'SELECT file, bool_or("user") FROM frames WHERE file NOT NULL GROUP BY file ORDER BY file'
    )
    if chosen := wanted.choose(file for file, _ in files):
        return chosen
    own = [file for file, is_own in files if is_own]
    raise TracerError(
        f"No line of {wanted.file} was seen to run.",
        f"Your files that were: {listed(own)}." if own else "Trace while that code runs.",
    )


def _stacks_through(scratch: Scratch, file: str, line: int) -> str:
    return scratch.table(
        """SELECT DISTINCT recording, stack_id
           FROM (SELECT recording, stack_id, unnest(frame_ids) AS frame_id FROM stacks)
           JOIN frames USING (recording, frame_id) WHERE file = $file AND line = $line""",
        file=file,
        line=line,
    )


def _innermost(folded: Folded) -> tuple[str, int | None] | None:
    return next(((frame.file, frame.line) for frame in folded.origin.frames), None)


def _add(above: Branch, folded: Folded, shown: tuple[str, int | None] | None) -> None:
    """Under the Python line that made the call, unless that is the one `shown` above."""
    is_placed = folded.kind in ("range", "error") or (above.is_span and not folded.stack.frames)
    if not is_placed and _innermost(folded) not in (None, shown):
        above = line_branch(above, folded.origin.frames[0]).enclose(folded)
        shown = _innermost(folded)
    binding = text_of(folded.attrs, "caller")
    if binding and above.kind == "line" and not folded.lacks_caller:
        library = text_of(folded.attrs, "caller_library")
        above = above.child("binding", binding, library).enclose(folded)
    branch = span_branch(above, folded).count(folded).describe(folded)
    for child in folded.children:
        if folded.kind != "compile" or child.kind in ("compile", "pass", "error"):
            _add(branch, child, shown)


def _workers(tree: Node, detail: str) -> list[Node]:
    """The operators that do the work, as opposed to passing it on; the busiest first."""
    operators = [node for node in tree.walk() if node.kind == "op"]
    computing = [node for node in operators if any(route.native_frames for route in node.routes)]
    leaves = [node for node in operators if all(child.kind != "op" for child in node.children)]
    # Without full detail, an outer operator's own time includes its untraced views.
    candidates = computing or (operators if detail == "all" else leaves)
    ranked = sorted(candidates, key=lambda node: -_work_ns(node))
    by_name: dict[str, Node] = {}
    for node in ranked:
        if _work_ns(node) >= _MIN_WORK * _work_ns(ranked[0]):
            by_name.setdefault(node.name, node)
    return list(by_name.values())[:_OPERATORS_TO_BREAK_IN]


def _work_ns(node: Node) -> int:
    """With its launches and what it hands over, but without other operators."""
    parts = (child for child in node.children if child.kind != "op")
    return (node.self_ns or 0) + sum(map(_work_ns, parts))


def _breakpoints(tree: Node, workers: list[Node]) -> list[Breakpoint]:
    found: dict[str, Breakpoint] = {}
    for symbol, what in _symbols(tree, workers):
        if symbol and _HARMLESS_SYMBOL.fullmatch(symbol):
            found.setdefault(symbol, Breakpoint(f"break {symbol}", symbol, what))
    return list(found.values())


def _symbols(tree: Node, workers: list[Node]) -> Iterator[tuple[str | None, str]]:
    for worker in workers:
        outermost = next(n for n in tree.walk() if n.kind == "op" and _holds(n, worker))
        for node in (outermost, worker):
            yield node.routes[0].symbol, node.name
        route = next((route for route in worker.routes if route.native_frames), worker.routes[0])
        if route.kernel:
            yield route.kernel.symbol, f"{route.kernel.function or 'a function'}, its kernel"
        own = [f for f in route.native_frames if not lookup.is_shared_function(f.function or "")]
        for frame in own[:1]:
            yield frame.symbol, f"{frame.function or 'a function'}, the deepest function seen"
    natives = [n for n in tree.walk() if n.kind != "op" and n.routes and n.routes[0].symbol]
    for node in sorted(natives, key=lambda node: -(node.total_ns or 0))[:_OPERATORS_TO_BREAK_IN]:
        yield node.routes[0].symbol, node.name


def _holds(outer: Node, inner: Node) -> bool:
    return any(node is inner for node in outer.walk())


def _nearest(reader: Reader, file: str, line: int) -> list[NearbyLine]:
    rows = reader.rows(
        f"""
        WITH calls AS (
            SELECT recording, {CHARGED_STACK} AS stack_id, count(*) AS calls
            FROM spans WHERE first_on_stack AND NOT {IS_HANDED_OVER} AND {_CALLS} GROUP BY ALL
        ), lines AS (
            SELECT recording, stack_id, line, max(source) AS source
            FROM (SELECT recording, stack_id, unnest(frame_ids) AS frame_id FROM stacks)
            JOIN frames USING (recording, frame_id) WHERE file = $file AND line <> $line
            GROUP BY ALL
        )
        SELECT line, trim(max(source)), sum(calls) FROM lines JOIN calls USING (recording, stack_id)
        GROUP BY line ORDER BY abs(line::BIGINT - $line), line LIMIT {_NEAREST_LINES}
        """,
        file=file,
        line=line,
    )
    return [NearbyLine(place(file, number), *rest) for number, *rest in sorted(rows)]
