"""For how long attaching waits for plans, before the recording begins with samples alone."""

import math
import time

from tracer.model.options import TraceOptions
from tracer.session.quotas import Quotas

# With a warm cache, planning takes less CPU time than this, however loaded the host is.
_WARM_CPU_S = 0.8
_LONGEST_S = 10.0


class Patience:
    """Counts from when it is made."""

    def __init__(self, options: TraceOptions, quotas: Quotas) -> None:
        wait_s, cpu_s = quotas.planning_wait_s, math.inf
        if options.probes:  # one that cannot be had is an error only before the recording begins
            wait_s = max(wait_s, _LONGEST_S)
        elif options.budget_percent is not None:
            wait_s, cpu_s = min(wait_s, _LONGEST_S), _WARM_CPU_S
        self._until_s = time.monotonic() + wait_s
        self._until_cpu_s = time.process_time() + cpu_s

    def has_run_out(self) -> bool:
        return time.monotonic() > self._until_s or time.process_time() > self._until_cpu_s
