"""The answer of `tracer reach`, for a terminal."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tracer.model.text import printable
from tracer.render.layout import bold, dim, fit, fit_path, paragraph, plural

if TYPE_CHECKING:
    from tracer.reach.answer import Answer, Function

_MAX_LINES = 5


def render_answer(answer: "Answer", limit: int | None, width: int | None) -> list[str]:
    blocks = []
    if missing := answer.no_such_symbol:
        near = [printable(f"  {n['function']}  {n['library']}") for n in missing.near_matches]
        heading = bold(printable(f"No such symbol: {answer.glob}"))
        blocks.append([heading, *paragraph(missing.reason, width)])
        if near:
            blocks.append([bold("Near matches"), *near])
    elif not answer.called:
        blocks.append([bold("Called: none")])
    sections = {
        "Called": answer.called,
        "Probed, never called": answer.never_called,
        "Not probed, so unknown": answer.not_probed,
    }
    names = Counter((each.function, each.library) for group in sections.values() for each in group)
    for title, functions in sections.items():
        if functions:
            heading = bold(f"{title}: {plural(len(functions), 'function')}")
            blocks.append([heading, *_rows(functions[:limit], names, limit is None, width)])
            if more := len(functions) - len(functions[:limit]):
                blocks[-1].append(dim(f"  … and {more:,} more: --limit 0 lists all"))
    notes = list(answer.caveats)
    if any(function.at_least for function in answer.called):
        notes.append(
            '"at least": counting stopped to keep to the budget, so later calling lines are '
            "missing too. --budget off counts every call."
        )
    if notes:
        blocks.append([line for note in notes for line in paragraph(note, width, "note: ")])
    return [line for block in blocks for line in ("", *block)][1:]


def _rows(
    functions: list["Function"], names: Counter[tuple[str, str]], is_whole: bool, width: int | None
) -> Iterator[str]:
    counts = [f"{'at least ' * f.at_least}{f.calls:,}  " if f.calls else "" for f in functions]
    indent = max(map(len, counts))
    for count, each in zip(counts, functions, strict=True):
        name = each.function if names[each.function, each.library] == 1 else each.signature
        where = printable("  ".join(filter(None, (each.library, each.defined_at, each.reason))))
        room = width and max(width - indent - len(where) - 4, width // 2)
        yield f"  {count:>{indent}}{fit(name, room)}  {dim(where)}"
        lines = each.lines[: None if is_whole else _MAX_LINES]
        for line in lines:
            text = f"{line.calls:,} from {fit_path(line.place, width)}  {line.source or ''}"
            yield fit(f"{'':{indent + 4}}{text}".rstrip(), width)
        if more := len(each.lines) - len(lines):
            yield dim(f"{'':{indent + 4}}… and {plural(more, 'more line')}")
