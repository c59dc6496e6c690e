"""The rows of `report --by kernel`, from the device's own records."""

from tracer.analysis.device.work import SITES, Work


def kernel_runs(work: Work) -> str:
    """Select the kernels that ran, in the columns of the kernel report's table of launches.

    `ns` is the host's time in the launches. A graph's replay gives its kernels equal shares.
    """
    return f"""
        SELECT recording, 'launch' AS kind, coalesce(name, '') AS name, short_name,
               false AS captured, backward, file, line, source, count(*) AS calls,
               sum(share_ns)::BIGINT AS ns, sum(runs.ns) AS device_ns
        FROM (SELECT *, nullif(host_ns, 0) / count(*) OVER (PARTITION BY recording, tid, launch_ns)
                            AS share_ns
              FROM {work.placed} WHERE kind = 'kernel') AS runs
             LEFT JOIN {SITES} USING (recording, stack_id)
        GROUP BY ALL
    """
