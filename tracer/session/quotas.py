"""How much of what an event loop's sessions share may go to one of them."""

import math
from dataclasses import dataclass

from tracer.capture.abi import const
from tracer.capture.maps import MAX_SITES


@dataclass(frozen=True, kw_only=True)
class Quotas:
    """Limits for each session. The defaults are the kernel side's own, which suit a single one.

    A user is one who is not root, and for whom a daemon traces.
    """

    processes_each: int = const.MAX_PROCESSES
    processes_each_user: int = const.MAX_PROCESSES
    processes_all_users: int = const.MAX_PROCESSES
    processes_kept_for_newcomers: int = 0  # only a session that has none yet gets one of these
    sites_each: int = MAX_SITES
    sites_all_users: int = MAX_SITES
    # Numbers are never reused. Beyond `MAX_FUNCTIONS`, functions share their `used` flags: two
    # with one flag merely go into windows together, but their calls cannot be counted.
    function_numbers: int = const.MAX_FUNCTIONS
    planning_wait_s: float = math.inf  # for which the event loop stands still for new plans
    planning_cpu_s: float | None = None  # for one file
    decoding_cpu_s: float | None = None  # for one batch of records
