"""Reads the GPUs that given processes use, from NVIDIA's management library."""

import functools
import logging
import threading
import time
from collections.abc import Callable, Collection
from types import ModuleType
from typing import Any, NamedTuple

_INTERVAL_S = 1.0
_WANTED_FOR_S = 10  # after it was last asked for
# The bits of nvmlClocksEventReasons that slow a busy GPU. The others are settings, or idleness.
_THROTTLE_BITS = {"power": 0x4 | 0x80, "thermal": 0x20 | 0x40, "hardware": 0x8}

_log = logging.getLogger(__name__)


class GpuReading(NamedTuple):
    """One GPU at one moment. What NVML cannot tell, as much under MIG, is None."""

    time_ns: int
    gpu: int  # as nvidia-smi numbers it, whatever CUDA_VISIBLE_DEVICES says
    uuid: str | None
    name: str | None
    utilization: float | None  # the share of the last moments in which any process's kernel ran
    used_bytes: int | None
    total_bytes: int | None
    clock_mhz: int | None
    throttled: tuple[str, ...] | None  # keys of _THROTTLE_BITS
    processes: dict[int, int | None]  # the bytes that each wanted process holds on it


class Nvml:
    """Reads on a thread of its own, since NVML takes seconds to start and hangs on a sick GPU."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._wanted: dict[int, float] = {}  # pids, and until when
        self._is_reading = False
        self._latest: list[GpuReading] = []
        self.failure: str | None = None  # why NVML did not start, on a host that has it

    def latest(self, pids: Collection[int]) -> list[GpuReading]:
        """The last readings of these processes' GPUs. The first call has none."""
        with self._lock:
            self._wanted |= dict.fromkeys(pids, time.monotonic() + _WANTED_FOR_S)
            if not self._is_reading:
                self._is_reading = True
                threading.Thread(target=self._run, name="nvml", daemon=True).start()
        return [each for each in self._latest if not each.processes.keys().isdisjoint(pids)]

    def _run(self) -> None:
        import pynvml

        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            _log.debug("NVML did not start", exc_info=True)
            if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
                self.failure = f"'{error}'"
            return
        while True:
            with self._lock:
                now = time.monotonic()
                self._wanted = {pid: until for pid, until in self._wanted.items() if until > now}
                if not (pids := set(self._wanted)):
                    # An open handle keeps a GPU from being reset, and the driver from unloading.
                    self._is_reading, self._latest = False, []
                    break
            self._latest = read_gpus(pynvml, pids)
            time.sleep(_INTERVAL_S)
        _asking(pynvml)(pynvml.nvmlShutdown)


@functools.cache
def shared_nvml() -> Nvml:
    """The one reader that all sessions of a process use."""
    return Nvml()


def _asking(nvml: ModuleType) -> Callable[..., Any]:
    def ask(function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return function(*arguments)
        except (nvml.NVMLError, UnicodeDecodeError) as error:
            _log.debug("%s gave %s", function.__name__, error)
            return None

    return ask


def read_gpus(nvml: ModuleType, pids: Collection[int]) -> list[GpuReading]:
    """`nvml` is pynvml, started."""
    ask, readings = _asking(nvml), []
    for index in range(ask(nvml.nvmlDeviceGetCount) or 0):
        gpu = ask(nvml.nvmlDeviceGetHandleByIndex, index)
        running = (gpu and ask(nvml.nvmlDeviceGetComputeRunningProcesses, gpu)) or []
        if not (own := {each.pid: each.usedGpuMemory for each in running if each.pid in pids}):
            continue
        rates = ask(nvml.nvmlDeviceGetUtilizationRates, gpu)
        memory = ask(nvml.nvmlDeviceGetMemoryInfo, gpu, nvml.nvmlMemory_v2)
        memory = memory or ask(nvml.nvmlDeviceGetMemoryInfo, gpu)
        bits = ask(nvml.nvmlDeviceGetCurrentClocksThrottleReasons, gpu)
        reasons = (name for name, mask in _THROTTLE_BITS.items() if bits & mask)
        readings.append(
            GpuReading(
                time_ns=time.monotonic_ns(),
                gpu=index,
                uuid=ask(nvml.nvmlDeviceGetUUID, gpu),
                name=ask(nvml.nvmlDeviceGetName, gpu),
                utilization=rates.gpu / 100 if rates and rates.gpu <= 100 else None,
                used_bytes=memory.used if memory else None,
                total_bytes=memory.total if memory else None,
                clock_mhz=ask(nvml.nvmlDeviceGetClockInfo, gpu, nvml.NVML_CLOCK_SM),
                throttled=None if bits is None else tuple(reasons),
                processes=own,
            )
        )
    return readings
