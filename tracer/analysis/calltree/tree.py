"""Folded calls, arranged by stage, module and line. Importing it loads no engine."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tracer.analysis.calltree.nodes import Branch, Folded, Node
from tracer.analysis.common.attributes import text_of
from tracer.analysis.common.span_facts import detail_of
from tracer.analysis.common.stages import STAGES, stage_of_span, stage_of_stack
from tracer.analysis.frameworks import lookup
from tracer.model import kinds
from tracer.model.kinds import Trait
from tracer.model.verbosity import MODULES, OPERATORS, SYMBOLS, Verbosity
from tracer.store.frames import Frame, Module, Stack, place

_STAGE_ORDER: dict[str, int] = {stage: at for at, stage in enumerate(STAGES)}


@dataclass(frozen=True)
class _Context:
    """What the branches above already say."""

    stage: str | None = None
    modules: tuple[Module, ...] = ()
    ranges: tuple[str, ...] = ()  # passed through, and not shown yet
    site: Frame | None = None
    around: tuple[Module, ...] = ()  # those that the call above was made in, shown or not


def shown_frames(frames: list[Frame], verbosity: Verbosity) -> list[Frame]:
    if not verbosity.only_user_py_stack:
        return frames
    own = [frame for frame in frames if frame.user]
    # `<string>` is the user's with `python -c`, but more often a debugger's or a library's.
    return [frame for frame in own if frame.file != "<string>"] or own


def is_label(folded: Folded) -> bool:
    """A range of the user's only names what runs inside it, which may be of several stages."""
    is_stage = lookup.stage_of_name(folded.name) or _own_stage(folded)
    return folded.kind == "range" and not is_stage and bool(folded.children)


def line_branch(above: Branch, frame: Frame, key: tuple[Frame, ...] = ()) -> Branch:
    source = frame.source and frame.source.strip()
    return above.child("line", place(frame.file, frame.line), source, key)


def span_branch(above: Branch, folded: Folded, key: tuple[Frame, ...] = ()) -> Branch:
    if folded.lacks_caller:
        above = above.child("unseen", "(inside a call that was not traced)").enclose(folded)
    detail = detail_of(folded.kind, folded.attrs)
    return above.child(folded.kind, folded.name, detail, (key, folded.is_handed_over))


