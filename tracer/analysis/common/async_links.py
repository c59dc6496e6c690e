"""Work that a call hands over to a thread without Python frames, such as a queue's worker."""

from dataclasses import dataclass

from tracer.analysis.common.calls import HAS_DURATION
from tracer.analysis.common.scratch import Scratch

# The Python stack that a span is charged to.
CHARGED_STACK = "coalesce(stack_id, link_stack_id)"
# It carries on the span that it is linked to. A backward node is work of its own, done later.
IS_HANDED_OVER = "(stack_id IS NULL AND link NOT NULL AND parent IS NULL AND kind <> 'backward')"
_MAX_HOPS = 16
_OVERLAP = "greatest(least(until_ns, end_ns) - greatest(since_ns, start_ns), 0)"


@dataclass(frozen=True)
class AsyncLinks:
    """A table with a row for each handed-over span, and the queries that go with it.

    `shared_ns` is the part of the span during which the Python line's own call was still running,
    and which is thus in that line's time already. If a backward node handed the work over,
    `forward_stack_id` is that node's link stack and `backward_ns` what the work adds to its time.
    """

    table: str
    has_any: bool

    def charged(self, spans: str) -> str:
        """Selects each of `spans`, with the stack and the time that it is charged."""
        return f"""
            SELECT spans.* REPLACE (
                       {CHARGED_STACK} AS stack_id,
                       end_ns - coalesce(shared_ns, 0) AS end_ns,
                       greatest(self_ns - coalesce(shared_ns, 0), 0) AS self_ns
                   ),
                   {IS_HANDED_OVER} AS is_handed_over,
                   -- Backward work that is charged to its forward line, for want of any other.
                   stack_id IS NULL
                       AND (kind = 'backward' OR link_stack_id = forward_stack_id) IS TRUE
                       AS is_own_backward
            FROM {spans} AS spans LEFT JOIN {self.table} USING (recording, id)
        """


def find_async_links(scratch: Scratch) -> AsyncLinks:
    if not scratch.reader.rows(f"SELECT 1 FROM spans WHERE {IS_HANDED_OVER} LIMIT 1"):
        empty = scratch.table(
            """SELECT recording, id, self_ns AS shared_ns, stack_id AS forward_stack_id,
                      self_ns AS backward_ns FROM spans LIMIT 0"""
        )
        return AsyncLinks(empty, has_any=False)
    around = scratch.reader.unpicked("spans")
    # The wait for a collective has a span of its own, and the rest of it costs the line nothing.
    is_awaited = "false" if scratch.reader.is_picked_by_name else "kind = 'collective'"
    duration = f"if({HAS_DURATION}, end_ns - start_ns, 0)"
    climb = scratch.recursive(
        f"""SELECT recording, id AS work, start_ns AS since_ns, end_ns AS until_ns, link AS next,
                   if({is_awaited}, 0, {duration}) AS ns, 0 AS hops,
                   if({is_awaited}, {duration}, 0)::BIGINT AS overlap_ns,
                   false AS is_node, NULL::BIGINT AS forward_stack_id
            FROM spans WHERE {IS_HANDED_OVER}""",
        lambda climb: (
            f"""
            SELECT recording, work, since_ns, until_ns,
                   CASE WHEN stack_id NOT NULL AND first_on_stack THEN NULL
                        WHEN {IS_HANDED_OVER} THEN link ELSE parent END,
                   ns, hops + 1,
                   if({HAS_DURATION} AND (stack_id NOT NULL OR kind = 'backward'),
                      least(ns, {_OVERLAP}), 0),
                   kind = 'backward', link_stack_id
            FROM {around} JOIN {climb} USING (recording) WHERE id = next AND hops < {_MAX_HOPS}"""
        ),
    )
    table = scratch.table(
        f"""SELECT recording, work AS id, max(overlap_ns) AS shared_ns,
                   arg_min(forward_stack_id, hops) FILTER (is_node) AS forward_stack_id,
                   arg_min(ns - overlap_ns, hops) FILTER (is_node) AS backward_ns
            FROM {climb} GROUP BY ALL"""
    )
    scratch.drop(climb)
    return AsyncLinks(table, has_any=True)
