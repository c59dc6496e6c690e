"""The one rule for what counts as a line's work, in tables, the flame graph and the source."""

from tracer.analysis.common.idle import judged_samples
from tracer.analysis.common.scratch import Scratch
from tracer.model.kinds import LINE_CALL_KINDS, Trait, having
from tracer.store.reader import Reader

# For a row of `StageTimes.charged_spans`. A compiler calls operators only to trace them.
IS_WORK = f"""(kind IN {LINE_CALL_KINDS}
               AND (stage <> 'compile' OR kind IN {having(Trait.COMPILER)}))"""
IS_IMPORT_FRAME = "regexp_matches(file, 'importlib[./]_bootstrap')"


def is_work(reader: Reader) -> str:
    """SQL for such a row. Spans that were selected by name all count, whatever they are."""
    return "kind <> 'gap'" if reader.is_picked_by_name else IS_WORK


def is_call(reader: Reader) -> str:
    """SQL for whether a row of work counts as a call."""
    return "true" if reader.is_picked_by_name else "(first_on_stack AND NOT is_handed_over)"


def samples_with_imports(scratch: Scratch) -> str:
    """`judged_samples` with one more column, `is_import`.

    An import's own code is importing. What the user's module runs as it is imported is not.
    """
    importing = scratch.table(
        f"""SELECT recording, stack_id, true AS is_import
            FROM (SELECT recording, stack_id, unnest(frame_ids) AS frame_id,
                         generate_subscripts(frame_ids, 1) AS position FROM stacks)
            JOIN (SELECT recording, frame_id, {IS_IMPORT_FRAME} AS imports FROM frames
                  WHERE imports OR "user") USING (recording, frame_id)
            GROUP BY recording, stack_id HAVING arg_min(imports, position)"""
    )
    return f"""(SELECT * REPLACE (is_import IS TRUE AND NOT idle AS is_import)
                FROM {judged_samples(scratch)} LEFT JOIN {importing} USING (recording, stack_id))"""
