"""The lanes of the GPUs in a range of time: what each stream ran, and when nothing did."""

from typing import Any

from tracer.analysis.common.scratch import Scratch
from tracer.analysis.device.usage import idle_stretches
from tracer.analysis.device.work import RAN, ROLE, ROLES, Work, has_device_time, lost_stretches
from tracer.analysis.timeline.details import span_details
from tracer.analysis.timeline.types import (
    LABEL_LENGTH,
    DeviceLane,
    DeviceLaneTimeline,
    DeviceTimeline,
    Label,
    SpanDetails,
)
from tracer.store.attrs import attribute
from tracer.store.reader import Reader

_MAX_LANES = 2_000
_MAX_ROWS = 30_000
_COARSENINGS = 4
# As devices.js writes them.
_IDLE_TITLES = {
    "late": "idle: the host was late",
    "queued": "idle: work was queued",
    "idle": "idle",
}
_LANE = "recording, pid, coalesce(device, -1), stream::VARCHAR"


def device_lanes(reader: Reader) -> list[DeviceLane]:
    """Each device's own lane, and then those of its streams."""
    if not has_device_time(reader):
        return []
    rows = reader.rows(
        f"""SELECT {_LANE} FROM (
                SELECT recording, pid, device, unnest([NULL, coalesce(stream, -1)]) AS stream
                FROM (SELECT DISTINCT recording, pid, device, stream FROM device_activity
                      WHERE {RAN}))
            GROUP BY recording, pid, device, stream
            ORDER BY recording, pid, device, stream NULLS FIRST LIMIT {_MAX_LANES}"""
    )
    return [DeviceLane(*row) for row in rows]


def is_shown(hidden_kinds: frozenset[str], shortest_ns: int) -> str:
    """SQL for the rows of `device_activity` that the page's filters let through."""
    roles = [role for role in ROLES if role not in hidden_kinds]
    return f"{RAN} AND list_contains({roles}, {ROLE}) AND end_ns - start_ns >= {shortest_ns:d}"


def launch_times(reader: Reader, start_ns: int, end_ns: int) -> tuple[int, int]:
    """The first and the last launch of what ran in a range."""
    ((first_ns, last_ns),) = reader.rows(
        f"""SELECT min(launch_ns), max(launch_ns) FROM device_activity
            WHERE {_in_view(start_ns, end_ns)}"""
    )
    return first_ns or 0, last_ns or 0


