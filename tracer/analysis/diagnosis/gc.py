"""Pauses of Python's cycle collector."""

from collections import defaultdict
from collections.abc import Iterator

from tracer.analysis.diagnosis.finding import Finding
from tracer.analysis.diagnosis.job import (
    MIN_LOSS_NS,
    Job,
    Process,
    Sampled,
    SpanGroup,
    finding,
    hottest_line,
    is_start_up,
    spans_by_line,
    time_in,
)
from tracer.model.notes import MarkersMissing
from tracer.model.units import share_text, time_text, times_text

_MIN_SHARE = 0.05
# The collector's own functions in CPython 3.9 to 3.15, and the tp_traverse slots that it calls.
_COLLECTOR = (
    "^(collect|gc_collect_(main|region)|_PyGC_Collect|visit_(decref|reachable)|update_refs"
    "|(deduce|move)_unreachable|subtract_refs|untrack_(tuples|dicts)|[a-z_]+traverse"
    # Those of a free-threaded build.
    r"|gc_(mark|visit)_\w+|(mark|scan)_heap_visitor|mark_reachable|_mi_heap_area_visit_blocks"
    ")($|[. ])"
)
IN_COLLECTOR = f"""(state = 'running' AND library LIKE '%python%'
                    AND regexp_matches(function, '{_COLLECTOR}'))"""


def find(job: Job) -> Iterator[Finding]:
    notes = (note for recording in job.reader.recordings for note in recording.manifest.notes)
    if any(isinstance(note, MarkersMissing) and "gc" in note.kinds for note in notes):
        job.unchecked.append("gc: this interpreter's collections could not be probed.")
    spans: dict[Process, list[SpanGroup]] = defaultdict(list)
    for group in spans_by_line(job, "kind = 'gc'", at_start_up=False):
        spans[group.process].append(group)
    samples = _sampled_collections(job)
    for process, lines in spans.items():
        yield from _judge(process, lines, samples[process])


def _sampled_collections(job: Job) -> dict[Process, list[Sampled]]:
    samples: dict[Process, list[Sampled]] = defaultdict(list)
    for recording, pid, tid, stack_id, ns in job.reader.rows(
        f"""SELECT recording, pid, tid, stack_id, sum(weight_ns) FROM samples
            WHERE {IN_COLLECTOR} GROUP BY ALL ORDER BY ALL"""
    ):
        stack = job.stack(recording, stack_id)
        if (process := job.process(recording, pid)) and stack.frames and not is_start_up(stack):
            samples[process].append(Sampled(tid, stack_id, stack, "running", ns))
    return samples


def _judge(process: Process, lines: list[SpanGroup], samples: list[Sampled]) -> Iterator[Finding]:
    pauses, traced_ns = sum(line.spans for line in lines), sum(line.ns for line in lines)
    longest_ns = max(line.longest.end_ns - line.longest.start_ns for line in lines)
    site, at_site_ns, paused_ns = lines[0].site, lines[0].ns, traced_ns
    # The budget takes the probes out of a collector that runs very often. Samples still see it.
    if is_sampled := time_in(samples) > 1.5 * traced_ns:
        site, at_site = hottest_line(samples)
        at_site_ns, paused_ns = time_in(at_site), time_in(samples)
    # One full collection now and then is normal, however short the recording.
    if paused_ns - longest_ns < max(MIN_LOSS_NS, _MIN_SHARE * process.duration_ns):
        return
    at_least = "at least " if is_sampled else ""
    yield finding(
        "gc",
        process,
        site,
        lines[0].longest,
        paused_ns,
        f"Garbage collection paused {process.name} {at_least}{times_text(pauses)}, "
        f"for {share_text(paused_ns, process.duration_ns)} of the time.",
        "Call gc.collect() less often."
        if site and "collect(" in (site.source or "")
        else "Call gc.freeze() once the model and data are built, or raise gc.set_threshold().",
        [
            f"The longest pause seen was {time_text(longest_ns)}. This line set off "
            f"{share_text(at_site_ns, paused_ns)} of the paused time."
        ],
        pauses=pauses,
        longest_ns=longest_ns,
    )
