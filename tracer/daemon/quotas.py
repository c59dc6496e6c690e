"""The daemon's quotas, which keep one target or one user from crowding out the others."""

from tracer.capture.abi import const
from tracer.capture.maps import MAX_SITES
from tracer.session.quotas import Quotas

QUOTAS = Quotas(
    processes_each=const.MAX_PROCESSES // 2,
    processes_each_user=const.MAX_PROCESSES * 3 // 8,
    processes_all_users=const.MAX_PROCESSES // 2,
    processes_kept_for_newcomers=const.MAX_PROCESSES // 8,
    sites_each=MAX_SITES // 4,
    sites_all_users=MAX_SITES // 2,
    function_numbers=2**32,
    planning_wait_s=0.02,
    planning_cpu_s=60,
    decoding_cpu_s=20,
)