def device_timeline(
    reader: Reader, start_ns: int, end_ns: int, buckets: int, shown: str = RAN
) -> DeviceTimeline:
    """What is shorter than a bucket is merged with its like in that bucket.

    Idle time is that of all work, whatever is `shown`. A selection thus has none.
    """
    timeline = DeviceTimeline(str(start_ns), [], [], complete=True)
    if not has_device_time(reader):
        return timeline
    with Scratch(reader) as scratch:
        items = _items(scratch, start_ns, end_ns, shown)
        resolution_ns = max((end_ns - start_ns) // buckets, 1)
        for doubling in range(_COARSENINGS + 1):
            rows = reader.rows(_merged(items, start_ns, resolution_ns << doubling))
            if len(rows) <= _MAX_ROWS:
                break
    timeline.complete = len(rows) <= _MAX_ROWS
    lanes: dict[tuple[Any, ...], DeviceLaneTimeline] = {}
    labels: dict[Label, int] = {}
    for row in rows[:_MAX_ROWS]:
        key, (start, end, count, busy, longest) = row[:4], row[4:]
        label = Label(longest["role"], longest["name"] or "", short=longest["short"])
        if key not in lanes:
            lanes[key] = DeviceLaneTimeline(key[0], key[1], key[2], key[3], [])
        number = labels.setdefault(label, len(labels))
        lanes[key].runs.append((start, end, count, busy, number, longest["tid"], longest["launch"]))
    timeline.lanes, timeline.labels = list(lanes.values()), list(labels)
    return timeline


def launch_details(reader: Reader, tid: int, time_ns: int) -> SpanDetails | None:
    """The innermost span of a thread around a launch, in the reader's first recording."""
    found = reader.rows(
        """SELECT id FROM spans WHERE recording = 0 AND tid = $tid AND kind <> 'gap'
           AND start_ns <= $time_ns AND end_ns >= $time_ns
           ORDER BY start_ns DESC, depth DESC LIMIT 1""",
        tid=tid,
        time_ns=time_ns,
    )
    return span_details(reader, found[0][0]) if found else None


def _in_view(start_ns: int, end_ns: int) -> str:
    return f"end_ns >= {start_ns:d} AND start_ns <= {end_ns:d}"


def _items(scratch: Scratch, start_ns: int, end_ns: int, shown: str) -> str:
    """Select all that is drawn. Idle and unknown time have no stream."""
    in_view = _in_view(start_ns, end_ns)
    runs = f"""SELECT recording, pid, device, coalesce(stream, -1) AS stream, start_ns, end_ns, tid,
                      launch_ns, {ROLE} AS role, name, attrs
               FROM device_activity WHERE {shown} AND {in_view}"""
    if scratch.reader.is_narrowed:
        return runs
    # An idle stretch at an edge begins or ends with something beyond it.
    beyond = " OR ".join(
        f"""{edge} IN (SELECT {nearest}({edge}) FROM device_activity WHERE {RAN} AND {edge} {side}
                       GROUP BY recording, pid, device)"""
        for edge, nearest, side in (
            ("end_ns", "max", f"< {start_ns:d}"),
            ("start_ns", "min", f"> {end_ns:d}"),
        )
    )
    work = Work(scratch, f"({in_view} OR {beyond})")
    return f"""
        FROM (
            {runs}
            UNION ALL BY NAME
            {_idle(work)}
            UNION ALL BY NAME
            SELECT *, 'lost' AS role FROM ({lost_stretches(scratch.reader)})
            JOIN (SELECT DISTINCT recording, pid, device FROM {work.activity})
            USING (recording, pid)
        ) WHERE {in_view}"""


def _idle(work: Work) -> str:
    return f"""SELECT recording, pid, device, since_ns AS start_ns, until_ns AS end_ns, tid,
                      launch_ns,
                      CASE WHEN 2 * late_ns > until_ns - since_ns THEN 'late'
                           WHEN late_ns NOT NULL THEN 'queued' ELSE 'idle' END AS role
               FROM {idle_stretches(work)}"""


def idle_time_titled(scratch: Scratch, text: str) -> str | None:
    """Select, in the shape of spans, the idle stretches that have this text in their title."""
    roles = [role for role, title in _IDLE_TITLES.items() if text in title]
    if not roles or not has_device_time(scratch.reader):
        return None
    return f"""SELECT recording, hash(pid, device) % 1000000007 AS id, pid, pid AS tid,
                      role AS name, start_ns, end_ns
               FROM ({_idle(Work(scratch))}) WHERE list_contains({roles}, role)"""


def _merged(items: str, origin_ns: int, resolution_ns: int) -> str:
    short_name = attribute("short_name").replace("attrs", "longest.attrs")
    return f"""
        SELECT {_LANE}, first_ns - {origin_ns:d}, last_ns - {origin_ns:d}, items, ns::BIGINT,
               {{role: longest.role, name: left(longest.name, {LABEL_LENGTH}), tid: longest.tid,
                 short: left({short_name}, {LABEL_LENGTH}),
                 launch: longest.launch_ns - {origin_ns:d}}}
        FROM (
            SELECT recording, pid, device, stream, min(start_ns) AS first_ns,
                   max(end_ns) AS last_ns, count(*) AS items, sum(end_ns - start_ns) AS ns,
                   arg_max({{role: role, name: name, attrs: attrs, tid: tid, launch_ns: launch_ns}},
                           end_ns - start_ns) AS longest
            FROM ({items})
            GROUP BY recording, pid, device, stream, role = 'lost',
                     if(end_ns - start_ns >= {resolution_ns:d}, -start_ns,
                        start_ns // {resolution_ns:d})
            ORDER BY recording, pid, device, first_ns LIMIT {_MAX_ROWS + 1}
        ) ORDER BY first_ns"""
