"""Memory that grows step after step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracer.analysis.diagnosis.finding import Finding
from tracer.analysis.diagnosis.job import OWN, SECOND, Instance, Job, Process, finding, place_of
from tracer.analysis.frameworks.allocators import AGAINST_KEPT_TENSORS
from tracer.analysis.memory import holders
from tracer.analysis.memory.growth import Growth, steady_growth
from tracer.analysis.memory.stretches import Stretch, find_stretches, own_steps
from tracer.model.units import capital, long_time_text, share_text, size_text

_MIN_STEPS = 10
_MAX_READINGS = 4000
_COMPARED_STEPS = 4
_MIN_RISE = (
    1.1  # of a step's temporaries, which the heap and caches by shape follow many times over
)
_MAX_FOLLOWING = 20


@dataclass
class _Leak:
    process: Process
    device: str
    growth: Growth
    step_ns: float | None


def find(job: Job) -> Iterator[Finding]:
    leaks = [*_growing(job)]
    stretches = find_stretches(job.reader) if leaks else []
    for leak in leaks:
        key = leak.process.recording, leak.process.pid, leak.device
        own = [each for each in stretches if (*each.owner, each.device) == key]
        if not _follows_its_work(job, leak, own):
            yield _finding(job, leak, own, leaks)


def _growing(job: Job) -> Iterator[_Leak]:
    if not job.reader.segments["memory"]:
        return
    steps = job.scratch.table(f"FROM {own_steps(job.reader)}")
    for recording, pid, device in job.reader.rows(
        "SELECT DISTINCT recording, pid, device FROM memory WHERE device NOT NULL ORDER BY ALL"
    ):
        process = job.process(recording, pid)
        if process is None or not (
            growth := steady_growth(*_readings(job, process, device, steps))
        ):
            continue
        ((count, step_ns),) = job.reader.rows(
            f"""SELECT count(*), (max(end_ns) - min(start_ns)) / count(*) FROM {steps}
                WHERE {OWN} AND end_ns > $start_ns AND start_ns < $end_ns""",
            start_ns=growth.start_ns,
            end_ns=growth.end_ns,
            **process.key,
        )
        if count == 0 or count >= _MIN_STEPS:
            yield _Leak(process, device, growth, step_ns)


def _readings(job: Job, process: Process, device: str, steps: str) -> tuple[Any, Any]:
    """Sizes at comparable moments: as steps begin, or at their lowest. Else all there are."""
    own = f"""SELECT time_ns, at_step, coalesce(anonymous_bytes, allocated_bytes) AS size
              FROM memory WHERE {OWN} AND device = $device AND size NOT NULL"""
    in_steps = f"""SELECT start_ns AS time_ns, min(size) AS size FROM ({own})
                   ASOF JOIN (FROM {steps} WHERE {OWN}) ON time_ns >= start_ns
                   WHERE time_ns < end_ns AND traced GROUP BY start_ns"""
    slot_ns = process.duration_ns // _MAX_READINGS + 1

    def read(select: str) -> Any:
        rows = job.reader.rows(
            f"""SELECT arg_min(time_ns, size) AS lowest_ns, min(size) FROM ({select})
                GROUP BY time_ns // {slot_ns:d} ORDER BY lowest_ns""",
            device=device,
            **process.key,
        )
        return np.array(rows, np.int64).reshape(-1, 2).T

    for select in (f"FROM ({own}) WHERE at_step", *([] if device == "cpu" else [in_steps])):
        times_ns, sizes = read(select)
        if len(times_ns) and times_ns[-1] - times_ns[0] > process.duration_ns / 2:
            return times_ns, sizes
    times_ns, sizes = read(own)
    if process.info.exited and len(sizes):  # it frees everything on its way out
        end = np.flatnonzero(sizes >= 0.95 * sizes.max())[-1] + 1
        times_ns, sizes = times_ns[:end], sizes[:end]
    return times_ns, sizes


