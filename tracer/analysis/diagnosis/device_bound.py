"""A GPU that is hardly ever idle, and the kernels that fill its time."""

from collections.abc import Iterator
from dataclasses import asdict

from tracer.analysis.device.operators import busiest_kernels
from tracer.analysis.device.results import WorkRow
from tracer.analysis.device.work import Work
from tracer.analysis.diagnosis.device_time import (
    Device,
    exposed_details,
    judged_devices,
)
from tracer.analysis.diagnosis.finding import Finding
from tracer.analysis.diagnosis.job import Instance, Job, Process, finding, time_in
from tracer.analysis.frameworks.lookup import PROFILERS
from tracer.model.units import flops_text, shapes_text, share_text, time_text, times_text
from tracer.store.frames import Frame

_LISTED = 5
_MOSTLY_EXPOSED = 0.25  # of the busy time
_MIN_QUEUE_SHARE = 0.2  # of a process's time


def find(job: Job) -> Iterator[Finding]:
    for device in judged_devices(job):
        if device.is_kept_busy:
            yield _finding(job, device)
    timed = {device.process for device in judged_devices(job)}
    for process in job.processes:
        waited_ns = time_in(process.samples, "queue")
        if process not in timed and waited_ns >= max(_MIN_QUEUE_SHARE * process.duration_ns, 1):
            yield _full_queue(process, waited_ns)


def _full_queue(process: Process, waited_ns: float) -> Finding:
    """From the host's side alone, which cannot tell which kernels take the time."""
    return finding(
        "device-bound",
        process,
        None,
        Instance(process.info.started_ns, process.info.until_ns, process.pid),
        0,
        f"The launches of {process.name} wait {share_text(waited_ns, process.duration_ns)} of the "
        "time for the GPU, so faster Python would not help.",
        f"Find the kernels with `tracer run --device`, or import a trace of {PROFILERS}.",
        ["The GPU's queue was full. Its kernels may themselves be waiting for another rank."],
        queue_wait_ns=int(waited_ns),
    )


def _finding(job: Job, device: Device) -> Finding:
    row, work = device.row, Work(job.scratch, device.condition)
    kernels, _ = busiest_kernels(work, _LISTED)
    top = next((each for each in kernels if each.file), None)
    (longest,) = job.reader.rows(
        f"""SELECT start_ns, end_ns, coalesce(tid, pid) FROM {work.activity}
            ORDER BY end_ns - start_ns DESC, start_ns LIMIT 1"""
    )
    if row.exposed_communication_ns >= _MOSTLY_EXPOSED * row.busy_ns:
        next_step = "Overlap communication with compute, send less, or look for a late rank."
    elif row.exposed_copy_ns >= _MOSTLY_EXPOSED * row.busy_ns:
        next_step = "Copy less, or from pinned memory on a stream of its own."
    else:
        next_step = "Speed up these kernels: a lower precision, fused operators, or other shapes."
    return finding(
        "device-bound",
        device.process,
        Frame(top.file, top.line, "", True, top.source) if top and top.file else None,
        Instance(*longest),
        row.exposed_communication_ns + row.exposed_copy_ns,
        f"{device.name} is busy {share_text(row.busy_ns, row.known_ns)} of the time, so faster "
        "Python would not help.",
        next_step,
        [*(_sentence(each, row.busy_ns) for each in kernels), *exposed_details(row)],
        device=row.device,
        share=row.busy_ns / row.known_ns,
        busy_ns=row.busy_ns,
        kernels=[asdict(each) for each in kernels],
    )


def _sentence(row: WorkRow, busy_ns: int) -> str:
    parts = [f"{time_text(row.device_ns)} ({share_text(row.device_ns, busy_ns)}): {row.kernel}"]
    parts.append(times_text(row.calls))
    if row.operator:
        parts.append(f"for {row.operator} {shapes_text(row.shapes)}".rstrip())
    if row.flops_per_second:
        parts.append(flops_text(row.flops_per_second))
    if row.place:
        parts.append(f"{'in the backward pass of' if row.backward else 'at'} {row.place}")
    return ", ".join(parts) + "."
