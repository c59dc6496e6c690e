"""Ranks that wait in a collective which never finishes, and where the others are."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tracer.analysis.diagnosis.finding import Finding
from tracer.analysis.diagnosis.job import (
    OWN,
    SECOND,
    Instance,
    Job,
    Process,
    Sampled,
    finding,
    function_of,
    hottest_line,
    line_of,
    place_of,
    time_in,
)
from tracer.analysis.frameworks import lookup
from tracer.analysis.frameworks.interface import Role
from tracer.model.units import capital, ranks_text, share_text, time_text
from tracer.store.frames import Frame, Stack

_MIN_WAIT_NS = 2 * SECOND
_BEYOND_USUAL = 3  # times the longest wait at that line that did end
# A Python object's wait() would have a frame of its own, so this one is native: a Work or a Future.
_WORK_WAIT = re.compile(r"\.wait\(\)")
_STILL_SHARE = 0.95
_MAX_PLACES = 8


class _Wait(NamedTuple):
    process: Process
    call: str
    site: Frame | None
    instance: Instance
    is_inferred: bool  # from its Python stack, since no span shows it
    enqueue: int | None = None  # the span that it waits for


def find(job: Job) -> Iterator[Finding]:
    ranks = _ranks(job)
    waits = [w for p in ranks if (w := _unfinished_wait(job, p) or _sampled_wait(job, p))]
    if not waits:
        return
    waiting = {wait.process for wait in waits}
    waits.sort(key=lambda wait: wait.instance.start_ns - wait.instance.end_ns)
    absent = _of_the_same_run([p for p in ranks if p not in waiting], waits)
    if members := _members(job, waits):
        absent = [process for process in absent if process in members]
    waited_ns = waits[0].instance.end_ns - waits[0].instance.start_ns
    calls: dict[object, list[_Wait]] = {}
    for wait in waits:
        calls.setdefault((wait.call, line_of(wait.site)), []).append(wait)
    groups = sorted(calls.values(), key=lambda group: -len(group))
    details = [
        f"{_who(w.process for w in group)} in {group[0].call} at {place_of(group[0].site)}."
        for group in groups[:_MAX_PLACES]
    ]
    places = {process: _whereabouts(job, process, waits) for process in absent}
    alike: dict[str, list[Process]] = {}
    for process, (_, text, _) in places.items():
        alike.setdefault(text, []).append(process)
    for text, processes in sorted(alike.items(), key=lambda item: len(item[1]))[:_MAX_PLACES]:
        details.append(f"{capital(_names(processes))}: {text}.")
    size = max(process.info.world_size or 0 for process in ranks)
    unseen = set() if members else set(range(min(size, 1 << 16))) - {p.rank for p in ranks}
    if unseen:
        details.append(f"Not in these recordings: {ranks_text(unseen)}.")
    if any(wait.is_inferred for wait in waits):
        details.append("No span shows the wait, so the call is inferred from the samples.")

    first = groups[0][0]
    summary = (
        f"{_who(w.process for w in groups[0])} in {first.call} for {time_text(waited_ns)} or more"
    )
    process, site, instance = first.process, first.site, first.instance
    if absent:
        # If the others wait for several, the one that stands alone is the likeliest cause.
        process = min(alike.values(), key=len)[0]
        site, _, instance = places[process]
        summary += f"; {_names(absent)} {'has' if len(absent) == 1 else 'have'} not arrived."
        next_step = (
            "See its log for why it ended."
            if site is None
            else f"See what holds it here: `sudo tracer stacks --pid {process.pid}`."
        )
    elif len(groups) > 1:
        process, call, site, instance, *_ = groups[-1][0]
        summary += f", but {_names(w.process for w in groups[-1])} in {call} at another place."
        next_step = "Make every rank call the same collectives in the same order."
    else:
        summary += "."
        next_step = (
            "Trace the other ranks too, and give all the recordings to `tracer diagnose`."
            if unseen
            else "All ranks are in the same call: check that their tensors agree, and the network."
        )
    yield finding(
        "hang",
        process,
        site,
        instance,
        waited_ns,
        summary,
        next_step,
        details,
        waiting=[
            {"rank": w.process.rank, "pid": w.process.pid, "call": w.call, "at": place_of(w.site)}
            for w in sorted(waits, key=lambda wait: (wait.process.rank or 0, wait.process.pid))
        ],
        missing=[{"rank": p.rank, "pid": p.pid, "state": places[p][1]} for p in absent],
        unrecorded_ranks=sorted(unseen),
    )


def _members(job: Job, waits: list[_Wait]) -> set[Process | None]:
    """Of the groups that these wait in. Empty unless every one has been seen to use its group."""
    members: set[Process | None] = set()
    for wait in waits:
        rows = job.reader.rows(
            f"""SELECT DISTINCT recording, pid, group_rank, group_size FROM {job.matched.calls}
                SEMI JOIN (FROM {job.matched.calls} WHERE {OWN} AND id = $enqueue)
                USING (backend, communicator, group_size)""",
            enqueue=wait.enqueue,
            **wait.process.key,
        )
        if not rows or len({group_rank for _, _, group_rank, _ in rows}) < rows[0][-1]:
            return set()
        members |= {job.process(recording, pid) for recording, pid, *_ in rows}
    return members


def _of_the_same_run(others: list[Process], waits: list[_Wait]) -> list[Process]:
    """A launcher may restart its ranks. Of each rank, the last to start before the wait ended."""
    end_ns, waiting = waits[0].instance.end_ns, {wait.process.rank for wait in waits}
    started = sorted(others, key=lambda p: (p.info.started_ns <= end_ns, p.info.started_ns))
    latest = {process.rank: process for process in started}
    return [p for p in others if p.rank is None or (p.rank not in waiting and latest[p.rank] is p)]


def _ranks(job: Job) -> list[Process]:
    """The processes that take part in collectives, without their helpers and wrappers."""
    callers = {job.process(each.recording, each.pid) for each in job.collectives}
    ranks = [
        process
        for process in job.processes
        if not process.is_loader_worker
        and (process in callers or any(_is_a_rank_at(s.stack) for s in process.samples))
    ]
    known = {(process.recording, process.rank) for process in ranks}
    for process in job.processes:  # parents come first
        is_new = process.rank is not None and (process.recording, process.rank) not in known
        if is_new and process.info.python and not process.is_loader_worker:
            known.add((process.recording, process.rank))
            ranks.append(process)
    return ranks


def _is_a_rank_at(stack: Stack) -> bool:
    return _collective_call(stack) is not None or lookup.passes_through(stack, Role.SPAWNED_RANK)


def _collective_call(stack: Stack) -> str | None:
    """The function of the collective API that was called from outside it."""
    names = [
        function_of(frame) for frame in stack.frames if lookup.plays(frame, Role.COLLECTIVE_API)
    ]
    return names[-1] if names and names[-1] != "<module>" else None


def _unfinished_wait(job: Job, process: Process) -> _Wait | None:
    """One that was open at the end, or that ended in an error such as a timeout."""
    if not job.collectives:
        return None
    rows = job.reader.rows(
        f"""
        WITH waits AS (
            SELECT *, end_ns - start_ns AS ns,
                   max(start_ns) FILTER (status = 'ok') OVER () AS ok_ns,
                   max(end_ns - start_ns) FILTER (status = 'ok') OVER (PARTITION BY stack_id)
                       AS usual
            FROM {job.matched.calls} WHERE {OWN} AND phase = 'wait'
        )
        SELECT start_ns, end_ns, tid, stack_id, operation, name, link FROM waits
        WHERE status <> 'ok' AND start_ns > coalesce(ok_ns, 0)
              AND ns >= greatest({_MIN_WAIT_NS}, {_BEYOND_USUAL} * usual)
              AND (status <> 'inferred' OR end_ns > $last_ns)
        ORDER BY start_ns LIMIT 1
        """,
        last_ns=process.info.until_ns - 10 * SECOND if process.info.exited else 2**62,
        **process.key,
    )
    if not rows:
        return None
    *instance, stack_id, operation, name, link = rows[0]
    stack = job.stack(process.recording, stack_id)
    call = lookup.wait_title(name) or operation or _collective_call(stack)
    return _Wait(process, call or "a collective", stack.site, Instance(*instance), False, link)


def _sampled_wait(job: Job, process: Process) -> _Wait | None:
    """The main thread's last stack, if it has had that for long. No probe need have fired."""
    rows = job.reader.rows(
        f"""
        WITH own AS (FROM samples WHERE {OWN} AND tid = pid),
             last AS (SELECT arg_max(coalesce(stack_id, 0), time_ns) AS id FROM own
                      WHERE stack_id NOT NULL)
        SELECT min(time_ns), max(time_ns), any_value(id), avg((state = 'blocked')::INTEGER),
               avg((state IN ('device', 'queue')
                    OR regexp_matches(coalesce(library, ''), '^lib(cuda|nccl)'))::INTEGER)
        FROM own, last
        WHERE stack_id = id
              AND time_ns > (SELECT coalesce(max(time_ns), 0) FROM own, last WHERE stack_id <> id)
              -- An interpreter that goes on to shut down had not hung.
              AND (SELECT count(*) FROM own
                   WHERE library LIKE '%python%' AND state = 'running'
                         AND time_ns > (SELECT max(time_ns) FROM own WHERE stack_id NOT NULL)) < 3
        HAVING max(time_ns) - min(time_ns) >= {_MIN_WAIT_NS}
        """,
        **process.key,
    )
    if not rows:
        return None
    start_ns, end_ns, stack_id, blocked, in_driver = rows[0]
    stack = job.stack(process.recording, stack_id)
    call = _collective_call(stack)
    if call is None and blocked >= _STILL_SHARE:
        if stack.frames and lookup.plays(stack.frames[0], Role.AWAITS_BACKWARD):
            call = "backward()"
        elif stack.frames and _WORK_WAIT.search(stack.frames[0].source or ""):
            call = "a work's wait()"
    if call is None and in_driver >= 0.5:
        call = "the CUDA driver"
    if call is None:
        return None
    # A call that began meanwhile shows that the thread has come round to the same line again.
    ((latest_ns, usual_ns),) = job.reader.rows(
        f"""SELECT max(start_ns) FILTER (start_ns < $end), max(end_ns - start_ns) FILTER (
                       kind IN ('collective', 'sync') AND status = 'ok' AND stack_id = $stack)
            FROM spans WHERE {OWN} AND tid = pid AND kind <> 'gap'""",
        stack=stack_id,
        end=end_ns,
        **process.key,
    )
    start_ns = max(start_ns, latest_ns or 0)
    if end_ns - start_ns < max(_MIN_WAIT_NS, _BEYOND_USUAL * (usual_ns or 0)):
        return None
    return _Wait(process, call, stack.site, Instance(start_ns, end_ns, process.pid), True)