class TreeBuilder:
    """Arranges folded calls into the tree of one verbosity."""

    def __init__(self, verbosity: Verbosity) -> None:
        self._verbosity = verbosity
        self._root = Branch()

    def add_by_stage(self, calls: Iterable[Folded], by_rank: bool) -> None:
        for folded in calls:
            above = self._root
            if by_rank:
                name = "no rank" if folded.rank is None else f"rank {folded.rank}"
                above = above.child("rank", name)
                above.enclose(replace(folded, first_ns=folded.rank or 0))
            self._add_split(above, folded, ())

    def _add_split(self, above: Branch, folded: Folded, ranges: tuple[str, ...]) -> None:
        """Each stage gets only its own time, also where a call of one runs another."""
        if is_label(folded):
            for child in folded.children:
                self._add_split(above, child, (*ranges, folded.name))
            return
        stage = _stage_of(folded, None)
        moved: list[tuple[Folded, str]] = []
        for part, its_stage in [(_split(folded, stage, moved), stage), *moved]:
            self._add(above, part, _Context(ranges=ranges), stage=its_stage)

    def add_by_statement(self, calls: Iterable[Folded], ranges: tuple[str, ...] = ()) -> None:
        for folded in calls:
            if is_label(folded):
                self.add_by_statement(folded.children, (*ranges, folded.name))
                continue
            above = self._line(self._root, folded, folded.origin)
            # Beside its operators, a statement needs no heading that says `forward`.
            stage = "forward" if self._verbosity.level >= OPERATORS else None
            self._add(above, folded, _Context(stage, (), ranges, folded.origin.site))

    def finish(self, limit: int | None) -> Node:
        root = self._root.finish(limit, self._places)
        _say_places_once(root, [])
        for node in (root, *(child for child in root.children if child.kind == "rank")):
            node.children.sort(key=lambda child: _STAGE_ORDER.get(child.name, len(_STAGE_ORDER)))
        return root

    def _add(
        self,
        above: Branch,
        folded: Folded,
        context: _Context,
        nested: bool = False,
        stage: str | None = None,
    ) -> None:
        level = self._verbosity.level
        if is_label(folded):
            inside = replace(context, ranges=(*context.ranges, folded.name))
            for child in folded.children:
                self._add(above, child, inside, nested)
            return
        if folded.kind == "error":
            branch = span_branch(above, folded, self._key(folded.origin))
            branch.count(folded, folded.origin.frames).describe(folded)
            return
        stage = stage or _stage_of(folded, context.stage if nested else None)
        if stage != context.stage:
            above = above.child("stage", stage or "").enclose(folded, folded.stack.frames)
        if level >= OPERATORS:
            for name in context.ranges:
                above = above.child("range", name).enclose(folded)
        # Backward work belongs where its forward operator ran.
        origin = folded.link_stack if folded.kind == "backward" else folded.origin
        modules = context.modules
        is_part = nested and folded.kind != "backward" and origin.modules == context.around
        if level >= MODULES and origin.modules and not is_part:
            above, modules = self._modules(above, folded, origin, modules), origin.modules
        is_aside = stage == "compile" and not kinds.has(folded.kind, Trait.COMPILER)
        if level >= (SYMBOLS if is_aside else OPERATORS):
            if not nested and not origin.modules and origin.site not in (None, context.site):
                above = self._line(above, folded, origin)
            above = self._span(above, folded, origin)
        inside = _Context(stage, modules, around=folded.origin.modules)
        for child in folded.children:
            self._add(above, child, inside, nested=True)

    def _modules(
        self, above: Branch, folded: Folded, origin: Stack, entered: tuple[Module, ...]
    ) -> Branch:
        is_inside = origin.modules[: len(entered)] == entered
        for path, class_name in origin.modules[len(entered) if is_inside else 0 :]:
            name = "(path unreadable)" if path is None else path
            above = above.child("module", name, class_name).enclose(folded, origin.frames or None)
        return above

    def _line(self, above: Branch, folded: Folded, stack: Stack) -> Branch:
        frames = shown_frames(stack.frames, self._verbosity) or stack.frames
        if not frames:
            name = "(stack unreadable)" if stack.doubt else "(no Python frame)"
            return above.child("line", name).enclose(folded)
        return line_branch(above, frames[0], self._key(stack)).enclose(folded, stack.frames)

    def _span(self, above: Branch, folded: Folded, origin: Stack) -> Branch:
        if self._verbosity.op_repr_with_py_stack:
            branch = span_branch(above, folded, self._key(origin)).count(folded, origin.frames)
        else:
            branch = span_branch(above, folded).count(folded)
        return branch.describe(folded) if self._verbosity.level >= SYMBOLS else branch

    def _key(self, stack: Stack) -> tuple[Frame, ...]:
        depth = self._verbosity.max_py_stack_depth
        return tuple(shown_frames(stack.frames, self._verbosity)[:depth])

    def _places(self, frames: list[Frame]) -> list[str]:
        shown = shown_frames(frames, self._verbosity)[: self._verbosity.max_py_stack_depth]
        return [place(frame.file, frame.line) for frame in shown]


def _say_places_once(node: Node, above: list[str]) -> None:
    stack = node.stack
    if node.kind == "line":
        node.stack = stack[1:]  # the first is its name
    elif node.kind in ("stage", "module") and stack == above:
        node.stack = []
    for child in node.children:
        _say_places_once(child, stack or above)


def _own_stage(folded: Folded) -> str | None:
    """A framework may name stages of its own, such as one that only builds the backward pass."""
    parts = [folded, *folded.children[:1]] if folded.kind == "backward" else [folded]
    return next(filter(None, (text_of(part.attrs, "stage") for part in parts)), folded.stage)


def _stage_of(folded: Folded, around: str | None) -> str:
    """`around` is the stage of the call that it is part of."""
    if own := _own_stage(folded):
        return own
    known = next((stage for stage in STAGES if stage == around), None)
    if around and (not known or folded.kind == "error"):
        return folded.kind if folded.kind in ("backward", "compile") else around
    if not around and folded.holds("pass") and not stage_of_stack(folded.stack):
        return "compile"
    return stage_of_span(folded.kind, folded.name, folded.stack, known)


def _split(folded: Folded, stage: str, moved: list[tuple[Folded, str]]) -> Folded:
    """Return the call without what it runs in other stages, and add that to `moved`."""
    children, moved_ns = [], 0
    for child in folded.children:
        inner = stage if is_label(child) else _stage_of(child, stage)
        position = len(moved)
        kept = _split(child, inner, moved)
        if inner == stage or inner not in STAGES or child.is_handed_over:
            children.append(kept)
            moved_ns += 0 if child.is_handed_over else child.total_ns - kept.total_ns
        else:
            moved.insert(position, (kept, inner))
            moved_ns += child.total_ns
    total_ns = max(folded.total_ns - moved_ns, folded.self_ns)
    return replace(folded, children=children, total_ns=min(total_ns, folded.total_ns))
