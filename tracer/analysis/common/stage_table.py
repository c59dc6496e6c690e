"""The stage of every stack of a recording, for joining to its samples and spans."""

from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.stages import Mark, mark_of, stage_of_marks
from tracer.model.kinds import LINE_CALL_KINDS
from tracer.store.frames import Frame


def marked_stacks(scratch: Scratch) -> str:
    """Make a table (recording, stack_id, stage) of the stacks whose frames tell their stage."""
    reader = scratch.reader
    marks: dict[int, dict[int, Mark]] = {}
    for recording, frame_id, *fields in reader.rows(
        'SELECT recording, frame_id, file, line, function, "user", source FROM frames'
    ):
        if mark := mark_of(Frame(*fields)):
            marks.setdefault(recording, {})[frame_id] = mark
    rows: dict[tuple[int, int], str] = {}
    for recording, batch in reader.batches("stacks"):
        mark_at = marks.get(recording, {}).get
        columns = (batch.column(n).to_pylist() for n in ("stack_id", "frame_ids", "module_classes"))
        for stack_id, frame_ids, modules in zip(*columns, strict=True):
            stage = stage_of_marks(tuple(filter(None, map(mark_at, reversed(frame_ids or ())))))
            if stack_id is not None and (stage or modules):
                rows[recording, stack_id] = f"{recording} {stack_id} {stage or 'forward'}"
    # DuckDB takes one long string a hundred times faster than a list.
    return scratch.table(
        """SELECT parts[1]::INTEGER AS recording, parts[2]::BIGINT AS stack_id, parts[3] AS stage
           FROM (SELECT string_split(unnest(string_split($rows, ',')), ' ') AS parts)
           WHERE len(parts) = 3""",
        rows=",".join(rows.values()),
    )


def stage_table(scratch: Scratch) -> str:
    """Make a table (recording, stack_id, stage) with a row for every stack, to join to samples.

    Where the frames do not tell, the spans do: a line is `forward` if a backward node leads back
    to it, or, in a recording with no backward pass, if it calls operators. The rest is `other`.
    A line that runs a model through a library, as `pipe(prompt)` does, also runs its progress bar
    and its tokenizer. Below such a line, the library's own lines are judged instead.
    """
    marked = marked_stacks(scratch)
    return scratch.table(
        f"""
        WITH sites AS (
            SELECT s.recording, stack_id,
                   if(bool_or(len(module_classes) > 0) OVER (PARTITION BY s.recording, file, line),
                      frame_ids[1], site_id) AS judged_id
            FROM stacks s LEFT JOIN frames f ON s.recording = f.recording AND site_id = frame_id
        ), lines AS (
            SELECT DISTINCT s.recording, stack_id, file, line FROM sites s
            LEFT JOIN frames f ON s.recording = f.recording AND judged_id = frame_id
        ), calls AS (
            SELECT DISTINCT recording, kind = 'backward' AS is_node,
                   if(is_node, link_stack_id, stack_id) AS stack_id
            FROM spans WHERE kind IN {LINE_CALL_KINDS}
        ), forward_lines AS (
            SELECT DISTINCT recording, file, line, true AS is_forward
            FROM (FROM calls QUALIFY is_node = bool_or(is_node) OVER (PARTITION BY recording))
            JOIN lines USING (recording, stack_id)
        )
        SELECT recording, stack_id,
               min(coalesce(stage, if(is_forward, 'forward', 'other'))) AS stage
        FROM lines LEFT JOIN {marked} USING (recording, stack_id)
             LEFT JOIN forward_lines USING (recording, file, line)
        GROUP BY ALL
        """
    )
