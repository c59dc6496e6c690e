"""Allocations that failed, and processes that the kernel killed for lack of memory."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tracer.analysis.diagnosis.finding import Finding
from tracer.analysis.diagnosis.job import (
    OWN,
    SECOND,
    Instance,
    Job,
    Process,
    finding,
    line_of,
    place_of,
)
from tracer.analysis.frameworks import allocators
from tracer.analysis.memory.holders import page_holders
from tracer.model.kinds import KILLED
from tracer.model.units import capital, long_time_text, share_text, size_text, times_text
from tracer.store.attrs import parse_attrs
from tracer.store.frames import Stack

_MAX_GROUPS = 200
_MAX_THREADS, _MAX_FRAMES = 8, 12
_LAST_MOMENT_NS = SECOND
_SIZES = (
    "bytes",
    "allocated_bytes",
    "reserved_bytes",
    "capacity_bytes",
    "free_bytes",
    "allowed_bytes",
)
_SMALLER = (
    "Use a smaller batch, or keep less: `tracer report --by memory` shows what makes the peak."
)


def find(job: Job) -> Iterator[Finding]:
    yield from _kills(job)
    failures: dict[tuple[Process, object], tuple[Stack, Instance, dict[str, Any]]] = {}
    # The allocator reports a failure first, exactly. The error that follows adds the device's room.
    for recording, pid, stack_id, kind, count, start_ns, tid, text in job.reader.rows(
        f"""SELECT recording, pid, coalesce(link_stack_id, stack_id), kind, count(*), max(start_ns),
                   arg_max(tid, start_ns), arg_max(attrs, start_ns)
            FROM spans WHERE (kind = 'oom' AND name <> $killed)
                             OR (kind = 'error' AND regexp_matches(attrs, $message))
            GROUP BY ALL ORDER BY kind DESC, max(start_ns) DESC LIMIT {_MAX_GROUPS}""",
        killed=KILLED,
        message=allocators.OUT_OF_MEMORY,
    ):
        if (process := job.process(recording, pid)) is None:
            continue
        stack, attrs = job.stack(recording, stack_id), parse_attrs(text)
        blank = stack, Instance(start_ns, start_ns, tid), dict[str, Any]()
        *_, facts = failures.setdefault((process, line_of(stack.site)), blank)
        facts[kind] = facts.get(kind, 0) + count
        given = attrs if kind == "oom" else allocators.figures_in(str(attrs.get("message")))
        for name, value in given.items():
            if isinstance(value, int if name in _SIZES else str) and name in (*_SIZES, "device"):
                facts.setdefault(name, value)
    for (process, _), (stack, instance, facts) in failures.items():
        yield _failure(job, process, stack, instance, facts)


def _failure(
    job: Job, process: Process, stack: Stack, instance: Instance, facts: Mapping[str, Any]
) -> Finding:
    size, allocated, reserved, capacity, free, allowed = map(facts.get, _SIZES)
    device, count = facts.get("device"), facts.get("oom") or facts["error"]
    summary = "An allocation" + ("" if size is None else f" of {size_text(size)}")
    summary += (f" on {device}" if device else "") + f" failed {times_text(count)}."
    cause, details = None, []
    if size and allocated is not None and reserved is not None:
        cause = "fragmented" if reserved - allocated >= size else "full"
        summary += (
            f" The device is fragmented: {size_text(reserved - allocated)} are reserved and "
            "unused, but in smaller pieces."
            if cause == "fragmented"
            else " The device is full."
        )
        details.append(
            f"Tensors held {size_text(allocated)} of the {size_text(reserved)} that were reserved."
        )
    if allowed:
        details.append(f"The process has limited itself to {size_text(allowed)} of the device.")
    elif capacity and free is not None:
        details.append(f"Of the device's {size_text(capacity)}, {size_text(free)} were free.")
    readings = _readings(job, process, instance.start_ns) if device == "cpu" else {}
    return finding(
        "oom",
        process,
        stack.site,
        instance,
        0,
        summary,
        allocators.AGAINST_FRAGMENTS if cause == "fragmented" else _SMALLER,
        [*details, *_about_size(readings)],
        killed=False,
        failures=count,
        device=device,
        cause=cause,
        **{name: facts.get(name) for name in _SIZES},
        **readings,
    )


def _kills(job: Job) -> Iterator[Finding]:
    for recording, pid, time_ns in job.reader.rows(
        "SELECT recording, pid, start_ns FROM spans WHERE kind = 'oom' AND name = $killed",
        killed=KILLED,
    ):
        if (process := job.process(recording, pid)) is None:
            continue
        stacks, readings = _last_stacks(job, process, time_ns), _readings(job, process, time_ns)
        tid, stack = stacks[0] if stacks else (pid, None)
        since_ns = time_ns - 60 * SECOND
        lines = page_holders(job.reader, job.stack, (recording, pid), since_ns, time_ns, 0)
        details = _about_size(readings)
        if lines:
            places = ", ".join(
                f"{place_of(site)} ({share_text(share, 1)})" for site, share in lines
            )
            details.append(f"What it gained was probably allocated at {places}.")
        details += [f"Thread {tid} was at {_path(stack)}." for tid, stack in stacks]
        yield finding(
            "oom",
            process,
            stack.site if stack else None,
            Instance(time_ns, time_ns, tid),
            0,
            f"{capital(process.name)} was killed by the kernel for lack of memory.",
            "Raise the limit, or hold less. The kernel kills the largest process, so look at the "
            "others too: `tracer report --by memory`.",
            details,
            killed=True,
            device="cpu",
            stacks=[
                {"tid": tid, "frames": [place_of(frame) for frame in stack.frames[:_MAX_FRAMES]]}
                for tid, stack in stacks
            ],
            **readings,
        )


def _last_stacks(job: Job, process: Process, time_ns: int) -> Sequence[tuple[int, Stack]]:
    """Of each thread. First is the one that last touched a new page, or else that last ran."""
    rows = job.reader.rows(
        f"""WITH seen AS (
                SELECT tid, stack_id, time_ns, 2 AS weight FROM page_faults WHERE {OWN}
                UNION ALL SELECT tid, stack_id, time_ns, (state = 'running')::INTEGER FROM samples
                WHERE {OWN}
            )
            SELECT tid, arg_max(stack_id, time_ns) FROM seen
            WHERE stack_id NOT NULL AND time_ns BETWEEN $since_ns AND $until_ns
            GROUP BY tid ORDER BY max([weight, time_ns]) DESC""",
        since_ns=time_ns - 5 * _LAST_MOMENT_NS,
        until_ns=time_ns,
        **process.key,
    )
    stacks = ((tid, job.stack(process.recording, stack_id)) for tid, stack_id in rows)
    return [(tid, stack) for tid, stack in stacks if stack.frames][:_MAX_THREADS]


def _path(stack: Stack) -> str:
    frames = [frame for frame in stack.frames if frame.user] or stack.frames
    return " < ".join(map(place_of, frames[:3]))


def _readings(job: Job, process: Process, time_ns: int) -> dict[str, Any]:
    """Its size before that moment, and its growth over up to a minute."""
    ((size, first, duration_ns, used, limit),) = job.reader.rows(
        f"""SELECT arg_max(resident_bytes, time_ns), arg_min(resident_bytes, time_ns),
                   max(time_ns) - min(time_ns), arg_max(cgroup_bytes, time_ns),
                   arg_max(limit_bytes, time_ns)
            FROM memory WHERE {OWN} AND resident_bytes NOT NULL
                              AND time_ns BETWEEN $since_ns AND $until_ns""",
        since_ns=time_ns - 60 * SECOND,
        until_ns=time_ns,
        **process.key,
    )
    return {
        "resident_bytes": size,
        "grown_bytes": None if size is None else size - first,
        "grown_in_ns": duration_ns,
        "cgroup_bytes": used,
        "limit_bytes": limit,
    }


def _about_size(readings: Mapping[str, Any]) -> list[str]:
    if not readings.get("resident_bytes"):
        return []
    text = f"At the last reading it held {size_text(readings['resident_bytes'])}"
    if readings["grown_bytes"] >= 10**6:
        duration = long_time_text(readings["grown_in_ns"] / SECOND)
        text += f", {size_text(readings['grown_bytes'])} more than {duration} before"
    if limit := readings["limit_bytes"]:
        text += f". Its cgroup's limit is {size_text(limit)}"
    return [f"{text}."]
