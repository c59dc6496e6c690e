"""Native errors, whether Python caught them or not."""

from tracer.analysis.common.async_links import CHARGED_STACK
from tracer.analysis.common.attributes import native_frames_of, native_function_of, text_of
from tracer.analysis.common.line_work import IS_IMPORT_FRAME
from tracer.analysis.common.presence import has_spans
from tracer.analysis.reports.results.failures import ErrorRow, Errors
from tracer.store.attrs import parse_attrs
from tracer.store.frames import place
from tracer.store.reader import Reader

_MAX_ERRORS = 1_000


def list_errors(reader: Reader, limit: int | None) -> Errors:
    """The commonest first, folded by message, C++ place and Python line.

    Those raised only during imports come last: a library often catches many of its own.
    """
    if not has_spans(reader, "error"):
        return Errors()
    rows = reader.rows(
        f"""
        WITH alike AS (
            SELECT recording, {CHARGED_STACK} AS stack_id, name, attrs, count(*) AS errors,
                   min(start_ns) AS first_ns
            FROM spans WHERE kind = 'error' GROUP BY ALL
        ), importing AS (
            SELECT DISTINCT recording, stack_id, true AS is_import
            FROM (SELECT recording, stack_id, unnest(frame_ids) AS frame_id
                  FROM stacks SEMI JOIN alike USING (recording, stack_id))
            JOIN frames USING (recording, frame_id)
            WHERE {IS_IMPORT_FRAME}
        )
        SELECT sum(sum(errors)) OVER (), sum(errors) AS errors, name, min(attrs), file, line,
               max(source)
        FROM alike LEFT JOIN importing USING (recording, stack_id)
             LEFT JOIN stacks USING (recording, stack_id)
             LEFT JOIN frames ON frames.recording = alike.recording AND frame_id = site_id
        GROUP BY name, file, line,
                 if(json_valid(attrs), attrs ->> ['message', 'file', 'line'], [attrs])
        ORDER BY bool_and(is_import NOT NULL), errors DESC, min(first_ns)
        LIMIT {min(limit or _MAX_ERRORS, _MAX_ERRORS):d}
        """
    )
    return Errors(rows[0][0] if rows else 0, [_row(*row[1:]) for row in rows])


def count_errors(reader: Reader) -> Errors:
    """From the manifests alone."""
    totals = (total for recording in reader.recordings for total in recording.manifest.totals)
    return Errors(sum(total.count for total in totals if total.kind == "error"), [])


def _row(
    count: int, name: str, text: str, file: str | None, line: int | None, source: str | None
) -> ErrorRow:
    attrs = parse_attrs(text)
    thrower = native_function_of(attrs)
    return ErrorRow(
        name=name,
        message=text_of(attrs, "message"),
        count=count,
        native_place=thrower.place,
        native_function=thrower.function,
        native_frames=native_frames_of(attrs),
        place=file and place(file, line),
        source=source and source.strip(),
    )
