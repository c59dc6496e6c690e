"""Looks up what a selection's lines, modules, path and search text stand for."""

from collections.abc import Sequence

from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.stage_table import marked_stacks
from tracer.analysis.selection.criteria import NOT_FORWARD, Criteria, Keys, NameTest, StackTest
from tracer.analysis.timeline.nesting import Nesting
from tracer.model.selection import Line, Selection
from tracer.store.attrs import attribute
from tracer.store.reader import Reader

_MODULE = "module:"
_STACK_FRAMES = "(SELECT recording, stack_id, site_id, unnest(frame_ids) AS frame_id FROM stacks)"
_MODULES = """(SELECT recording, stack_id, module_classes[1] AS model, unnest(module_paths) AS path,
                      unnest(module_classes) AS class FROM stacks)"""


def resolve(reader: Reader, selection: Selection, nestings: Sequence[Nesting] = ()) -> Criteria:
    """`reader` has the whole recordings. `nestings` are theirs, if the caller keeps them."""
    tests = _tests_of_fields(reader, selection, nestings)
    text, whole_text = selection.match.strip().lower(), None
    if len(text) > 2 and text[0] in '"“' and text[-1] in '"”':
        text, whole_text = "", text[1:-1]
    elif text and (searched := _search_stacks(reader, text, selection)):
        text, tests = "", [*tests, searched]
    names = NameTest(
        selection.kind, selection.name, text, whole_text, selection.captured, selection.library
    )
    return Criteria(None if names == NameTest() else names, tuple(tests))


def stacks_in_stages(reader: Reader, stages: Sequence[str]) -> Keys:
    with Scratch(reader) as scratch:
        marked = marked_stacks(scratch)
        return _keys(reader, f"FROM {marked} WHERE list_contains($stages, stage)", stages=stages)


def _tests_of_fields(
    reader: Reader, selection: Selection, nestings: Sequence[Nesting]
) -> list[StackTest]:
    found = []
    if selection.line:
        found.append(_through_line(reader, selection.line))
    if selection.site:
        found.append(_through_line(reader, selection.site, "frame_id = site_id"))
    if selection.path is not None:
        found.append(_on_path(reader, selection, nestings or [Nesting() for _ in reader.stored]))
    given = {"path": selection.module, "class": selection.module_class, "model": selection.model}
    if wanted := {column: value for column, value in given.items() if value is not None}:
        condition = " AND ".join(f"{column} = ${column}" for column in wanted)
        stacks = _keys(reader, f"FROM {_MODULES} WHERE {condition}", **wanted).intersection(*found)
        if selection.part == "own":
            threads = reader.rows(
                """SELECT DISTINCT recording, tid FROM spans
                   WHERE kind = 'backward' AND stack_id IS NULL AND tid NOT NULL"""
            )
            not_forward = stacks & stacks_in_stages(reader, NOT_FORWARD)
            return [StackTest(stacks, "own", not_forward, frozenset(threads))]
        found = [stacks]
    return [StackTest(frozenset.intersection(*found), selection.part)] if found else []


def _search_stacks(reader: Reader, text: str, selection: Selection) -> StackTest | None:
    """None if the text is to be looked for in the names of spans."""
    if text.startswith(_MODULE):
        stacks = _keys(
            reader,
            f"""FROM {_MODULES} WHERE lower(class) = $name
                OR contains('.' || lower(path) || '.', '.' || $name || '.')""",
            name=text.removeprefix(_MODULE).strip(),
        )
        return StackTest(stacks, "both")
    if (line := Line.find(text)) and (stacks := _through_line(reader, line, ignores_case=True)):
        return StackTest(stacks, "both")
    # Names go first, or `relu` would find the convolution in `F.relu(self.conv(x))` too.
    stacks = _with_label(reader, text, selection)
    return StackTest(stacks, "own") if stacks and not _is_in_a_name(reader, text) else None


def _through_line(
    reader: Reader, line: Line, condition: str = "true", ignores_case: bool = False
) -> Keys:
    """A file of exactly that name goes before those whose path ends in it."""
    file = "lower(file)" if ignores_case else "file"
    frames = f"""
        FROM (FROM frames WHERE {file} = $file OR suffix({file}, '/' || $file)
              QUALIFY {file} = $file OR NOT bool_or({file} = $file) OVER ())
        WHERE line IS NOT DISTINCT FROM $line::INTEGER"""
    return _keys(
        reader,
        f"FROM {_STACK_FRAMES} SEMI JOIN ({frames}) USING (recording, frame_id) WHERE {condition}",
        file=line.file,
        line=line.number,
    )


def _with_label(reader: Reader, text: str, selection: Selection) -> Keys:
    """The stacks with a line or a module whose box has this text."""
    is_drawn = "true" if selection.stack_frames == "all" else '("user" OR frame_id = site_id)'
    place = "parse_filename(file) || ':' || coalesce(line::VARCHAR, '?')"
    text = " ".join(text.split())
    lines = _keys(
        reader,
        rf"""FROM {_STACK_FRAMES} JOIN (
                 FROM frames WHERE contains(lower(regexp_replace(
                     {place} || ' ' || coalesce(nullif(source, ''), function, ''), '\s+', ' ', 'g'
                 )), $text)
             ) USING (recording, frame_id) WHERE {is_drawn}""",
        text=text,
    )
    modules = f"FROM {_MODULES} WHERE contains(lower(concat_ws(' ', path, class)), $text)"
    return lines | _keys(reader, modules, text=text)


def _is_in_a_name(reader: Reader, text: str) -> bool:
    queries = (
        "SELECT 1 FROM spans WHERE kind <> 'gap' AND contains(lower(name), $text) LIMIT 1",
        f"""SELECT 1 FROM (SELECT DISTINCT attrs FROM spans WHERE kind = 'launch')
            WHERE contains(lower({attribute("short_name")}), $text) LIMIT 1""",
    )
    return any(reader.rows(query, text=text) for query in queries)


def _on_path(reader: Reader, selection: Selection, nestings: Sequence[Nesting]) -> Keys:
    found = set()
    for recording, ids in reader.rows(
        "SELECT recording, list(stack_id) FROM stacks WHERE stack_id NOT NULL GROUP BY recording"
    ):
        steps = nestings[recording].find(reader, recording, [0, *ids], selection.stack_frames)
        for stack_id, (step, _) in steps.items():
            if any(
                each.id == selection.path for each in ([step] if selection.leaf else step.path())
            ):
                found.add((recording, stack_id))
    return frozenset(found)


def _keys(reader: Reader, rows: str, **parameters: object) -> Keys:
    select = f"SELECT DISTINCT recording, stack_id FROM ({rows}) WHERE stack_id NOT NULL"
    return frozenset(reader.rows(select, **parameters))
