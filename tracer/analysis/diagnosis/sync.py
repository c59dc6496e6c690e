"""Lines that make the host wait for a device."""

from collections.abc import Iterator

from tracer.analysis.diagnosis.finding import Finding
from tracer.analysis.diagnosis.job import (
    OWN,
    SECOND,
    Job,
    SpanGroup,
    finding,
    line_of,
    spans_by_line,
)
from tracer.analysis.reports.transfers import WAITS_FOR_DEVICE
from tracer.model.units import time_text, times_text
from tracer.store.attrs import attribute

_ASYNC_COPIES_BACK = (
    f"kind = 'memcpy' AND {attribute('direction')} = 'device_to_host' "
    f"AND {WAITS_FOR_DEVICE} IS NOT TRUE"
)
_MIN_SYNCS = 10
_MIN_PER_SECOND = 5
_MIN_SHARE = 0.05


def device_waits(job: Job) -> list[SpanGroup]:
    """A copy to pageable memory waits even if it is asynchronous, so a line that syncs has the
    time of its copies too."""
    syncs = spans_by_line(job, WAITS_FOR_DEVICE, at_start_up=False)
    copies = spans_by_line(job, _ASYNC_COPIES_BACK) if syncs else []
    copy_ns = {(group.process, line_of(group.site)): group.ns for group in copies}
    return [g._replace(ns=g.ns + copy_ns.get((g.process, line_of(g.site)), 0)) for g in syncs]


def find(job: Job) -> Iterator[Finding]:
    for group in device_waits(job):
        process, scale = group.process, job.call_scale(group.process) or 1
        # A wait that outlasts its window is cut short, which the line's samples are not.
        sampled_ns = sum(each.ns for each in process.samples if each.stack_id in group.stack_ids)
        waited_ns = max(group.ns, min(group.ns * scale, sampled_ns))
        is_frequent = group.spans * scale >= _MIN_PER_SECOND * process.duration_ns / SECOND
        is_long = waited_ns >= _MIN_SHARE * process.duration_ns
        if group.spans * scale < _MIN_SYNCS or group.spans < 2 or not (is_frequent or is_long):
            continue
        operator = _operator(job, group)
        seen = f"{times_text(group.spans)}{' while probes were in' if scale > 1 else ''}"
        estimated = "an estimated " if scale > 1 else ""
        yield finding(
            "sync",
            process,
            group.site,
            group.longest,
            waited_ns,
            f"This line forced a device sync {seen}{f', in {operator}' if operator else ''}.",
            "Keep the value on the device and read it every N steps, or copy from pinned memory "
            "with non_blocking=True.",
            [
                f"The host waited {estimated}{time_text(waited_ns)}. That is "
                "host time: the device may have been busy for all of it."
            ],
            syncs=group.spans,
            operator=operator,
        )


def _operator(job: Job, group: SpanGroup) -> str | None:
    """The outermost one of that line around the longest wait."""
    rows = job.reader.rows(
        f"""SELECT name FROM spans
            WHERE {OWN} AND tid = $tid AND kind = 'op' AND start_ns <= $start_ns
                  AND end_ns >= $end_ns
            ORDER BY first_on_stack DESC, depth DESC LIMIT 1""",
        **group.process.key,
        **group.longest._asdict(),
    )
    return rows[0][0] if rows else None
