"""Source files with the time of each line. The text comes from the recording, never from a path."""

from tracer.analysis.common.calls import HAS_DURATION
from tracer.analysis.timeline.types import SourceFile, SourceLine, SourceText
from tracer.model import kinds
from tracer.model.kinds import Trait
from tracer.store.reader import Reader

_MAX_FILES = 500
_MAX_LINES = 20_000
_MAX_CHARACTERS = 1 << 21
# These hold whatever ran inside them, so their own time is not the work of their line.
_CONTAINERS = kinds.having(Trait.WRAPS_LINES)
_IS_CAUSED = "(kind = 'backward' OR stack_id IS NULL AND depth = 0)"
# A line counts once in a stack, however often it recurs there.
_STACKS = """SELECT DISTINCT recording, stack_id, {key}
             FROM (SELECT recording, stack_id, unnest(frame_ids) AS frame_id FROM stacks)
             JOIN frames USING (recording, frame_id) WHERE {condition}"""
_SAMPLED = """SELECT recording, stack_id, sum(weight_ns) AS sampled_ns FROM samples
              WHERE stack_id NOT NULL GROUP BY ALL"""


def source_files(reader: Reader) -> list[SourceFile]:
    """The user's own first, and then by sampled time."""
    rows = reader.rows(
        f"""
        SELECT file, "user", file IN (SELECT file FROM sources WHERE file NOT NULL) AS kept,
               coalesce(sum(sampled_ns), 0) AS ns
        FROM ({_STACKS.format(key='file, "user"', condition='file NOT NULL AND "user" NOT NULL')})
        LEFT JOIN ({_SAMPLED}) USING (recording, stack_id) GROUP BY file, "user"
        ORDER BY "user" DESC, kept DESC, ns DESC, file LIMIT {_MAX_FILES}
        """
    )
    return [SourceFile(*row) for row in rows]


def source_text(reader: Reader, file: str) -> SourceText | None:
    rows = reader.rows(
        f"""
        WITH timed AS (
            SELECT recording, stack_id, link_stack_id, count_if(first_on_stack) AS calls,
                   sum(self_ns) FILTER ({HAS_DURATION}) AS span_ns,
                   sum(end_ns - start_ns) FILTER ({HAS_DURATION} AND {_IS_CAUSED}) AS caused_ns
            FROM spans WHERE kind NOT IN {_CONTAINERS} GROUP BY ALL
        ), figures AS (
            SELECT recording, stack_id, calls, span_ns FROM timed
            UNION ALL BY NAME SELECT recording, link_stack_id AS stack_id, caused_ns FROM timed
            UNION ALL BY NAME {_SAMPLED}
        ), texts AS (
            SELECT line, max(source) AS source FROM frames WHERE file = $file GROUP BY line
        )
        SELECT line, max(source), coalesce(sum(sampled_ns), 0), coalesce(sum(span_ns), 0),
               coalesce(sum(caused_ns), 0), coalesce(sum(calls), 0)
        FROM ({_STACKS.format(key="line", condition="file = $file")})
        JOIN texts USING (line) LEFT JOIN figures USING (recording, stack_id)
        GROUP BY line ORDER BY line LIMIT {_MAX_LINES}
        """,
        file=file,
    )
    texts = reader.rows(
        f"SELECT DISTINCT left(text, {_MAX_CHARACTERS}) FROM sources WHERE file = $file LIMIT 2",
        file=file,
    )
    if not rows and not texts:
        return None
    # Where recordings disagree, neither text is the one that all these lines refer to.
    text = texts[0][0] if len(texts) == 1 else None
    return SourceText(file, text, [SourceLine(*row) for row in rows])
