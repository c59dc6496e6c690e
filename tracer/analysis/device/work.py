"""Ties what the devices ran to the spans and Python lines that launched it."""

import functools

from tracer.analysis.common.scratch import Scratch
from tracer.analysis.frameworks import lookup
from tracer.model.kinds import Trait, having
from tracer.store.attrs import attribute
from tracer.store.reader import Reader

_MAX_DEPTH = 64
ROLE = f"""CASE WHEN kind <> 'kernel' THEN 'copy'
                WHEN regexp_matches(name, '{lookup.COMMUNICATION_KERNELS}') THEN 'communication'
                ELSE 'compute' END"""
ROLES = ("communication", "compute", "copy")
RAN = "kind <> 'lost' AND end_ns >= start_ns AND pid NOT NULL"
# Join it to rows that have a `recording` and a `stack_id`.
SITES = """(SELECT stacks.recording, stack_id, file, line, source FROM stacks JOIN frames
            ON frames.recording = stacks.recording AND frame_id = site_id)"""


def has_device_time(reader: Reader) -> bool:
    return bool(reader.segments["device_activity"])


def lost_stretches(reader: Reader) -> str:
    """Select (recording, pid, start_ns, end_ns) of the times for which rows may be missing."""
    holes = [
        f"UNION ALL SELECT {number}, {process.pid:d}, {hole.start_ns:d}, {hole.end_ns:d}"
        for number, recording in enumerate(reader.recordings)
        for hole in recording.holes
        if hole.table == "device_activity"
        for process in recording.manifest.processes
    ]
    return f"""SELECT recording, pid, start_ns, end_ns FROM device_activity
               WHERE kind = 'lost' AND end_ns >= start_ns {" ".join(holes)}"""


class Work:
    """Tables of device activity, each made when it is first used."""

    def __init__(self, scratch: Scratch, condition: str = "true") -> None:
        self.scratch, self.reader = scratch, scratch.reader
        self._condition = condition

    @functools.cached_property
    def activity(self) -> str:
        rows = f"(FROM device_activity AS activity WHERE {RAN} AND {self._condition})"
        # Picking them sorts the spans, which is not to be done for each query.
        return self.scratch.table(rows) if self.reader.is_picked else rows

    @functools.cached_property
    def around(self) -> str:
        """A row for each span around each launch: its columns, and `hops` from the innermost.

        A launch is a (recording, tid, launch_ns).
        """
        # Where spans begin together, the deepest must count as the latest.
        origin_ns = self.reader.started_ns
        columns = "id, parent, kind, start_ns, end_ns, stack_id, link_stack_id"
        scratch = self.scratch
        launches = scratch.table(
            f"""SELECT DISTINCT recording, tid, launch_ns FROM {self.activity}
                WHERE launch_ns NOT NULL"""
        )
        calls = f"""(FROM {self.reader.unpicked("spans")}
                     SEMI JOIN (SELECT DISTINCT recording, tid FROM {launches})
                     USING (recording, tid) WHERE kind <> 'gap')"""
        latest = scratch.table(
            f"""SELECT launches.*, id FROM {launches} AS launches ASOF JOIN (
                    SELECT recording, tid, id,
                           (start_ns - {origin_ns:d}) * 64 + least(depth, 63) AS position
                    FROM {calls}) AS begun
                ON launches.recording = begun.recording AND launches.tid = begun.tid
                   AND (launch_ns - {origin_ns:d}) * 64 + 63 >= position"""
        )
        climb = scratch.recursive(
            f"""SELECT recording, latest.tid, launch_ns, 0 AS hops, {columns}
                FROM {calls} JOIN {latest} AS latest USING (recording, id)""",
            lambda climb: (
                f"""
                SELECT recording, inside.tid, launch_ns, hops + 1, {columns} FROM {calls} JOIN (
                    SELECT recording, tid, launch_ns, hops, parent AS id FROM {climb}
                    WHERE hops < {_MAX_DEPTH} AND parent NOT NULL
                ) AS inside USING (recording, id)"""
            ),
        )
        scratch.drop(launches, latest)
        return f"""(SELECT * EXCLUDE (parent) FROM {climb}
                    WHERE launch_ns BETWEEN start_ns AND end_ns)"""

    @functools.cached_property
    def launches(self) -> str:
        """A row for each launch inside a span of a line, with the innermost one's `id`.

        Its `stack_id` is the line's that it is charged to: in a backward pass, the forward line's.
        """
        return self.scratch.table(
            f"""
            SELECT recording, tid, launch_ns, arg_min(id, hops) AS id,
                   arg_min(if(kind = 'launch', end_ns - start_ns, 0), hops) AS host_ns,
                   bool_or(kind = 'backward') AS backward,
                   coalesce(arg_min(link_stack_id, hops), arg_min_null(stack_id, hops)) AS stack_id
            FROM {self.around} WHERE kind NOT IN {having(Trait.WRAPS_LINES)} GROUP BY ALL
            """
        )

    @property
    def placed(self) -> str:
        """A subquery of the activity, with `ns`, `short_name` and what `launches` has."""
        return f"""(
            SELECT activity.*, end_ns - start_ns AS ns, id AS launch_id, host_ns, stack_id,
                   backward IS TRUE AS backward, coalesce(short_name, name, '') AS short_name
            FROM {self.activity} AS activity
                 LEFT JOIN {self.launches} USING (recording, tid, launch_ns)
                 LEFT JOIN (SELECT attrs, {attribute("short_name")} AS short_name
                            FROM (SELECT DISTINCT attrs FROM {self.activity})) USING (attrs)
        )"""

    @property
    def by_launch(self) -> str:
        """A subquery of the device time `ns` that each launch queued."""
        return f"""(SELECT recording, tid, launch_ns, sum(end_ns - start_ns) AS ns
                    FROM {self.activity} GROUP BY ALL)"""
