"""The part of the manifest that has NVML's latest readings, for the metrics."""

from dataclasses import dataclass

THROTTLE_REASONS = ("power", "thermal", "hardware")


@dataclass
class GpuState:
    """A GPU that the job uses now. What NVML does not tell is null."""

    index: int
    utilization: float | None = None
    used_bytes: int | None = None
    total_bytes: int | None = None
    job_bytes: int | None = None
    clock_mhz: int | None = None
    throttled: list[str] | None = None  # of THROTTLE_REASONS
