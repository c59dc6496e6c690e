"""What a summary says about the GPUs."""

from tracer.analysis.common.results import GpuSummary, Summary
from tracer.render.layout import dim, duration, paragraph, size

_LISTED = 8


def render_gpus(summary: Summary, width: int | None) -> list[str]:
    several_hosts = len({gpu.host for gpu in summary.gpus}) > 1
    # Of many, those that hold the others up.
    worst = sorted(summary.gpus, key=lambda g: (-(g.throttled_share or 0), g.utilization or 0))
    lines = []
    for gpu in sorted(worst[:_LISTED], key=summary.gpus.index):
        name = f"GPU {gpu.gpu}" + (f" of {gpu.host}" if several_hosts else "")
        name += f" ({gpu.name})" if gpu.name else ""
        lines += paragraph(f"{name}: {', '.join(_figures(gpu)) or 'no readings'}", width)
    if more := len(worst[_LISTED:]):
        lines.append(dim(f"and {more:,} more GPUs; --json lists all."))
    if summary.queue_wait_ns:
        lines += paragraph(
            f"Launches waited {duration(summary.queue_wait_ns)} for the GPU, whose queue was full. "
            "That time is not charged to their lines and operators.",
            width,
        )
    return lines


def _figures(gpu: GpuSummary) -> list[str]:
    figures = []
    if gpu.utilization is not None:
        figures.append(f"utilisation {gpu.utilization:.0%}")
    if gpu.peak_used_bytes is not None and gpu.total_bytes is not None:
        figures.append(f"memory {size(gpu.peak_used_bytes)} of {size(gpu.total_bytes)}")
    if gpu.peak_job_bytes is not None:
        figures.append(f"this job {size(gpu.peak_job_bytes)}")
    if gpu.throttled_share:
        reasons = ", ".join(gpu.throttled_by)
        figures.append(f"throttled {gpu.throttled_share:.0%} of the time ({reasons})")
    elif gpu.throttled_share == 0:
        figures.append("not throttled")
    return figures
