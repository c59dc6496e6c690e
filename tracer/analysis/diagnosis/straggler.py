"""A rank that keeps the others waiting at their collectives."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tracer.analysis.diagnosis.finding import Finding
from tracer.analysis.diagnosis.job import (
    MIN_LOSS_NS,
    OWN,
    Instance,
    Job,
    Process,
    Sampled,
    finding,
    hottest_line,
    is_start_up,
    line_of,
    place_of,
    time_in,
)
from tracer.analysis.diagnosis.sync import device_waits
from tracer.model.units import capital, share_text, time_text
from tracer.store.frames import Frame

_MIN_SHARE = 0.1  # of the time, beyond what the typical rank is late by
_MIN_TIMES_LAST = 5
_STARVED_SHARE = 0.25


class _Lateness(NamedTuple):
    process: Process
    matched: int
    last: int
    late_ns: int
    typical_ns: int  # when it is last
    observed_ns: int  # between collectives that were matched one after the other
    is_counted: bool  # NCCL's enqueues, matched by their order
    worst: Instance
    stack_id: int | None  # of the collective where it is latest in all


def find(job: Job) -> Iterator[Finding]:
    if not job.collectives:
        return
    ranks = _lateness(job)
    _say_what_is_unmatched(job, ranks)
    for own in ranks:
        others = [each for each in ranks if each is not own]
        usual_ns = statistics.median_low([each.late_ns for each in others] or [0])
        # One long wait, as for a checkpoint or a slow start, makes no straggler.
        repeated_ns = own.late_ns - (own.worst.end_ns - own.worst.start_ns) - 2 * usual_ns
        min_ns = max(MIN_LOSS_NS, _MIN_SHARE * own.observed_ns)
        if own.last >= _MIN_TIMES_LAST and repeated_ns >= min_ns:
            # A rank that is late for a collective which nobody waits for yet costs nothing.
            lost_ns = min(own.late_ns, _longest_wait_ns(job, own, others))
            if lost_ns >= min_ns:
                yield from _explain(job, own, [each.process for each in others], lost_ns)


def _lateness(job: Job) -> list[_Lateness]:
    rows = job.reader.rows(
        f"""
        WITH steps AS (
            SELECT *, if(sequence = lag(sequence) OVER own + 1,
                         arrived_ns - lag(arrived_ns) OVER own, 0) AS step_ns
            FROM {job.lateness}
            WINDOW own AS (PARTITION BY recording, pid, backend, communicator ORDER BY arrived_ns)
        ), summed AS (
            SELECT *, sum(step_ns) OVER (PARTITION BY recording, pid, communicator) AS observed_ns,
                   sum(added_ns) OVER (PARTITION BY recording, pid, stack_id) AS here_ns
            FROM steps
        )
        SELECT recording, pid, count(*), count(*) FILTER (is_last), sum(added_ns),
               coalesce(quantile_disc(late_ns, 0.5) FILTER (is_last), 0), max(observed_ns),
               bool_or(matched_by = 'order'),
               arg_max([arrived_ns - added_ns, arrived_ns, tid], added_ns),
               arg_max(stack_id, here_ns)
        FROM summed GROUP BY ALL ORDER BY recording, pid
        """
    )
    return [
        _Lateness(process, *row[2:])._replace(worst=Instance(*row[-2]))
        for row in rows
        if (process := job.process(*row[:2]))
    ]


def _say_what_is_unmatched(job: Job, ranks: list[_Lateness]) -> None:
    # A side group on gloo says nothing of the job's NCCL calls.
    has_nccl = any("nccl" in each.backends for each in job.collectives)
    if not job.collectives or any(rank.is_counted or not has_nccl for rank in ranks):
        return
    if len(job.collectives) == 1:
        why = "only one rank's collectives were recorded. Trace the launcher, on every host."
    elif has_nccl:
        why = (
            "NCCL's calls can be matched only under `tracer run`, with one communicator a rank, "
            "and between hosts with known clocks. Compare the ranks with `tracer report --by rank`."
        )
    else:
        why = "no collective was seen on all ranks by clocks that can be compared."
    job.unchecked.append(f"straggler: {why}")


def _longest_wait_ns(job: Job, own: _Lateness, others: list[_Lateness]) -> int:
    waits = Counter({job.process(e.recording, e.pid): e.waited_ns or 0 for e in job.collectives})
    if own.is_counted:
        for group in device_waits(job):
            waits[group.process] += group.ns
    return max((waits[each.process] for each in others), default=0)


def _explain(job: Job, own: _Lateness, others: list[Process], lost_ns: int) -> Iterator[Finding]:
    process = own.process
    while_late = _while_late(job, process)
    site, extra_ns = _extra_line(job, process, others, while_late)
    if site and extra_ns:
        details = [f"It spends {time_text(extra_ns)} more at this line than the typical rank."]
    elif time_in(while_late, "runnable") >= max(_STARVED_SHARE * time_in(while_late), 1):
        return  # it does the same work as the others and lacks a CPU, which is another finding
    else:
        site, _ = hottest_line(while_late)
        where = "; it is most often at this one when late" if site else ""
        details = [f"No line stands out against the other ranks{where}."]
    meets_at = job.stack(process.recording, own.stack_id).site
    details.append(
        f"It is late for {share_text(own.late_ns, own.observed_ns)} of the time, most of all for "
        f"the collective at {place_of(meets_at)}."
    )
    if own.is_counted:
        details.append(
            "These are NCCL's enqueues in host time. When the devices arrived is unknown, so the "
            "loss is an upper bound."
        )
    if (size := process.info.world_size or 0) > len(others) + 1:
        details.append(f"Only {len(others) + 1} of {size} ranks were compared.")
    yield finding(
        "straggler",
        process,
        site or meets_at,
        own.worst,
        lost_ns,
        f"{capital(process.name)} {'enqueues' if own.is_counted else 'arrives'} last at "
        f"{own.last:,} of {own.matched:,} collectives, typically "
        f"{time_text(own.typical_ns)} late.",
        "Find out why this rank takes longer: more or larger data, work that only it "
        "does, or a slower disk or host.",
        details,
        last=own.last,
        collectives=own.matched,
        typical_late_ns=own.typical_ns,
        extra_ns=extra_ns,
        collective_at=place_of(meets_at),
    )


def _while_late(job: Job, process: Process) -> list[Sampled]:
    rows = job.reader.rows(
        f"""SELECT s.tid, s.stack_id, state, sum(weight_ns)
            FROM (FROM samples WHERE {OWN}) s ASOF JOIN (FROM {job.lateness} WHERE {OWN}) l
            ON s.time_ns <= l.arrived_ns
            WHERE s.time_ns >= l.arrived_ns - l.added_ns AND s.tid IN (l.tid, s.pid)
            GROUP BY ALL ORDER BY ALL""",
        **process.key,
    )
    return [
        Sampled(tid, stack_id, job.stack(process.recording, stack_id), state, ns)
        for tid, stack_id, state, ns in rows
    ]


def _extra_line(
    job: Job, process: Process, others: list[Process], while_late: list[Sampled]
) -> tuple[Frame | None, int]:
    """The line where it spends more time than the others, by more than chance would give.

    That need not be where it is while they wait: the time may have been lost earlier in the step.
    """
    tids = {each.tid for each in while_late} | {process.pid}
    theirs = [_time_by_line(other.threads.get(other.pid, [])) for other in others]
    scales = [process.duration_ns / other.duration_ns for other in others]
    sample_ns = max(each.sample_ns for each in (process, *others))
    best: tuple[Frame | None, int] = (None, 0)
    for site, ns in _recurring_work(job, process, tids):
        line = line_of(site)
        usual_ns = statistics.median_low(t[line] * s for t, s in zip(theirs, scales, strict=True))
        chance_ns = 4 * math.sqrt((ns + usual_ns) * sample_ns)
        if ns - usual_ns > max(chance_ns, best[1]):
            best = (site, int(ns - usual_ns))
    return best


def _recurring_work(job: Job, process: Process, tids: set[int]) -> list[tuple[Frame, int]]:
    """Time by line, less what cannot make a rank late again and again: waiting for the others,
    and each line's longest turn between two collectives."""
    sites = {
        each.stack_id: each.stack.site
        for each in process.samples
        if each.stack.site and not is_start_up(each.stack)
    }
    first_stack_of_line: dict[object, int | None] = {}
    rows = job.reader.rows(
        f"""
        WITH lines AS (
            SELECT unnest($stacks::BIGINT[]) AS stack_id, unnest($lines::BIGINT[]) AS line
        ), waits AS (
            SELECT tid, start_ns,
                   max(end_ns) OVER (PARTITION BY tid ORDER BY start_ns) AS waited_until_ns
            FROM {job.matched.calls} WHERE {OWN} AND phase = 'wait'
        ), turns AS (
            SELECT line, l.arrived_ns, sum(weight_ns) AS ns
            FROM (FROM samples JOIN lines USING (stack_id) WHERE {OWN}) s
            ASOF LEFT JOIN waits w ON s.tid = w.tid AND s.time_ns >= w.start_ns
            ASOF LEFT JOIN (FROM {job.lateness} WHERE {OWN}) l ON s.time_ns <= l.arrived_ns
            WHERE s.tid IN $tids AND state != 'runnable'
                  AND s.time_ns > coalesce(waited_until_ns, 0)
            GROUP BY ALL
        )
        SELECT line, sum(ns) - max(ns) FROM turns GROUP BY line ORDER BY line
        """,
        stacks=list(sites),
        lines=[first_stack_of_line.setdefault(line_of(site), id_) for id_, site in sites.items()],
        tids=list(tids),
        **process.key,
    )
    return [(sites[stack_id], ns) for stack_id, ns in rows]


def _time_by_line(samples: list[Sampled]) -> Counter[object]:
    times: Counter[object] = Counter()
    for each in samples:
        if each.state != "runnable" and not is_start_up(each.stack):
            times[line_of(each.stack.site)] += each.ns
    return times
