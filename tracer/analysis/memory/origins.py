"""Sums allocations by where they came from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tracer.analysis.memory.stretches import Stretch
from tracer.store.frames import Stack
from tracer.store.reader import Reader

FindStack = Callable[[int, int | None], Stack]  # by recording and id


class Span(NamedTuple):
    """Asks for the tensors that were allocated from `start_ns` until `end_ns`, and were still
    live at `live_ns`. Without that, it asks for all of them."""

    start_ns: int
    end_ns: int
    live_ns: int = 0


NOTHING = Span(0, 0)


class Origin(NamedTuple):
    """The allocations of one process that have the same stacks and operator."""

    recording: int
    pid: int
    device: str
    stack_id: int | None
    stack: Stack  # that of the forward call, for an allocation in backward
    is_backward: bool
    operator: str | None
    allocations: int
    sums: Sequence[int]  # bytes, for each span that was asked for


def sum_by_origin(
    reader: Reader, find: FindStack, asked: Mapping[Stretch, Sequence[Span]]
) -> Iterator[Origin]:
    """One pass over the table. Each stretch has the same number of spans, whose sums add up."""
    if not asked:
        return
    given: dict[str, list[object]] = {
        name: [getattr(stretch, name) for stretch in asked]
        for name in ("recording", "pid", "device", "number")
    }
    sums = []
    for at, spans in enumerate(zip(*asked.values(), strict=True)):
        given |= {f"{name}{at}": [getattr(s, name) for s in spans] for name in Span._fields}
        sums.append(
            f"""coalesce(sum(bytes) FILTER (
                    since_ns >= start_ns{at} AND since_ns < end_ns{at}
                    AND (bytes > 0 OR time_ns <= live_ns{at})), 0)"""
        )
    columns = ", ".join(f"unnest(${name}) AS {name}" for name in given)
    for recording, pid, device, stack_id, link_id, operator, count, *sizes in reader.rows(
        f"""SELECT recording, pid, device, stack_id, link_stack_id, operator,
                   count(*) FILTER (bytes > 0), {", ".join(sums)}
            FROM (SELECT *, stretch AS number, if(bytes > 0, time_ns, allocated_ns) AS since_ns
                  FROM allocations)
            JOIN (SELECT {columns}) USING (recording, pid, device, number)
            WHERE since_ns NOT NULL GROUP BY ALL""",
        **given,
    ):
        stack, linked = find(recording, stack_id), find(recording, link_id)
        # A checkpoint runs its modules again in backward, and then has forward lines of its own.
        is_backward = bool(linked.frames) and not stack.modules
        if is_backward:
            stack_id, stack = link_id, linked
        yield Origin(recording, pid, device, stack_id, stack, is_backward, operator, count, sizes)
