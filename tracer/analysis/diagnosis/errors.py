"""Native errors after which the thread went on."""

import functools
from collections.abc import Iterator

from tracer.analysis.common.attributes import native_function_of, text_of
from tracer.analysis.common.presence import has_spans
from tracer.analysis.diagnosis.finding import Finding
from tracer.analysis.diagnosis.job import (
    OWN,
    SECOND,
    Instance,
    Job,
    Process,
    finding,
    is_start_up,
    line_of,
)
from tracer.analysis.frameworks.allocators import OUT_OF_MEMORY
from tracer.model.units import times_text
from tracer.store.attrs import parse_attrs

_MAX_GROUPS = 200
_MAX_MESSAGE = 200
_UNWINDING_NS = SECOND // 4


def find(job: Job) -> Iterator[Finding]:
    if not has_spans(job.reader, "error"):
        return
    found: dict[object, Finding] = {}
    last_at_work = functools.cache(_last_at_work)
    messages: dict[object, str] = {}
    for recording, pid, stack_id, text, errors, lost_ns, first, last_ns in job.reader.rows(
        f"""
        WITH failed AS (
            SELECT recording, pid, tid, start_ns, end_ns FROM spans
            WHERE status = 'raised' AND first_on_stack AND kind = 'op'
        ), errors AS (
            SELECT e.* EXCLUDE (stack_id), coalesce(stack_id, link_stack_id) AS stack_id,
                   if(f.end_ns >= e.start_ns, [f.start_ns, f.end_ns], [e.start_ns, e.end_ns])
                       AS call
            FROM (FROM spans WHERE kind = 'error' AND regexp_matches(attrs, $oom) IS NOT true) e
            ASOF LEFT JOIN failed f
            ON e.recording = f.recording AND e.pid = f.pid AND e.tid = f.tid
               AND e.start_ns >= f.start_ns
        )
        SELECT recording, pid, stack_id, arg_min(attrs, start_ns), count(*), sum(call[2] - call[1]),
               arg_min([call[1], call[2], tid], start_ns) AS first, max(start_ns)
        FROM errors
        GROUP BY recording, pid, stack_id,
                 if(json_valid(attrs), attrs ->> ['file', 'line'], [attrs])
        ORDER BY count(*) DESC, first LIMIT {_MAX_GROUPS}
        """,
        oom=OUT_OF_MEMORY,  # which has a finding of its own
    ):
        process, stack = job.process(recording, pid), job.stack(recording, stack_id)
        if process is None or not stack.frames or is_start_up(stack):
            continue  # frameworks try things out as they load and compile
        instance, attrs = Instance(*first), parse_attrs(text)
        caught = errors - 1 + (last_at_work(job, process, instance.tid) > last_ns)
        if not caught:
            continue
        thrown_at = native_function_of(attrs).place
        key = (process, line_of(stack.site), thrown_at)
        message = (text_of(attrs, "message") or "(no message)").partition("\n")[0]
        messages.setdefault(key, message[:_MAX_MESSAGE])
        entry = found[key] = found.get(key) or finding(
            "errors",
            process,
            stack.site,
            instance,
            0,
            "",
            "Find the `except` around this line. If the error is expected, test for the case "
            "instead; if not, let it through.",
            [f"It was thrown at {thrown_at}."] if thrown_at else [],
            message=messages[key],
            errors=0,
        )
        entry.lost_ns += lost_ns
        entry.evidence["errors"] += caught
        entry.summary = (
            f"A native error was raised and caught {times_text(entry.evidence['errors'])}: "
            f"{messages[key]}"
        )
    yield from found.values()


def _last_at_work(job: Job, process: Process, tid: int) -> int:
    """An error that nothing catches is followed only by a traceback and the interpreter's exit."""
    rows = job.reader.rows(
        f"""SELECT stack_id, max(start_ns) FROM spans
            WHERE {OWN} AND tid = $tid AND kind = 'op' AND first_on_stack GROUP BY ALL
            UNION ALL SELECT stack_id, max(time_ns) - {_UNWINDING_NS} FROM samples
            WHERE {OWN} AND tid = $tid AND state <> 'runnable' GROUP BY ALL""",
        tid=tid,
        **process.key,
    )
    sites = ((job.stack(process.recording, stack_id).site, ns) for stack_id, ns in rows)
    return max((ns for site, ns in sites if site and site.user), default=0)
