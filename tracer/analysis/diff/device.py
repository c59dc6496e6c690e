"""What changed on the GPU between two recordings. Device times are exact, and of every step."""

import math
from typing import NamedTuple

from tracer.analysis.common.scratch import Scratch
from tracer.analysis.device.columns import busy_by_step, in_steps
from tracer.analysis.device.usage import device_usage
from tracer.analysis.device.work import SITES, Work, has_device_time, lost_stretches
from tracer.analysis.diff.results import DeviceChange, DeviceDiff
from tracer.analysis.steps.table import job_steps
from tracer.store.frames import place
from tracer.store.reader import Reader

_MIN_SHARE = 0.005  # of all device time: a smaller change is not worth a row
_STANDARD_ERRORS = 3


class _Times(NamedTuple):
    """Of one kernel: means over the steps, or totals."""

    ns: float
    calls: float
    error_ns: float = 0.0  # the standard error of that mean
    place: str | None = None  # the line that launched most of its time


class _Figures(NamedTuple):
    busy_ns: float
    kernels: dict[str, _Times]


class DeviceProfile(NamedTuple):
    """One side, read in both ways, since the other side may have no steps."""

    in_all: _Figures
    per_step: _Figures | None
    has_losses: bool


def read_device_profile(reader: Reader) -> DeviceProfile | None:
    if not has_device_time(reader):
        return None
    with Scratch(reader) as scratch:
        work = Work(scratch)
        places = {
            name: place(file, line)
            for name, file, line in reader.rows(
                f"""SELECT short_name, file, line FROM {work.placed} JOIN {SITES}
                    USING (recording, stack_id) GROUP BY ALL ORDER BY sum(ns), file, line"""
            )
        }
        totals = reader.rows(f"SELECT short_name, sum(ns), count(*) FROM {work.placed} GROUP BY 1")
        in_all = _Figures(
            sum(row.busy_ns for row in device_usage(work)),
            {name: _Times(ns, calls, place=places.get(name)) for name, ns, calls in totals},
        )
        has_losses = bool(reader.rows(f"{lost_stretches(reader)} LIMIT 1"))
        return DeviceProfile(in_all, _per_step(work, places), has_losses)


def _per_step(work: Work, places: dict[str, str]) -> _Figures | None:
    """Of the steps that launched something, and in whose time no record was lost."""
    reader, key = work.reader, "recording, step_tid, index"
    steps = work.scratch.table(
        f"""SELECT * FROM ({busy_by_step(work)}) SEMI JOIN (
                SELECT recording, tid AS step_tid, index FROM {job_steps(reader)} AS steps
                WHERE is_main AND NOT EXISTS (
                    FROM ({lost_stretches(reader)}) AS lost
                    WHERE lost.recording = steps.recording AND lost.pid = steps.pid
                          AND lost.start_ns < steps.end_ns AND lost.end_ns > steps.start_ns)
            ) USING ({key})"""
    )
    ((count, busy_ns),) = reader.rows(f"SELECT count(*), avg(ns) FROM {steps}")
    if not count:
        return None
    kernels = {}
    for name, ns, squares, calls in reader.rows(
        f"""SELECT short_name, sum(ns), sum(ns * ns), sum(calls)
            FROM (SELECT {key}, short_name, sum(ns)::DOUBLE AS ns, count(*) AS calls
                  FROM ({in_steps(reader, work.placed)}) GROUP BY ALL)
            SEMI JOIN {steps} USING ({key}) GROUP BY ALL"""
    ):
        mean = ns / count
        error = math.sqrt(max(squares / count - mean**2, 0) / max(count - 1, 1))
        kernels[name] = _Times(mean, calls / count, error, places.get(name))
    return _Figures(busy_ns, kernels)


def compare_devices(
    first: DeviceProfile, second: DeviceProfile, threshold: float, whole: bool
) -> DeviceDiff:
    before, after, per = first.in_all, second.in_all, "recording"
    if first.per_step and second.per_step and not whole:
        before, after, per = first.per_step, second.per_step, "step"
    least_ns = _MIN_SHARE * max(before.busy_ns, after.busy_ns)
    changes = []
    for name in before.kernels.keys() | after.kernels.keys():
        old, new = (side.kernels.get(name, _Times(0, 0)) for side in (before, after))
        noise_ns = _STANDARD_ERRORS * math.hypot(old.error_ns, new.error_ns)
        low, high = sorted((old.ns, new.ns))
        if high - low <= max(least_ns, noise_ns, threshold * low):
            verdict = "unclear"
        elif old.calls and new.calls:
            verdict = "slower" if new.ns > old.ns else "faster"
        else:
            verdict = "new" if new.calls else "gone"
        changes.append(
            DeviceChange(
                verdict=verdict,
                basis="device",
                before_ns=round(old.ns),
                after_ns=round(new.ns),
                before_calls=old.calls,
                after_calls=new.calls,
                name=name,
                place=new.place or old.place,
            )
        )
    changes.sort(key=lambda each: (-abs(each.after_ns - each.before_ns), each.name))
    is_partial = per == "recording" and (first.has_losses or second.has_losses)
    return DeviceDiff(per, round(before.busy_ns), round(after.busy_ns), changes, is_partial)
