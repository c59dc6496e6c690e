"""A working thread that waits for the GIL, and the thread that has it meanwhile."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from tracer.analysis.diagnosis.finding import Finding
from tracer.analysis.diagnosis.job import (
    MIN_LOSS_NS,
    OWN,
    Job,
    Process,
    Sampled,
    finding,
    hottest_line,
    place_of,
    time_in,
)
from tracer.analysis.frameworks import lookup
from tracer.analysis.reports.threads import known_threads
from tracer.model.units import share_text

_MIN_SHARE = 0.15
_MAX_WAITERS = 4
_WITHOUT_GIL = ("libgomp", "libmkl", "libopenblas", *lookup.COMPUTE_LIBRARIES)


def find(job: Job) -> Iterator[Finding]:
    for process in job.processes:
        threads = process.working_threads()
        waits = [[each for each in own if each.state == "gil"] for own in threads.values()]
        waits = [own for own in waits if time_in(own) >= MIN_LOSS_NS]
        waits.sort(key=lambda own: (own[0].tid != process.pid, -time_in(own)))
        findings = (each for own in waits[:_MAX_WAITERS] for each in _explain(job, process, own))
        yield from islice(findings, 1)


def _explain(job: Job, process: Process, waiting: list[Sampled]) -> Iterator[Finding]:
    waiter, waited_ns = waiting[0].tid, time_in(waiting)
    holding = _meanwhile(job, process, waiter)
    # A lack of CPUs is another finding, so judge the wait as it would be if both had one.
    held_ns = waited_ns * (time_in(holding, "running") / time_in(holding) if holding else 1)
    rest_ns = process.duration_ns - time_in(process.threads[waiter], "gil", "runnable")
    if held_ns < _MIN_SHARE * (held_ns + rest_ns):
        return
    by_thread: Counter[int] = Counter()
    for each in holding:
        by_thread[each.tid] += each.ns
    holder = max(by_thread, key=by_thread.__getitem__, default=None)
    line, _ = hottest_line(each for each in holding if each.tid == holder)
    waits_at, _ = hottest_line(waiting)
    threads = known_threads(job.reader)

    def named(tid: int) -> str:
        known = threads.get((process.recording, process.pid, tid))
        name = f' "{known.name}"' if known and known.name else ""
        return "the main thread" if tid == process.pid else f"thread {tid}{name}"

    details = [f"It waits most at {place_of(waits_at)}."]
    if holder is not None:
        details.append(
            f"The holder is inferred: {named(holder)} was running Python, outside any "
            f"operator, for {share_text(by_thread[holder], waited_ns)} of that time."
        )
    yield finding(
        "gil",
        process,
        line or waits_at,
        job.longest_stretch(process, waiting),
        waited_ns,
        f"In {process.name}, {named(waiter)} waits for the GIL "
        f"{share_text(waited_ns, process.duration_ns)} of the time"
        + ("." if holder is None else f", while {named(holder)} runs this line."),
        "Move this work to another process, or into calls that release the GIL.",
        details,
        holder_tid=holder,
        waits_at=place_of(waits_at),
    )


def _meanwhile(job: Job, process: Process, waiter: int) -> list[Sampled]:
    """What other threads ran within a sample of the waiter's waiting."""
    rows = job.reader.rows(
        f"""
        WITH own AS (FROM samples WHERE {OWN} AND weight_ns > 0),
             waits AS (SELECT time_ns // weight_ns AS tick FROM own
                       WHERE tid = $waiter AND state = 'gil')
        SELECT tid, stack_id, state, sum(weight_ns) FROM own
        WHERE tid <> $waiter AND state IN ('running', 'runnable') AND stack_id NOT NULL
              AND NOT regexp_matches(coalesce(library, ''), $without_gil)
              AND time_ns // weight_ns IN (FROM waits)
        GROUP BY ALL ORDER BY ALL
        """,
        waiter=waiter,
        without_gil=f"^({'|'.join(_WITHOUT_GIL)})",
        **process.key,
    )
    return [
        Sampled(tid, stack_id, job.stack(process.recording, stack_id), state, ns)
        for tid, stack_id, state, ns in rows
    ]
