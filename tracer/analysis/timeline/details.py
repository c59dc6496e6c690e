"""One span or one stack in full."""

from tracer.analysis.timeline.types import SpanDetails, SpanPlace, StackDetails, StackFrame
from tracer.store.attrs import parse_attrs
from tracer.store.reader import Reader
from tracer.store.stacks import find_stack

_MAX_EFFECTS = 20


def stack_details(reader: Reader, stack_id: int | None) -> StackDetails:
    """From the reader's first recording."""
    stack = find_stack(reader, 0, stack_id)
    return StackDetails([StackFrame(**vars(frame)) for frame in stack.frames], stack.doubt)


def span_details(reader: Reader, span_id: int) -> SpanDetails | None:
    """From the reader's first recording."""
    plain = ("id", "parent", "link", "host", "pid", "tid", "rank", "kind", "name", "status")
    found = reader.rows(
        f"""SELECT self_ns, start_ns, end_ns, attrs, stack_id, link_stack_id,
                   {", ".join(plain)}
            FROM spans WHERE recording = 0 AND id = $id LIMIT 1""",
        id=span_id,
    )
    if not found:
        return None
    self_ns, start_ns, end_ns, attrs, stack_id, link_stack_id, *values = found[0]
    fields = dict(zip(plain, values, strict=True))
    causes = _places(reader, "id = $id", id=fields["link"]) if fields["link"] else []
    return SpanDetails(
        **fields,
        self_ns=self_ns,
        start_ns=str(start_ns),
        end_ns=str(end_ns),
        attrs=parse_attrs(attrs),
        stack=stack_details(reader, stack_id),
        link_stack=None if link_stack_id is None else stack_details(reader, link_stack_id),
        cause=next(iter(causes), None),
        effects=_places(reader, "link = $id AND start_ns >= $since", id=span_id, since=start_ns),
    )


def _places(reader: Reader, condition: str, **parameters: object) -> list[SpanPlace]:
    rows = reader.rows(
        f"""SELECT recording, id, pid, tid, name, start_ns::VARCHAR, end_ns::VARCHAR FROM spans
            WHERE recording = 0 AND {condition} ORDER BY start_ns LIMIT {_MAX_EFFECTS}""",
        **parameters,
    )
    return [SpanPlace(*row) for row in rows]
