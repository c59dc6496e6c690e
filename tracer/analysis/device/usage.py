"""How busy each device was, and with what."""

from tracer.analysis.device.results import DeviceRow
from tracer.analysis.device.work import ROLE, Work, lost_stretches

_LAUNCH_LATENCY_NS = 100_000  # work that begins later than this was held up on the device


def _reached(condition: str) -> str:
    return f"max(if({condition}, end_ns, NULL)) OVER before"


def _union(condition: str) -> str:
    """SQL for the part of a row that no earlier row which meets the condition has covered."""
    return f"if({condition}, greatest(end_ns - greatest(start_ns, {_reached(condition)}), 0), 0)"


def _in_order(work: Work) -> str:
    """The start of a query on `rows`: the activity, and each device's lost time within it."""
    return f"""
        WITH ran AS (
            SELECT recording, pid, device, rank, kind, start_ns, end_ns, tid, launch_ns,
                   {ROLE} AS role
            FROM {work.activity}
        ), extents AS (
            SELECT recording, pid, device, min(start_ns) AS first_ns, max(end_ns) AS last_ns
            FROM ran GROUP BY ALL
        ), rows AS (
            FROM ran UNION ALL BY NAME
            SELECT recording, pid, device, 'lost' AS role, greatest(start_ns, first_ns) AS start_ns,
                   least(end_ns, last_ns) AS end_ns
            FROM ({lost_stretches(work.reader)}) JOIN extents USING (recording, pid)
            WHERE start_ns < last_ns AND end_ns > first_ns
        )"""


# Of rows that begin together, the one that was launched first ended the idle time.
_BEFORE = """WINDOW before AS (PARTITION BY recording, pid, device ORDER BY start_ns, launch_ns
                               ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"""


def device_usage(work: Work) -> list[DeviceRow]:
    """In the order of ranks, without the causes of idle time."""
    unions = {
        "covered": "true",
        "busy": "role <> 'lost'",
        "kernels": "kind = 'kernel'",
        **{role: f"role = '{role}'" for role in ("compute", "communication", "copy")},
    }
    added = ", ".join(f"{_union(condition)} AS {name}" for name, condition in unions.items())
    rows = work.reader.rows(
        f"""{_in_order(work)}
        SELECT max(rank), device, recording, pid, sum(busy), sum(compute), sum(kernels - compute),
               sum(busy - kernels), max(end_ns) - min(start_ns) - sum(covered), sum(covered - busy),
               sum(communication), sum(copy), count(*) FILTER (kind = 'kernel'),
               count(*) FILTER (kind = 'memcpy'), count(*) FILTER (kind = 'memset'),
               count(*) FILTER (role <> 'lost' AND launch_ns IS NULL)
        FROM (SELECT *, {added} FROM rows {_BEFORE})
        GROUP BY recording, pid, device ORDER BY 1, recording, pid, device"""
    )
    return [DeviceRow(*row) for row in rows]


def of_device(row: DeviceRow) -> str:
    """SQL for the rows of one device."""
    device = "IS NULL" if row.device is None else f"= {row.device:d}"
    return f"recording = {row.recording:d} AND pid = {row.pid:d} AND device {device}"


def idle_stretches(work: Work) -> str:
    """Make a table of the times in which a device ran nothing, with the launch that ended each.

    `late_ns` is how much of each passed before that launch, if there is a record of it.
    """
    return work.scratch.table(
        f"""{_in_order(work)}
        SELECT recording, pid, device, {_reached("true")} AS since_ns, start_ns AS until_ns, tid,
               launch_ns,
               CASE WHEN launch_ns <= since_ns THEN 0
                    WHEN until_ns - launch_ns > {_LAUNCH_LATENCY_NS} THEN launch_ns - since_ns
                    WHEN launch_ns NOT NULL THEN until_ns - since_ns END AS late_ns
        FROM rows {_BEFORE} QUALIFY since_ns < until_ns"""
    )
