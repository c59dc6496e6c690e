"""What `device-idle` and `device-bound` both start from."""

import weakref
from typing import NamedTuple

from tracer.analysis.device.idle import Idleness
from tracer.analysis.device.results import DeviceRow, IdleRow
from tracer.analysis.device.usage import device_usage, of_device
from tracer.analysis.device.work import Work, has_device_time
from tracer.analysis.diagnosis.job import Job, Process
from tracer.analysis.steps.table import job_steps
from tracer.model.units import share_text, time_text

_MIN_HOST_IDLE_SHARE = 0.15
_MIN_BUSY_SHARE = 0.75
_MIN_ACTIVITIES = 20
_MIN_STEPS = 3
_MIN_EXPOSED_SHARE = 0.02


class Device(NamedTuple):
    """One GPU of one process, with the causes of its idle time."""

    process: Process
    row: DeviceRow
    idle: list[IdleRow]
    condition: str  # SQL for its activity
    idle_stretches: str  # a table

    @property
    def waits_for_host(self) -> bool:
        return self.row.host_idle_ns >= _MIN_HOST_IDLE_SHARE * self.row.known_ns

    @property
    def is_kept_busy(self) -> bool:
        return not self.waits_for_host and self.row.busy_ns >= _MIN_BUSY_SHARE * self.row.known_ns

    @property
    def name(self) -> str:
        return f"GPU {'?' if self.row.device is None else self.row.device} of {self.process.name}"


_judged: weakref.WeakKeyDictionary[Job, list[Device]] = weakref.WeakKeyDictionary()


def judged_devices(job: Job) -> list[Device]:
    """The devices that did enough to be judged. A job's set-up, before its steps, is left out."""
    if job not in _judged:
        _judged[job] = _judge(job)
    return _judged[job]


def _judge(job: Job) -> list[Device]:
    if not has_device_time(job.reader):
        return []
    first_steps = job.reader.rows(
        f"""SELECT recording, pid, min(start_ns) FROM {job_steps(job.reader)}
            WHERE is_main AND pid NOT NULL GROUP BY ALL HAVING count(*) >= {_MIN_STEPS}"""
    )
    in_loop = " AND ".join(
        f"NOT (recording = {recording:d} AND pid = {pid:d} AND start_ns < {start_ns:d})"
        for recording, pid, start_ns in first_steps
    )
    work = Work(job.scratch, in_loop or "true")
    idleness, devices = Idleness(work), []
    for row in device_usage(work):
        process = job.process(row.recording, row.pid)
        if not (process and row.known_ns) or row.kernels + row.copies < _MIN_ACTIVITIES:
            continue
        if row.unknown_ns and not row.idle_ns:
            job.unchecked.append(f"device-idle, device-bound: records of {process.name} are lost.")
            continue
        own = of_device(row)
        stretches = f"(FROM {idleness.stretches} WHERE {own})"
        devices.append(
            Device(process, row, idleness.explain(row), f"{own} AND {in_loop or 'true'}", stretches)
        )
    return devices


def exposed_details(row: DeviceRow) -> list[str]:
    """A sentence each on communication and copies that no compute hides, where they matter."""
    exposed = {
        "communication": (row.exposed_communication_ns, row.communication_ns),
        "copying": (row.exposed_copy_ns, row.copy_ns),
    }
    return [
        f"No compute hides {time_text(ns)} of its {time_text(whole_ns)} of {what}: "
        f"{share_text(ns, row.known_ns)} of the time."
        for what, (ns, whole_ns) in exposed.items()
        if ns >= _MIN_EXPOSED_SHARE * row.known_ns
    ]
