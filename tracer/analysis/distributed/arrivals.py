"""Which `collective` spans of different processes are the same collective."""

from typing import NamedTuple

from tracer.analysis.common.scratch import Scratch
from tracer.analysis.frameworks import lookup
from tracer.analysis.frameworks.interface import Role
from tracer.store.frames import Frame
from tracer.store.reader import Reader

# In these, no rank can finish before every other has arrived.
SYNCHRONISING = ("all_reduce", "sparse_all_reduce", "all_gather", "barrier")


def _attribute(name: str, kind: str = "VARCHAR") -> str:
    return f"TRY_CAST(attrs ->> '{name}' AS {kind}) AS {name}"


_CALLS = f"""
    SELECT recording, id, link, pid, tid, rank, start_ns, end_ns, self_ns, status, name,
           coalesce(stack_id, link_stack_id) AS stack_id, {_attribute("backend")},
           {_attribute("operation")}, {_attribute("communicator")}, {_attribute("phase")},
           {_attribute("bytes", "BIGINT")},
           {_attribute("sequence", "BIGINT")}, {_attribute("group_rank", "INTEGER")},
           {_attribute("group_size", "INTEGER")}, {_attribute("default_group", "BOOLEAN")}
    FROM (SELECT * REPLACE (if(json_valid(attrs), attrs, NULL) AS attrs)
          FROM spans WHERE kind = 'collective')
    WHERE (attrs ->> 'graph') IS DISTINCT FROM 'captured'
"""

# A number comes round again when the job restarts, or in the recording of another job: `round`
# tells those apart, provided that each member was seen equally often.
_BY_SEQUENCE = """
    WITH runs AS (
        SELECT recording, link AS id, max(end_ns) AS finished_ns FROM {calls}
        WHERE phase = 'run' AND status = 'ok' GROUP BY ALL
    )
    SELECT recording, pid, tid, stack_id, backend, operation, 'sequence' AS matched_by,
           communicator, group_size, group_rank, sequence,
           row_number() OVER (member ORDER BY start_ns) AS round, count(*) OVER member AS rounds,
           start_ns AS arrived_ns, finished_ns
    FROM {calls} LEFT JOIN runs USING (recording, id)
    WHERE sequence NOT NULL AND communicator NOT NULL AND group_rank NOT NULL AND group_size > 1
    WINDOW member AS (PARTITION BY backend, communicator, group_size, sequence, group_rank)
"""

# NCCL's calls carry no number, and a communicator is only an address. Counting is sound only if no
# call can have been missed, each rank has one communicator, and all made the same calls.
_BY_ORDER = """
    WITH calls AS (
        SELECT c.*, m.rank AS member,
               list_contains($whole::BIGINT[], (recording::BIGINT << 32) + pid) AS is_whole,
               row_number() OVER (PARTITION BY recording, pid ORDER BY start_ns) AS position
        FROM {calls} c JOIN {members} m USING (recording, pid)
        WHERE backend = 'nccl' AND operation NOT IN ('send', 'recv')
    ), verdict AS (
        SELECT count(DISTINCT member) AS ranks, bool_and(is_whole) AS are_whole,
               count(DISTINCT (recording, pid, communicator)) AS communicators
        FROM calls
    ), disagreements AS (
        SELECT position FROM calls GROUP BY position HAVING count(DISTINCT (operation, bytes)) > 1
    )
    SELECT recording, pid, tid, stack_id, backend, operation, 'order', '', ranks, member,
           position, 1, 1, start_ns, NULL
    FROM calls, verdict
    WHERE are_whole AND communicators = ranks AND NOT EXISTS (FROM disagreements)
"""


class Matched(NamedTuple):
    """The names of the tables that matching makes."""

    calls: str  # every `collective` span, with its attributes as columns
    members: str  # recording, pid and rank of each process that made one
    arrivals: str  # a row for each rank at each matched collective


