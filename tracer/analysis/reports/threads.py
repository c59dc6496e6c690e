"""Sampled time by thread."""

from tracer.analysis.common.idle import judged_samples
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.summary import summarize
from tracer.analysis.reports.results.threads import FunctionShare, ThreadReport, ThreadRow
from tracer.store.reader import Reader

_TOP_FUNCTIONS = 3

ThreadKey = tuple[int, int, int]  # recording, pid, tid


def known_threads(reader: Reader) -> dict[ThreadKey, ThreadRow]:
    """Each thread as it was last described, with no samples counted yet."""
    return {
        (recording, pid, tid): ThreadRow(recording, pid, tid, name, 0, {}, cpu_ns, io_ns, [])
        for recording, pid, tid, name, cpu_ns, io_ns in reader.rows(
            """SELECT DISTINCT ON (recording, pid, tid)
                      recording, pid, tid, name, cpu_delay_ns, io_delay_ns
               FROM threads WHERE pid NOT NULL AND tid NOT NULL ORDER BY time_ns DESC"""
        )
    }


def sampled_threads(reader: Reader) -> dict[ThreadKey, ThreadRow]:
    threads = known_threads(reader)
    if reader.within:
        _keep_delays_within(reader, threads, reader.within)
    for recording, pid, tid, state, time_ns in reader.rows(
        """SELECT recording, pid, tid, state, sum(weight_ns) AS ns FROM samples
           WHERE pid NOT NULL AND tid NOT NULL AND state NOT NULL AND weight_ns > 0
           GROUP BY ALL ORDER BY ns DESC"""
    ):
        unnamed = ThreadRow(recording, pid, tid, None, 0, {}, None, None, [])
        thread = threads.setdefault((recording, pid, tid), unnamed)
        thread.states_ns[state] = time_ns
        thread.sampled_ns += time_ns
    return threads


def _keep_delays_within(
    reader: Reader, threads: dict[ThreadKey, ThreadRow], within: tuple[int, int]
) -> None:
    """The delays are running totals. What one gained between two readings is spread evenly."""
    for name in ("cpu_delay_ns", "io_delay_ns"):
        for *key, delay_ns in reader.rows(
            f"""SELECT recording, pid, tid, coalesce(sum(
                           greatest(ns - before_ns, 0) / (time_ns - since_ns)
                           * greatest(least(time_ns, $last) - greatest(since_ns, $first), 0)
                       ) FILTER (time_ns > since_ns), 0)::BIGINT
                FROM (SELECT *, {name} AS ns, lag(ns) OVER thread AS before_ns,
                             lag(time_ns) OVER thread AS since_ns
                      FROM threads WHERE ns NOT NULL AND pid NOT NULL AND tid NOT NULL
                      WINDOW thread AS (PARTITION BY recording, pid, tid ORDER BY time_ns))
                GROUP BY ALL""",
            first=within[0],
            last=within[1],
        ):
            setattr(threads[key[0], key[1], key[2]], name, delay_ns)


def report_threads(reader: Reader, limit: int | None) -> ThreadReport:
    threads = sampled_threads(reader)
    for recording, pid, tid, *function in reader.rows(
        f"""
        SELECT recording, pid, tid, function, library, sum(weight_ns) AS ns
        FROM samples WHERE state = 'running' AND weight_ns > 0
        GROUP BY recording, pid, tid, function, library
        QUALIFY row_number() OVER (
            PARTITION BY recording, pid, tid ORDER BY ns DESC, function, library
        ) <= {_TOP_FUNCTIONS}
        ORDER BY ns DESC, function, library
        """
    ):
        if thread := threads.get((recording, pid, tid)):
            thread.functions.append(FunctionShare(*function))
    with Scratch(reader) as scratch:
        for recording, pid, tid, idle_ns in reader.rows(
            f"""SELECT recording, pid, tid, sum(weight_ns) FROM {judged_samples(scratch)}
                WHERE idle AND weight_ns > 0 GROUP BY ALL"""
        ):
            if thread := threads.get((recording, pid, tid)):
                thread.idle_ns = idle_ns
    summary = summarize(reader)
    if reader.within and any(row.cpu_delay_ns or row.io_delay_ns for row in threads.values()):
        summary.notes.append("Delays are read every few seconds, and spread evenly in between.")
    rows = sorted(
        (row for row in threads.values() if row.sampled_ns or not reader.is_picked),
        key=lambda row: (row.states_ns.get("blocked", 0) - row.sampled_ns, row.pid, row.tid),
    )
    shown = rows[:limit]
    return ThreadReport(summary, shown, len(rows) - len(shown))
