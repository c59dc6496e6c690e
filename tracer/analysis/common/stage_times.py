"""The time of spans by stage, with compiling taken out of the calls that set it off."""

from dataclasses import dataclass

from tracer.analysis.common.async_links import CHARGED_STACK, AsyncLinks, find_async_links
from tracer.analysis.common.calls import HAS_DURATION
from tracer.analysis.common.queue_waits import spans_less_queue_waits
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.stage_table import marked_stacks
from tracer.analysis.frameworks import lookup
from tracer.model import kinds
from tracer.store.reader import Reader

_MAX_DEPTH = 64
_LONG_NODE_NS = 50_000_000  # a shorter one has too few samples to matter
_BY_KIND = " ".join(
    f"WHEN kind = '{kind.name}' THEN '{kind.stage}'" for kind in kinds.KINDS.values() if kind.stage
)
_BY_NAME = " ".join(
    f"WHEN starts_with(name, '{start}') THEN '{stage}'"
    for start, stage in lookup.SPAN_STAGES.items()
)
# As `stages.stage_of_span` has it for an outermost call.
_STAGE = f"""CASE WHEN marked.stage = 'compile' THEN 'compile' {_BY_KIND} {_BY_NAME}
                  WHEN is_own_backward THEN 'backward' ELSE coalesce(marked.stage, 'forward') END"""


