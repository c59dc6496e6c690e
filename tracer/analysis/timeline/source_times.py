"""Source files with the time of each line. The text comes from the recording, never from a path."""

import itertools
from typing import Any

from tracer.analysis.common.calls import HAS_DURATION
from tracer.analysis.common.line_work import is_call, is_work, samples_with_imports
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.stage_times import find_stage_times
from tracer.analysis.timeline.types import SourceExcerpt, SourceFile, SourceLine, SourceText
from tracer.model.kinds import Trait, having
from tracer.store.reader import Reader

_MAX_FILES = 500
_MAX_LINES = 20_000
_MAX_CHARACTERS = 1 << 21
_IS_CAUSED = "(kind = 'backward' OR stack_id IS NULL AND depth = 0)"
# A line counts once in a stack, however often it recurs there.
_STACKS = """SELECT recording, stack_id, {key}, bool_or(frame_id = site_id) AS is_site
             FROM (SELECT recording, stack_id, site_id, unnest(frame_ids) AS frame_id FROM stacks)
             JOIN frames USING (recording, frame_id) WHERE {condition} GROUP BY ALL"""
_SAMPLED = """SELECT recording, stack_id, sum(weight_ns) FILTER (NOT is_import) AS sampled_ns,
                     sum(weight_ns) FILTER (is_import) AS import_ns
              FROM {samples} WHERE stack_id NOT NULL AND NOT idle GROUP BY ALL"""


def source_files(reader: Reader) -> list[SourceFile]:
    """The user's own first, and then by sampled time."""
    stacks = _STACKS.format(key='file, "user"', condition='file NOT NULL AND "user" NOT NULL')
    with Scratch(reader) as scratch:
        rows = reader.rows(
            f"""
            SELECT file, bool_or("user") AS own,
                   file IN (SELECT file FROM sources WHERE file NOT NULL) AS kept,
                   coalesce(sum(sampled_ns), 0) AS ns
            FROM ({stacks}) LEFT JOIN ({_SAMPLED.format(samples=samples_with_imports(scratch))})
            USING (recording, stack_id) GROUP BY file
            ORDER BY own DESC, kept DESC, ns DESC, file LIMIT {_MAX_FILES}
            """
        )
    return [SourceFile(*row) for row in rows]


def source_text(reader: Reader, file: str) -> SourceText | None:
    with Scratch(reader) as scratch:
        return _source_text(scratch, file)


def _source_text(scratch: Scratch, file: str) -> SourceText | None:
    reader, sampled = scratch.reader, _SAMPLED.format(samples=samples_with_imports(scratch))
    times = find_stage_times(scratch)
    rows = reader.rows(
        f"""
        WITH figures AS (
            SELECT recording, stack_id, sum(calls) AS calls, sum(self_ns) AS span_ns
            FROM ({times.self_times(is_call(reader))}) WHERE {is_work(reader)} GROUP BY ALL
            UNION ALL BY NAME
            SELECT recording, link_stack_id AS stack_id, sum(end_ns - start_ns) AS caused_ns
            FROM spans WHERE link_stack_id NOT NULL AND {HAS_DURATION} AND {_IS_CAUSED}
                             AND kind NOT IN {having(Trait.WRAPS_LINES)} GROUP BY ALL
            UNION ALL BY NAME {sampled}
        ), texts AS (
            SELECT line, max(source) AS source FROM frames WHERE file = $file GROUP BY line
        )
        SELECT line, max(source), coalesce(sum(sampled_ns), 0), coalesce(sum(span_ns), 0),
               coalesce(sum(caused_ns), 0), coalesce(sum(calls), 0),
               coalesce(sum(span_ns) FILTER (is_site), 0), coalesce(sum(import_ns), 0)
        FROM ({_STACKS.format(key="line", condition="file = $file")})
        JOIN texts USING (line) LEFT JOIN figures USING (recording, stack_id)
        GROUP BY line ORDER BY line LIMIT {_MAX_LINES}
        """,
        file=file,
    )
    parts = reader.rows(
        f"""SELECT text, first_line, file_lines
            FROM (SELECT DISTINCT left(text, {_MAX_CHARACTERS}) AS text, first_line, file_lines
                  FROM sources WHERE file = $file AND text NOT NULL)
            QUALIFY sum(length(text) + 1) OVER (ORDER BY first_line NULLS FIRST, text)
                    <= {3 * _MAX_CHARACTERS}
            LIMIT {_MAX_LINES}""",
        file=file,
    )
    if not rows and not parts:
        return None
    text, left_out = _assemble(parts)
    lines = [SourceLine(*row) for row in rows]
    if left_out is None:
        return SourceText(file, text, lines)
    return SourceExcerpt(file, text, lines, left_out)


def _assemble(parts: list[tuple[Any, ...]]) -> tuple[str | None, list[tuple[int, int]] | None]:
    """One text from rows of `sources`, and the lines that it lacks.

    Where recordings disagree, neither text is the one that all the frames refer to.
    """
    wholes = [text for text, first, _ in parts if first is None]
    counts = {text.count("\n") + 1 if first is None else count for text, first, count in parts}
    if len(counts) != 1 or len(wholes) > 1:
        return None, None
    if wholes:
        return wholes[0], None
    kept: dict[int, str] = {}
    for text, first, _ in parts:
        for number, line in enumerate(text.split("\n"), first):
            if kept.setdefault(number, line) != line:
                return None, None
    numbers = range(1, min(counts.pop() or 0, _MAX_CHARACTERS) + 1)
    edges = [0, *sorted(number for number in kept if number in numbers), len(numbers) + 1]
    left_out = [(a + 1, b - 1) for a, b in itertools.pairwise(edges) if b > a + 1]
    return "\n".join(kept.get(number, "") for number in numbers), left_out