def _whereabouts(
    job: Job, process: Process, waits: list[_Wait]
) -> tuple[Frame | None, str, Instance]:
    """Where its main thread is during the last seconds of the others' waiting."""
    info = process.info
    same_clock = [wait.instance for wait in waits if wait.process.recording == process.recording]
    end_ns = min((each.end_ns for each in same_clock), default=info.until_ns)
    start_ns = end_ns - _MIN_WAIT_NS
    if info.exited and info.until_ns < start_ns:
        return None, "exited", Instance(info.until_ns - SECOND // 10, info.until_ns, process.pid)
    samples = [
        Sampled(process.pid, stack_id, job.stack(process.recording, stack_id), state, ns)
        for stack_id, state, ns in job.reader.rows(
            f"""SELECT stack_id, state, sum(weight_ns) FROM samples
                WHERE {OWN} AND tid = pid AND time_ns BETWEEN $start AND $end
                GROUP BY ALL ORDER BY ALL""",
            start=start_ns,
            end=end_ns,
            **process.key,
        )
    ]
    site, here = hottest_line(samples)
    if time_in(here) < _STILL_SHARE * time_in(samples):
        doing = f"moving, {share_text(time_in(here), time_in(samples))} of the time"
    elif time_in(here, "blocked") >= _STILL_SHARE * time_in(here):
        doing = "blocked"
    elif 2 * time_in(here, "device", "queue") > time_in(here):
        doing = "waiting for its GPU"
    else:
        doing = "waiting for the GIL" if 2 * time_in(here, "gil") > time_in(here) else "busy"
    text = f"{doing} at {place_of(site)}" if site else "at no known Python line"
    return site, text, Instance(start_ns, end_ns, process.pid)


def _names(processes: Iterable[Process]) -> str:
    listed = list(processes)
    if all(process.rank is not None for process in listed):
        return ranks_text(process.rank or 0 for process in listed)
    pids = ", ".join(str(process.pid) for process in listed[:_MAX_PLACES])
    more = ", …" if len(listed) > _MAX_PLACES else ""
    return f"{'processes' if len(listed) > 1 else 'process'} {pids}{more}"


def _who(processes: Iterable[Process]) -> str:
    listed = list(processes)
    return f"{capital(_names(listed))} {'waits' if len(listed) == 1 else 'wait'}"
