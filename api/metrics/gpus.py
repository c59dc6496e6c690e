"""The gauges of the GPUs that a target uses. A reading that NVML does not give has no series."""

from collections.abc import Iterator, Sequence

from tracer.api.metrics.text import Family, Sample
from tracer.store.gpus import THROTTLE_REASONS, GpuState
from tracer.store.manifest import Manifest

_MAX_GPUS = 64


def _family(name: str, meaning: str, *labels: str) -> Family:
    return Family(f"gpu_{name}", meaning, ("target", "gpu", *labels))


_UTILIZATION = _family("utilization_ratio", "Recent share of time in which any kernel ran.")
_USED = _family("memory_used_bytes", "Memory in use, by all processes.")
_CAPACITY = _family("memory_capacity_bytes", "All of its memory.")
_HELD = _family("target_memory_bytes", "Memory that the target's processes hold.")
_CLOCK = _family("clock_hertz", "The clock of its multiprocessors.")
_THROTTLED = _family("throttled", "1 while its clock is held down for this reason.", "reason")


def gpu_gauges(live: Sequence[Manifest]) -> Iterator[Sample]:
    """For the live recordings of one target, without that label."""
    by_index: dict[int, list[GpuState]] = {}
    for manifest in sorted(live, key=lambda manifest: manifest.updated_ns):
        for state in manifest.gpus[:_MAX_GPUS]:
            by_index.setdefault(state.index, []).append(state)
    for index, states in sorted(by_index.items())[:_MAX_GPUS]:
        latest, held = states[-1], [s.job_bytes for s in states if s.job_bytes is not None]
        for family, value in (
            (_UTILIZATION, latest.utilization),
            (_USED, latest.used_bytes),
            (_CAPACITY, latest.total_bytes),
            (_HELD, sum(held) if len(held) == len(states) else None),
            (_CLOCK, latest.clock_mhz and latest.clock_mhz * 10**6),
        ):
            if value is not None:
                yield family, (str(index),), value
        if latest.throttled is not None:
            for reason in THROTTLE_REASONS:
                yield _THROTTLED, (str(index), reason), int(reason in latest.throttled)
