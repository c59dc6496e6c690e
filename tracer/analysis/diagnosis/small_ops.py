"""Lines whose operators are so small that calling them costs more than their work."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from tracer.analysis.diagnosis.finding import Finding
from tracer.analysis.diagnosis.job import (
    MIN_LOSS_NS,
    Job,
    Process,
    Sampled,
    finding,
    is_start_up,
    line_of,
    place_of,
    time_in,
)
from tracer.analysis.diagnosis.sync import device_waits
from tracer.analysis.frameworks import lookup
from tracer.model.units import capital, share_text, time_text

_SMALL_NS = 25_000  # with the probes of the operators inside
_MOSTLY = 0.9
_MAX_NS_PER_CALL = 50_000  # of the line's CPU time; if it takes more, it is busy with other things
_MAX_SLOWDOWN = 6  # by probes, as measured; the estimate of their cost can exceed the samples
_MIN_CALLS = 200
_MIN_SHARE = 0.2
_OTHER_LINES = 3


@dataclass
class _Line:
    operator: str = ""  # any one of them
    spans: int = 0
    calls: int = 0
    small_calls: int = 0
    samples: list[Sampled] = field(default_factory=list)
    ns: float = 0  # on a CPU, less our own overhead


def find(job: Job) -> Iterator[Finding]:
    lines: dict[Process, dict[object, _Line]] = defaultdict(lambda: defaultdict(_Line))
    for recording, pid, stack_id, spans, calls, small_calls, operator in job.reader.rows(
        f"""SELECT recording, pid, stack_id, count(*), count(*) FILTER (is_call),
                   count(*) FILTER (is_call AND end_ns - start_ns < {_SMALL_NS}),
                   min(name) FILTER (is_call)
            FROM (SELECT *, kind = 'op' AND first_on_stack AND status = 'ok' AS is_call FROM spans)
            WHERE stack_id NOT NULL GROUP BY ALL"""
    ):
        stack = job.stack(recording, stack_id)
        if (process := job.process(recording, pid)) and stack.site and not is_start_up(stack):
            line = lines[process][line_of(stack.site)]
            line.operator = operator or line.operator
            line.spans += spans
            line.calls += calls
            line.small_calls += small_calls
    if not lines:
        job.unchecked.append("small-ops and sync: no call from a Python line was recorded.")
    # A host that has time to wait for its device is not what holds the job up.
    waited_ns: dict[Process, float] = defaultdict(float)
    for group in device_waits(job):
        waited_ns[group.process] += group.ns * (job.call_scale(group.process) or 1)
    for process, own in lines.items():
        waited_ns[process] += time_in(process.samples, "queue")
        if waited_ns[process] < _MIN_SHARE * process.duration_ns and not process.is_loader_worker:
            yield from _judge(job, process, own)


def _judge(job: Job, process: Process, lines: dict[object, _Line]) -> Iterator[Finding]:
    if not process.info.traced_ns:
        return
    # Where probes took nearly all of the windows' time, the coverage still gives a lower bound.
    scale = job.call_scale(process) or process.duration_ns / process.info.traced_ns
    for each in process.samples:
        if each.state == "running" and (line := lines.get(line_of(each.stack.site))):
            line.samples.append(each)
    cost_per_span = process.info.probe_ns / sum(line.spans for line in lines.values())
    for line in lines.values():
        sampled_ns = time_in(line.samples)
        line.ns = max(sampled_ns - line.spans * cost_per_span, sampled_ns / _MAX_SLOWDOWN)
    bound = [
        line
        for line in lines.values()
        if line.small_calls >= max(_MIN_CALLS, _MOSTLY * line.calls)
        and 0 < line.ns <= _MAX_NS_PER_CALL * line.calls * scale
    ]
    bound.sort(key=lambda line: -line.ns)
    lost_ns = sum(line.ns for line in bound)
    starved_ns = time_in(process.threads.get(process.pid, []), "runnable")
    probes_ns = sum(time_in(line.samples) - line.ns for line in lines.values())
    whole_ns = process.duration_ns - starved_ns - probes_ns
    is_seen = sum(time_in(line.samples) for line in bound) >= MIN_LOSS_NS
    if not is_seen or lost_ns < _MIN_SHARE * whole_ns:
        return
    worst, *others = bound
    details = [
        f"This line made {worst.calls:,} calls"
        f"{' while probes were in' if scale > 1 else ''}, "
        f"{share_text(worst.small_calls, worst.calls)} of them under {time_text(_SMALL_NS)}."
    ]
    places = [place_of(line.samples[0].stack.site) for line in others[:_OTHER_LINES]]
    if places:
        details.append(
            f"It has {share_text(worst.ns, lost_ns)} of that time; next come {', '.join(places)}."
        )
    yield finding(
        "small-ops",
        process,
        worst.samples[0].stack.site,
        job.longest_stretch(process, worst.samples),
        lost_ns,
        f"{capital(process.name)} spends {share_text(lost_ns, whole_ns)} of its own time "
        "dispatching tiny operators.",
        "Work on whole tensors instead of looping, use a larger batch, or fuse the calls with "
        f"{lookup.fuser_of(worst.operator) or 'a graph compiler'}.",
        details,
        calls=worst.calls,
        other_lines=places,
    )
