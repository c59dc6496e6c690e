"""A GPU that has nothing to do because the host is late."""

from collections.abc import Iterator
from dataclasses import asdict

from tracer.analysis.device.results import CAUSES, HOST_CAUSES, HOW_TO_GET_IT, IdleRow
from tracer.analysis.device.work import has_device_time
from tracer.analysis.diagnosis.device_time import (
    Device,
    exposed_details,
    judged_devices,
)
from tracer.analysis.diagnosis.finding import Finding
from tracer.analysis.diagnosis.job import Instance, Job, finding
from tracer.model.units import share_text, time_text
from tracer.store.frames import Frame

_LISTED = 4
_MIN_LISTED_SHARE = 0.03
_NEXT_STEPS = {
    "data": "Load in more workers, with pinned memory, so that the next batch is ready in time.",
    "python": "Give each launch more work: a larger batch, a compiled model, or CUDA graphs.",
    "sync": "Keep the value on the device and read it every N steps, so that the host stays ahead.",
    "gc": "Call gc.freeze() once the model and data are built, or raise gc.set_threshold().",
    "compile": "Warm up before the time that counts, and see the compile finding for recompiles.",
    "communication": "Look for a late rank with --by rank, or communicate asynchronously.",
    "queued": "The host was on time. Look for a wait on another GPU's event, another process on "
    "this GPU, or kernels that were not recorded, such as those of graphs with an old CUDA.",
    "unknown": "Profile again with CPU activities too, and over more steps.",
}


def find(job: Job) -> Iterator[Finding]:
    totals = (total for recording in job.reader.recordings for total in recording.manifest.totals)
    if not has_device_time(job.reader) and any(total.kind == "launch" for total in totals):
        job.unchecked.append(f"device-idle, device-bound: there is no device time. {HOW_TO_GET_IT}")
    for device in judged_devices(job):
        if not device.is_kept_busy:
            yield _finding(job, device)


def _finding(job: Job, device: Device) -> Finding:
    row = device.row
    causes = HOST_CAUSES if device.waits_for_host else tuple(CAUSES)
    cause = max(causes, key=lambda each: row.idle_causes_ns.get(each, 0))
    parts = [each for each in device.idle if each.cause in causes]
    lost_ns = sum(each.idle_ns for each in parts)
    worst = next(each for each in parts if each.cause == cause)
    listed = [each for each in parts if each.idle_ns >= _MIN_LISTED_SHARE * lost_ns]
    (longest,) = job.reader.rows(
        f"""SELECT since_ns, until_ns, coalesce(tid, pid) FROM {device.idle_stretches}
            ORDER BY {"late_ns" if device.waits_for_host else "until_ns - since_ns"} DESC, since_ns
            LIMIT 1"""
    )
    return finding(
        "device-idle",
        device.process,
        Frame(worst.file, worst.line, "", True, worst.source) if worst.file else None,
        Instance(*longest),
        lost_ns,
        f"{device.name} {'waits for the host' if device.waits_for_host else 'is idle'} "
        f"{share_text(lost_ns, row.known_ns)} of the time. The largest part: {CAUSES[cause]}.",
        _NEXT_STEPS[cause],
        [*map(_sentence, listed[:_LISTED] or [worst]), *exposed_details(row)],
        device=row.device,
        cause=cause,
        share=lost_ns / row.known_ns,
        causes_ns=row.idle_causes_ns,
        lines=[asdict(each) for each in parts[:_LISTED]],
    )


def _sentence(part: IdleRow) -> str:
    where = f", at {part.place}" if part.place else f", in {part.inside}" if part.inside else ""
    return f"{time_text(part.idle_ns)}: {CAUSES[part.cause]}{where}."
