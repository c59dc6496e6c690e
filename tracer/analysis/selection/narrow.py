"""Narrows a reader to a selection, so that every query on it sees only the selected rows."""

from tracer.analysis.selection.criteria import (
    ANY_SPAN,
    NOT_FORWARD_KINDS,
    Criteria,
    Keys,
    NameTest,
    StackTest,
    may_be_cut,
)
from tracer.analysis.selection.resolve import resolve
from tracer.model.kinds import Trait, having
from tracer.model.selection import Selection
from tracer.store.attrs import attribute
from tracer.store.reader import Pick, Reader
from tracer.store.recording import ALL_TIME

_SHORT_NAME = f"if(kind = 'launch', {attribute('short_name')}, NULL)"


def narrow(
    reader: Reader,
    selection: Selection,
    criteria: Criteria | None = None,
    launched: tuple[int, int] = ALL_TIME,
) -> Reader:
    """`criteria` are the selection's, if they have been resolved already.

    It saves time to say when all was `launched` that will be asked of the GPUs' activity.
    """
    criteria = criteria or resolve(reader, selection)
    scoped = in_scope(reader, selection)
    if criteria == ANY_SPAN:
        return scoped
    with scoped:
        return scoped.picking(_pick(criteria, launched))


def in_scope(reader: Reader, selection: Selection) -> Reader:
    """Return a view of just the selection's time and processes."""
    scoped = reader.between(*selection.range or (None, None))
    if selection.rank is not None:
        with scoped as wider:
            scoped = wider.for_ranks([selection.rank])
    if selection.process:
        with scoped as wider:
            scoped = wider.for_process(*selection.process)
    if selection.steps:
        with scoped as wider:
            scoped = wider.for_steps(range(selection.steps[0], selection.steps[1] + 1))
    return scoped


def _pick(criteria: Criteria, launched: tuple[int, int]) -> Pick:
    names, tests = criteria.names, criteria.stacks
    spans = _all([*(_named(names) if names else ()), *map(_on_stacks, tests)])
    on_stacks = [_among("coalesce(stack_id, 0)", test.own_stacks) for test in tests]
    by_stack = "false" if names else _all(on_stacks)
    # As in the report by memory, what backward allocates goes to the forward line.
    origin = """if(link_stack_id IS NULL OR (recording, stack_id) IN (
                    SELECT (recording, stack_id) FROM unpicked_stacks
                    WHERE len(module_classes) > 0),
                   stack_id, link_stack_id)"""
    allocations = [_among(origin, test.stacks) for test in tests]
    if names:
        is_operator = names.kind in (None, "op", "backward") and names.captured is None
        allocations += _texts(names, "operator") if is_operator else ["false"]
    return Pick(
        {
            "spans": f"FROM unpicked_spans WHERE kind = 'gap' OR {spans}",
            "samples": f"FROM unpicked_samples WHERE {by_stack}",
            "page_faults": f"FROM unpicked_page_faults WHERE {by_stack}",
            "allocations": f"FROM unpicked_allocations WHERE {_all(allocations)}",
            "device_activity": _launched_in(
                f"{spans} AND end_ns >= {launched[0]:d} AND start_ns <= {launched[1]:d}", criteria
            ),
        },
        by_name=spans if names else None,
    )


def _launched_in(spans: str, criteria: Criteria) -> str:
    """Select what the GPUs ran for the selected spans, or under the selected name."""
    names = criteria.names
    by_own_name = "false"
    if names and not criteria.stacks and names.kind in (None, "launch") and not names.captured:
        by_own_name = _all(
            [
                "kind = 'kernel'" if names.kind else "true",
                *_texts(names, "name", attribute("short_name")),
            ]
        )
    # A range belongs to the line that opens it, and what is launched inside it does not.
    left_out = "('gap')" if names else having(Trait.WRAPS_LINES)
    return f"""
        SELECT runs.* FROM unpicked_device_activity AS runs ASOF LEFT JOIN (
            SELECT recording AS of_recording, tid AS of_tid, start_ns AS since_ns,
                   max(end_ns) OVER (PARTITION BY recording, tid ORDER BY start_ns) AS until_ns
            FROM unpicked_spans WHERE kind NOT IN {left_out} AND {spans}
        ) ON recording = of_recording AND tid = of_tid AND launch_ns >= since_ns
        WHERE kind = 'lost' OR launch_ns <= until_ns OR {by_own_name}"""


def _named(names: NameTest) -> list[str]:
    conditions = _texts(names, "name", _SHORT_NAME)
    if names.kind is not None:
        conditions.append(f"kind = {_literal(names.kind)}")
    if names.captured is not None:
        conditions.append(f"(({attribute('graph')} = 'captured') IS TRUE) = {names.captured}")
    if names.library is not None:
        conditions.append(f"{attribute('library')} = {_literal(names.library)}")
    return conditions


def _texts(names: NameTest, column: str, short_name: str | None = None) -> list[str]:
    def is_named(text: str, name: str) -> str:
        pattern = "starts_with({}, {})" if may_be_cut(name) else "{} = {}"
        return pattern.format(text, _literal(name))

    texts = [f"lower({each})" for each in (column, short_name) if each]
    conditions = [] if names.name is None else [is_named(column, names.name)]
    if names.text:
        conditions.append(" OR ".join(f"contains({t}, {_literal(names.text)})" for t in texts))
    if names.whole_text is not None:
        conditions.append(" OR ".join(is_named(text, names.whole_text) for text in texts))
    return conditions


def _on_stacks(test: StackTest) -> str:
    own = _among("coalesce(stack_id, link_stack_id, 0)", test.own_stacks)
    if test.not_forward is not None:
        own += f""" AND kind NOT IN {NOT_FORWARD_KINDS}
                    AND (stack_id NOT NULL OR NOT {_among("tid", test.backward_threads)})"""
    return f"{own} OR {_among('link_stack_id', test.causing_stacks)}"


def _among(column: str, keys: Keys) -> str:
    by_recording: dict[int, list[str]] = {}
    for recording, key in keys:
        by_recording.setdefault(recording, []).append(f"{key:d}")
    # DuckDB takes one long string a hundred times faster than a list.
    conditions = (
        f"""recording = {recording:d}
            AND {column} IN (SELECT unnest(string_split('{",".join(ids)}', ','))::BIGINT)"""
        for recording, ids in by_recording.items()
    )
    return f"({' OR '.join(conditions) or 'false'})"


def _all(conditions: list[str]) -> str:
    return f"({' AND '.join(f'({each})' for each in conditions) or 'true'})"


def _literal(text: str) -> str:
    """SQL for any text, for a view, which takes no parameters."""
    return f"decode(unhex('{text.encode().hex()}'))"
