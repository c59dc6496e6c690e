"""A row for each GPU, with why it stood idle and what kept it busy."""

from dataclasses import astuple, replace

from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.summary import summarize
from tracer.analysis.device.idle import Idleness
from tracer.analysis.device.operators import busiest_kernels
from tracer.analysis.device.results import IdleRow
from tracer.analysis.device.usage import device_usage
from tracer.analysis.device.work import Work, has_device_time
from tracer.analysis.reports.results.devices import DeviceReport
from tracer.store.reader import Reader


def report_devices(reader: Reader, limit: int | None) -> DeviceReport:
    report = DeviceReport(summarize(reader), [], 0)
    if not has_device_time(reader):
        return report
    with Scratch(reader) as scratch:
        work = Work(scratch)
        devices, idleness = device_usage(work), Idleness(work)
        idle: dict[object, IdleRow] = {}
        for device in devices:
            for row in idleness.explain(device):
                none_yet = replace(row, idle_ns=0)
                idle.setdefault(astuple(none_yet), none_yet).idle_ns += row.idle_ns
        report.kernels, report.kernels_left_out = busiest_kernels(work, limit)
    report.rows, report.causes = (
        devices[:limit],
        sorted(idle.values(), key=lambda r: -r.idle_ns)[:limit],
    )
    report.rows_left_out = len(devices) - len(report.rows)
    report.causes_left_out = len(idle) - len(report.causes)
    return report
