"""Keeps the `gpus` table and the manifest's latest readings current."""

from collections.abc import Callable, Iterable
from typing import Any

from tracer.correlate import columns
from tracer.model import notes
from tracer.probes.cuda.driver import FILE_PREFIX
from tracer.session.tracee import Tracee
from tracer.store.gpus import GpuState
from tracer.store.manifest import Manifest
from tracer.target.nvml import GpuReading, shared_nvml

_STALE_NS = 10 * 10**9


class GpuWatch:
    """Records NVML's readings of the GPUs that a session's processes use."""

    def __init__(
        self,
        manifest: Manifest,
        append: Callable[[str, Any], None],
        note: Callable[[notes.Note], None],
    ) -> None:
        self._manifest = manifest
        self._append = append
        self._note = note
        self._written_ns = 0

    def poll(self, tracees: Iterable[Tracee], now: int) -> None:
        users = [tracee for tracee in tracees if tracee.view.file_named(FILE_PREFIX)]
        # In a container, NVML names a process by its pid on the host or by the one that we see.
        by_pid = {each.process.pid: each for each in users}
        by_pid |= {each.shared.kernel_pid: each for each in users}
        readings = shared_nvml().latest(by_pid) if users else []
        if users and (failure := shared_nvml().failure):
            self._note(notes.GpusUnread(failure))
        states, rows = [], []
        for reading in (each for each in readings if now - each.time_ns < _STALE_NS):
            held = [(by_pid[pid], size) for pid, size in reading.processes.items() if pid in by_pid]
            sizes = [size for _, size in held if size is not None]
            states.append(_state(reading, sum(sizes) if len(sizes) == len(held) else None))
            if reading.time_ns > self._written_ns:
                rows += [self._row(reading, tracee, size) for tracee, size in held]
        self._manifest.gpus = states
        if rows:
            self._written_ns = max(reading.time_ns for reading in readings)
            self._append("gpus", columns.rows("gpus", rows))

    def _row(self, reading: GpuReading, tracee: Tracee, size: int | None) -> dict[str, object]:
        return {
            **reading._asdict(),
            "time_ns": reading.time_ns + self._manifest.clock_offset_ns,
            "host": self._manifest.host,
            "pid": tracee.process.pid,
            "rank": tracee.view.rank,
            "process_bytes": size,
            "throttled": None if reading.throttled is None else ",".join(reading.throttled),
        }


def _state(reading: GpuReading, job_bytes: int | None) -> GpuState:
    return GpuState(
        reading.gpu,
        reading.utilization,
        reading.used_bytes,
        reading.total_bytes,
        job_bytes,
        reading.clock_mhz,
        None if reading.throttled is None else list(reading.throttled),
    )
