"""The ranks of a job, side by side."""

from tracer.analysis.common.calls import HAS_DURATION
from tracer.analysis.common.summary import summarize
from tracer.analysis.distributed.collectives import collectives_by_rank
from tracer.analysis.reports.results.ranks import RankReport, RankRow
from tracer.store.frames import place
from tracer.store.reader import Reader


def report_ranks(reader: Reader, limit: int | None) -> RankReport:
    """A row is the rank's own process: the one that makes collective calls, or else the first."""
    summary = summarize(reader)
    collectives = {(each.recording, each.pid): each for each in collectives_by_rank(reader)}
    rows: dict[tuple[int, int], RankRow] = {}
    seen: dict[tuple[int, int], RankRow] = {}
    for process in sorted(summary.processes, key=lambda p: (p.recording, p.pid) not in collectives):
        own = collectives.get(key := (process.recording, process.pid))
        if (rank := process.rank if own is None or own.rank is None else own.rank) is None:
            continue
        if own is None and (first := seen.get((process.recording, rank))):
            first.other_processes += 1
            continue
        rows[key] = row = RankRow(
            rank, process.recording, process.host, process.pid, process.coverage
        )
        seen.setdefault((process.recording, rank), row)
        if own:
            row.collectives, row.collective_bytes = own.calls, own.bytes
            row.waited_ns, row.matched, row.last, row.late_ns = (
                own.waited_ns,
                own.matched,
                own.last,
                own.late_ns,
            )
    _add_operators(reader, rows)
    _add_samples(reader, rows)
    ordered = sorted(rows.values(), key=lambda row: (row.rank, row.recording, row.pid))
    return RankReport(summary, ordered[:limit], len(ordered) - len(ordered[:limit]))


def _add_operators(reader: Reader, rows: dict[tuple[int, int], RankRow]) -> None:
    for recording, pid, calls, time_ns in reader.rows(
        f"""SELECT recording, pid, count(*), sum(self_ns) FILTER ({HAS_DURATION})
            FROM spans WHERE kind = 'op' GROUP BY ALL"""
    ):
        if row := rows.get((recording, pid)):
            row.operator_calls, row.operator_ns = calls, time_ns


def _add_samples(reader: Reader, rows: dict[tuple[int, int], RankRow]) -> None:
    """Of the main thread. Its hottest line is where it spent most time in one state."""
    for recording, pid, state, file, line, source, time_ns in reader.rows(
        """SELECT recording, pid, state, file, line, max(source), sum(ns) AS ns
           FROM (SELECT recording, pid, state, stack_id, sum(weight_ns) AS ns FROM samples
                 WHERE tid = pid AND state NOT NULL AND weight_ns > 0 GROUP BY ALL)
                LEFT JOIN stacks USING (recording, stack_id)
                LEFT JOIN (SELECT *, frame_id AS site_id FROM frames) USING (recording, site_id)
           GROUP BY recording, pid, state, file, line ORDER BY ns DESC"""
    ):
        if row := rows.get((recording, pid)):
            row.states_ns[state] = row.states_ns.get(state, 0) + time_ns
            if file and row.place is None:
                row.place, row.source = place(file, line), source and source.strip()
