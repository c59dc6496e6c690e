"""Collectives across ranks and recordings: who waited, and who came last.

gloo's are matched by the number that gloo itself gives them, so a late attach or a pause in
tracing does no harm. NCCL's spans are enqueues in host time: they are matched by counting where
that is sound, and never say how long a device waited.
"""

from dataclasses import dataclass

from tracer.analysis.common.presence import has_spans
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.distributed.arrivals import Matched, match_arrivals
from tracer.analysis.distributed.clocks import clocks_from_arrivals
from tracer.store.reader import Reader


@dataclass
class RankCollectives:
    """One process that made collective calls. Figures are as observed, not scaled."""

    recording: int
    pid: int
    rank: int | None  # from gloo's default group, else from the environment
    backends: list[str]
    calls: int
    bytes: int | None  # of the calls whose size is known
    waited_ns: int | None  # blocked in gloo; None where that cannot be seen, as with NCCL
    matched: int  # calls that could be compared with those of the other ranks
    last: int  # of the matched, those that it entered last, by more than the clocks' likely error
    late_ns: int  # time for which half the group had arrived and it had not


def collectives_by_rank(reader: Reader) -> list[RankCollectives]:
    """Match the collectives of all processes, and sum them up in the order of their ranks."""
    if not has_spans(reader, "collective"):
        return []
    with Scratch(reader) as scratch:
        matched = match_arrivals(scratch)
        return sum_by_rank(reader, matched, compare_arrivals(scratch, matched))


def sum_by_rank(reader: Reader, matched: Matched, lateness: str) -> list[RankCollectives]:
    rows = reader.rows(
        f"""
        WITH own AS (
            SELECT recording, pid,
                   coalesce(list(DISTINCT backend ORDER BY backend) FILTER (backend NOT NULL), []),
                   count(*) FILTER (coalesce(phase, 'enqueue') = 'enqueue'
                                    OR operation IN ('send', 'recv')),
                   sum(bytes),
                   CASE WHEN bool_or(backend = 'gloo' AND phase NOT NULL)
                        THEN coalesce(sum(self_ns) FILTER (phase = 'wait'), 0) END
            FROM {matched.calls} GROUP BY ALL
        ), compared AS (
            SELECT recording, pid, count(*) AS matched, count(*) FILTER (is_last) AS was_last,
                   sum(added_ns) AS late_ns
            FROM {lateness} GROUP BY ALL
        )
        SELECT recording, pid, rank, own.* EXCLUDE (recording, pid), coalesce(matched, 0),
               coalesce(was_last, 0), coalesce(late_ns, 0)
        FROM {matched.members} JOIN own USING (recording, pid)
             LEFT JOIN compared USING (recording, pid)
        ORDER BY rank, recording, pid
        """
    )
    return [RankCollectives(*row) for row in rows]


def compare_arrivals(scratch: Scratch, matched: Matched) -> str:
    """Make a table of the arrivals whose clocks can be compared.

    It adds `is_last`; `late_ns`, after the middle rank and less the clocks' likely error; and
    `added_ns`, the part of that which no earlier collective of the process has counted, as DDP's
    buckets would.
    """
    clocks = clocks_from_arrivals(scratch.reader, matched.arrivals)
    return scratch.table(
        f"""
        WITH clocks AS (
            SELECT unnest($recordings::INTEGER[]) AS recording, unnest($ahead::BIGINT[]) AS ahead,
                   unnest($doubts::BIGINT[]) AS doubt
        ), aligned AS (
            SELECT *, arrived_ns - ahead AS aligned_ns
            FROM {matched.arrivals} JOIN clocks USING (recording)
        ), groups AS (
            SELECT collective, list(aligned_ns ORDER BY aligned_ns) AS times,
                   if(min(recording) = max(recording), 0, 2 * max(doubt)) AS doubt_ns
            FROM aligned GROUP BY collective
            HAVING min(recording) = max(recording) OR count(doubt) = count(*)
        ), marks AS (
            SELECT collective, doubt_ns, times[(len(times) + 1) // 2] AS middle_ns,
                   times[-2] AS second_ns FROM groups
        ), judged AS (
            SELECT aligned.* EXCLUDE (ahead, doubt, aligned_ns), doubt_ns,
                   aligned_ns > second_ns + doubt_ns AS is_last,
                   greatest(aligned_ns - middle_ns - doubt_ns, 0) AS late_ns
            FROM aligned JOIN marks USING (collective)
        )
        SELECT *, least(late_ns, arrived_ns - coalesce(lag(arrived_ns) OVER own, 0)) AS added_ns
        FROM judged WINDOW own AS (PARTITION BY recording, pid ORDER BY arrived_ns)
        """,
        recordings=list(range(len(clocks))),
        ahead=[clock.ahead_ns for clock in clocks],
        doubts=[clock.likely_error_ns for clock in clocks],
    )