def _follows_its_work(job: Job, leak: _Leak, stretches: Sequence[Stretch]) -> bool:
    """Whether the steps themselves have grown, as with longer and longer sequences."""
    steps = [step for stretch in stretches for step in stretch.steps]
    if not (count := min(_COMPARED_STEPS, len(steps) // 2)):
        return False
    early, late = (
        [_temporary_bytes(job, leak, *step) for step in part]
        for part in (steps[:count], steps[-count:])
    )
    grown = leak.growth.bytes_per_second * (steps[-1][0] - steps[0][0]) / SECOND
    if min(late) <= _MIN_RISE * max(early) or _MAX_FOLLOWING * (max(late) - min(early)) < grown:
        return False
    job.unchecked.append(
        f"Whether {leak.process.name} leaks. It grows, but so does what a step allocates and "
        f"frees, from {size_text(early[0])} to {size_text(late[-1])}."
    )
    return True


def _temporary_bytes(job: Job, leak: _Leak, start_ns: int, end_ns: int) -> int:
    ((size,),) = job.reader.rows(
        f"""SELECT -sum(bytes) FROM allocations
            WHERE {OWN} AND device = $device AND allocated_ns >= {start_ns:d}
                  AND time_ns BETWEEN {start_ns:d} AND {end_ns:d}""",
        device=leak.device,
        **leak.process.key,
    )
    return int(size or 0)


def _probable_holders(
    job: Job, leak: _Leak, stretches: Sequence[Stretch]
) -> tuple[list[holders.Holder], str]:
    """The lines, where no tensors were seen to stay, and what they are known from."""
    reader, growth, process = job.reader, leak.growth, leak.process
    per_step = growth.bytes_per_second * (leak.step_ns or 0) / SECOND
    found = holders.step_survivors(reader, job.stack, stretches, per_step)
    if found or leak.device != "cpu":
        return found, "traced steps"
    lifetime_ns = int(2 * leak.step_ns) if leak.step_ns else SECOND // 2
    owner = process.recording, process.pid
    return holders.page_holders(reader, job.stack, owner, *growth[:2], lifetime_ns), "page faults"


def _finding(
    job: Job, leak: _Leak, stretches: Sequence[Stretch], leaks: Sequence[_Leak]
) -> Finding:
    process, growth, rate = leak.process, leak.growth, leak.growth.bytes_per_second
    lines, in_tensors = holders.tensor_holders(job.reader, job.stack, stretches, growth)
    basis = "tensors" if lines and stretches[0].is_exact else "traced steps"
    if not lines:
        lines, basis = _probable_holders(job, leak, stretches)
    per_step = round(rate * leak.step_ns / SECOND) if leak.step_ns else None
    ((size, limit, available),) = job.reader.rows(
        f"""SELECT arg_max(coalesce(resident_bytes, allocated_bytes), time_ns),
                   arg_max(limit_bytes, time_ns), arg_max(available_bytes, time_ns)
            FROM memory WHERE {OWN} AND device = $device AND time_ns <= {growth.end_ns:d}""",
        device=leak.device,
        **process.key,
    )
    # The processes of one recording draw on the same memory.
    peers = (
        e for e in leaks if (e.process.recording, e.device) == (process.recording, leak.device)
    )
    left_s = available and available / sum(each.growth.bytes_per_second for each in peers)
    summary = f"{capital(process.name)} grows by {size_text(rate)} a second"
    summary += "" if leak.device == "cpu" else f" on {leak.device}"
    summary += f", {size_text(per_step)} a step." if per_step else "."
    if in_tensors:
        summary += f" Each step keeps {size_text(in_tensors)} of tensors."
    if left_s and not process.info.exited:
        end = f"reaches its limit of {size_text(limit)}" if limit else "fills the host's memory"
        summary += f" At this rate it {end} in {long_time_text(left_s)}."
    is_certain = basis == "tensors"
    verb = "The tensors that stay were made at" if is_certain else "Probably allocated at"
    places = ", ".join(f"{place_of(each.site)} ({share_text(each.share, 1)})" for each in lines)
    details = [f"{verb} {places}{'' if is_certain else f', by {basis}'}."] if lines else []
    span = long_time_text((growth.end_ns - growth.start_ns) / SECOND)
    details.append(f"It gained {size_text(growth.size)} in {span}, and holds {size_text(size)}.")
    return finding(
        "leak",
        process,
        lines[0].site if lines else None,
        Instance(growth.start_ns, growth.end_ns, process.pid),
        0,
        summary,
        _next_step(basis if lines else None, any(each.is_exact for each in stretches)),
        details,
        device=leak.device,
        bytes_per_second=round(rate),
        bytes_per_step=per_step,
        tensor_bytes_per_step=in_tensors,
        size_bytes=size,
        limit_bytes=limit,
        seconds_left=round(left_s) if left_s else None,
        probable=not is_certain,
        lines=[{"file": s.file, "line": s.line, "share": round(share, 3)} for s, share in lines],
    )


def _next_step(basis: str | None, follows_all: bool) -> str:
    closer_look = "" if follows_all else " `--memory` names the lines of tensors exactly."
    if basis in ("tensors", "traced steps"):
        return AGAINST_KEPT_TENSORS + closer_look
    if basis:
        return f"Find the list, dict or cache that keeps what this line makes.{closer_look}"
    return f"Record for longer, so that more page faults are sampled.{closer_look}"