def _members(scratch: Scratch, calls: str) -> str:
    listed = [
        (index, process)
        for index, recording in enumerate(scratch.reader.recordings)
        for process in recording.manifest.processes
    ]
    return scratch.table(
        f"""
        WITH listed AS (
            SELECT unnest($recordings::INTEGER[]) AS recording, unnest($pids::INTEGER[]) AS pid,
                   unnest($ranks::INTEGER[]) AS listed_rank
        )
        SELECT recording, pid,
               coalesce(max(group_rank) FILTER (default_group), max(rank), max(listed_rank)) AS rank
        FROM {calls} LEFT JOIN listed USING (recording, pid) GROUP BY ALL
        """,
        recordings=[index for index, _ in listed],
        pids=[process.pid for _, process in listed],
        ranks=[process.rank for _, process in listed],
    )


def _seen_whole(reader: Reader, calls: str) -> list[int]:
    """The processes that have no gap once the framework is imported, as `recording << 32 | pid`."""
    if not reader.rows(f"SELECT 1 FROM {calls} WHERE backend = 'nccl' LIMIT 1"):
        return []
    modules = reader.rows("SELECT DISTINCT file FROM frames WHERE function = '<module>'")
    frames = (Frame(file, None, "<module>", False, None) for (file,) in modules)
    rows = reader.rows(
        """
        WITH importing AS (
            SELECT recording, stack_id
            FROM (SELECT recording, stack_id, unnest(frame_ids) AS frame_id FROM stacks)
            JOIN frames USING (recording, frame_id)
            WHERE list_contains($files::VARCHAR[], file) AND function = '<module>'
        ), imports AS (
            SELECT recording, pid, max(time_ns) AS imported_ns
            FROM samples SEMI JOIN importing USING (recording, stack_id) GROUP BY ALL
        ), gaps AS (
            SELECT recording, pid, max(end_ns) AS gap_ns FROM spans WHERE kind = 'gap' GROUP BY ALL
        )
        SELECT recording, pid FROM imports LEFT JOIN gaps USING (recording, pid)
        WHERE coalesce(gap_ns, 0) <= imported_ns
        """,
        files=[frame.file for frame in frames if lookup.plays(frame, Role.IMPORTS_FRAMEWORK)],
    )
    kept = [each.is_whole for each in reader.recordings]
    return [recording << 32 | pid for recording, pid in rows if kept[recording]]


def match_arrivals(scratch: Scratch) -> Matched:
    """Match the collective calls of all processes.

    Arrivals with the same `collective` belong together. Times are by each recording's own clock.
    A collective is left out unless every member that the recordings hold was seen to enter it.
    """
    calls = scratch.table(_CALLS)
    members = _members(scratch, calls)
    seen = f"({_BY_SEQUENCE}) UNION ALL ({_BY_ORDER})".format(calls=calls, members=members)
    arrivals = scratch.table(
        f"""
        WITH seen AS (
            SELECT *, count(DISTINCT group_rank) OVER
                          (PARTITION BY backend, communicator, group_size) AS recorded
            FROM ({seen})
        ), judged AS (
            SELECT *, hash(backend, communicator, group_size, sequence, round) AS collective,
                   count(*) OVER same = recorded AND recorded > 1
                   AND min(rounds) OVER same = max(rounds) OVER same
                   AND min(operation) OVER same IS NOT DISTINCT FROM max(operation) OVER same
                       AS is_complete,
                   operation IN {SYNCHRONISING} AND arrived_ns > min(finished_ns) OVER same_clock
                       AS is_impossible
            FROM seen
            WINDOW same AS (PARTITION BY backend, communicator, group_size, sequence, round),
                   same_clock AS (PARTITION BY backend, communicator, group_size, sequence, round,
                                               recording)
        )
        SELECT * EXCLUDE (round, rounds, is_complete, is_impossible)
        FROM judged JOIN {members} USING (recording, pid) WHERE is_complete
        QUALIFY NOT coalesce(bool_or(is_impossible) OVER (PARTITION BY collective), false)
        """,
        whole=_seen_whole(scratch.reader, calls),
    )
    return Matched(calls, members, arrivals)