@dataclass(frozen=True)
class StageTimes:
    """Queries for the reports that say forward, backward or compile."""

    links: AsyncLinks
    marked: str  # the table of `marked_stacks`
    around_compiles: str  # a table of the spans that a compile ran inside, and for how long
    spans: str  # without their waits for a device's queue

    @property
    def charged_spans(self) -> str:
        """Selects `AsyncLinks.charged` less their compiling, with a `stage` for each."""
        return f"""
            SELECT charged.* REPLACE (
                       greatest(end_ns - coalesce(compile_ns, 0), start_ns) AS end_ns
                   ),
                   {_STAGE} AS stage
            FROM ({self.links.charged(self.spans)}) AS charged
                 LEFT JOIN {self.around_compiles} USING (recording, id)
                 LEFT JOIN {self.marked} AS marked USING (recording, stack_id)
        """

    def self_times(self, is_call: str) -> str:
        """Selects `charged_spans` by stack, kind and name, with `self_ns` and `calls`."""
        return f"""
            SELECT summed.*, {_STAGE} AS stage FROM (
                SELECT recording, stack_id, kind, name, is_own_backward,
                       sum(self_ns) FILTER ({HAS_DURATION}) AS self_ns, count_if({is_call}) AS calls
                FROM ({self.links.charged(self.spans)}) GROUP BY ALL
            ) AS summed LEFT JOIN {self.marked} AS marked USING (recording, stack_id)
        """

    def nested_spans(self, scratch: Scratch) -> str:
        """`charged_spans`, in which `first_on_stack` counts the time of those selected once."""
        if not scratch.reader.is_picked_by_name:
            return self.charged_spans
        # Sorting is expensive, and on most stacks no selected span lies inside another.
        suspects = scratch.table(
            f"""SELECT recording, coalesce({CHARGED_STACK}, 0) AS stack, true AS is_suspect
                FROM spans WHERE kind <> 'gap' GROUP BY ALL
                HAVING min(depth) FILTER (self_ns < end_ns - start_ns) < max(depth)"""
        )
        # Where all of a stack's spans are selected, what was recorded holds.
        changed = scratch.table(
            f"""
            SELECT recording, id, (end_ns <= max(end_ns) OVER (
                       PARTITION BY recording, tid, stack ORDER BY start_ns, depth
                       ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
                   )) IS NOT TRUE AS is_first
            FROM (SELECT *, coalesce({CHARGED_STACK}, 0) AS stack FROM spans WHERE kind <> 'gap')
            SEMI JOIN {suspects} USING (recording, stack)
            QUALIFY is_first IS DISTINCT FROM first_on_stack"""
        )
        return f"""
            SELECT charged.* REPLACE (
                       coalesce(is_first, is_suspect IS NULL OR first_on_stack) AS first_on_stack)
            FROM ({self.charged_spans}) AS charged LEFT JOIN {changed} USING (recording, id)
            LEFT JOIN {suspects} AS suspects
                ON suspects.recording = charged.recording AND stack = coalesce(stack_id, 0)
            WHERE kind <> 'gap'"""

    @staticmethod
    def forward_by_stack(nested_spans: str) -> str:
        """Selects (recording, stack_id, ns) of the calls that are forward work."""
        return f"""
            SELECT recording, stack_id, end_ns - start_ns AS ns FROM ({nested_spans})
            WHERE stage = 'forward' AND kind IN {kinds.LINE_CALL_KINDS} AND first_on_stack
                  AND {HAS_DURATION}
        """

    @property
    def backward_by_forward_stack(self) -> str:
        """Selects the time of backward work, by the stack of the forward call that caused it."""
        return f"""
            SELECT recording, stack_id, sum(ns) AS ns
            FROM (SELECT recording, link_stack_id AS stack_id,
                         greatest(end_ns - start_ns - coalesce(compile_ns, 0), 0) AS ns
                  FROM {self.spans} LEFT JOIN {self.around_compiles} USING (recording, id)
                       LEFT JOIN {self.marked} USING (recording, stack_id)
                  WHERE kind = 'backward' AND {HAS_DURATION} AND stage IS DISTINCT FROM 'compile'
                  UNION ALL
                  SELECT recording, forward_stack_id, backward_ns FROM {self.links.table}
                  WHERE backward_ns NOT NULL)
            GROUP BY ALL
        """

    @property
    def compile_by_stack(self) -> str:
        """Selects (recording, stack_id, ns) of the compiles that are inside no other."""
        compiles = _outermost_compiles("spans")
        return f"SELECT recording, stack_id, end_ns - start_ns AS ns FROM ({compiles})"

    def compiling_in_backward_ns(self, reader: Reader) -> int:
        """The sampled compiling inside backward nodes that has no span, as in format 1."""
        if not reader.rows(f"SELECT 1 FROM {self.marked} WHERE stage = 'compile' LIMIT 1"):
            return 0
        ((time_ns,),) = reader.rows(
            f"""
            WITH compiling AS (FROM {self.marked} WHERE stage = 'compile'), nodes AS (
                SELECT recording, tid, start_ns, end_ns
                FROM spans ANTI JOIN {self.around_compiles} USING (recording, id)
                     ANTI JOIN compiling USING (recording, stack_id)
                WHERE kind = 'backward' AND {HAS_DURATION} AND end_ns - start_ns > {_LONG_NODE_NS}
            )
            SELECT coalesce(sum(weight_ns), 0)
            FROM (FROM samples SEMI JOIN compiling USING (recording, stack_id)) AS s
            ASOF JOIN nodes n ON s.recording = n.recording AND s.tid = n.tid AND time_ns >= start_ns
            WHERE time_ns <= end_ns
            """
        )
        return int(time_ns)


def _outermost_compiles(spans: str) -> str:
    return f"""
        FROM {spans} WHERE kind = 'compile' AND {HAS_DURATION}
        QUALIFY end_ns > coalesce(max(end_ns) OVER (
            PARTITION BY recording, tid ORDER BY start_ns, depth
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0)"""


def find_stage_times(scratch: Scratch) -> StageTimes:
    every = scratch.reader.unpicked("spans")
    climb = scratch.recursive(
        f"""SELECT recording, parent AS id, end_ns - start_ns AS ns, 0 AS hops
            FROM ({_outermost_compiles(every)}) WHERE parent NOT NULL""",
        lambda climb: (
            f"""
            SELECT recording, parent, ns, hops + 1 FROM {every} JOIN {climb} USING (recording, id)
            WHERE hops < {_MAX_DEPTH} AND parent NOT NULL"""
        ),
    )
    around = scratch.table(
        f"SELECT recording, id, sum(ns)::BIGINT AS compile_ns FROM {climb} GROUP BY ALL"
    )
    return StageTimes(
        find_async_links(scratch), marked_stacks(scratch), around, spans_less_queue_waits(scratch)
    )
