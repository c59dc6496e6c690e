"""The `steps` table as analyses want it."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from tracer.store.reader import Reader
from tracer.store.schema import STEP_IS_RANGE

_MIN_UNSLOWED, _MIN_UNSLOWED_SHARE = 3, 0.2

_WITHOUT_LOST_SPANS = """
    SELECT steps.* REPLACE (traced AND (gaps.start_ns < steps.end_ns) IS NOT true AS traced)
    FROM steps ASOF LEFT JOIN (FROM spans WHERE kind = 'gap') AS gaps
    ON steps.recording = gaps.recording AND steps.pid = gaps.pid AND steps.start_ns < gaps.end_ns
"""
_IS_TIMED = "end_ns > start_ns AND index NOT NULL"
_SERIES = "if(marker_place IS NULL, '', marker)"
_OWNER = f"hash(concat(recording, ' ', pid, ' ', {_SERIES}))"


class _Conditions(NamedTuple):
    """SQL that tests a single step. It names markers by their hash, since they are untrusted."""

    is_main: str = "false"
    counts: str = "false"
    by_thread: str = "false"


# A reader never changes. Without these, each query would need a window over all steps.
_conditions: WeakKeyDictionary[Reader, _Conditions] = WeakKeyDictionary()


def job_steps(reader: Reader, *, check_gaps: bool = False) -> str:
    """Return a subquery of all steps, with four more columns.

    - `ns`: the duration.
    - `is_main`: its marker is the one that has most of the time. A loop that sets a model up has
      another.
    - `counts`: it is a main step, and belongs in statistics. Those that our probes slowed do not,
      unless nearly all were.
    - `by_thread`: the steps of its process belong to single threads, as requests do. Otherwise all
      threads of the process work on the same step.

    With `check_gaps`, which reads the spans, a step that has a gap in it is not `traced`.
    """
    if reader not in _conditions:
        _conditions[reader] = _find_conditions(reader)
    is_main, counts, by_thread = _conditions[reader]
    is_whole = not check_gaps and all(recording.is_whole for recording in reader.stored)
    steps = "steps" if is_whole or not reader.segments["steps"] else f"({_WITHOUT_LOST_SPANS})"
    return f"""(
        SELECT *, end_ns - start_ns AS ns, {is_main} AS is_main, {counts} AS counts,
               {by_thread} AS by_thread
        FROM {steps} WHERE {_IS_TIMED}
    )"""


def _find_conditions(reader: Reader) -> _Conditions:
    if not reader.segments["steps"]:
        return _Conditions()
    rows = reader.rows(
        f"""
        SELECT series NOT NULL, hash(series), sum(steps), sum(unslowed),
               list(owner) FILTER (by_thread)
        FROM (SELECT {_SERIES} AS series, {_OWNER} AS owner, sum(end_ns - start_ns) AS ns,
                     count(*) AS steps, count(*) FILTER (NOT slowed) AS unslowed,
                     bool_or({STEP_IS_RANGE}) OR min(tid) <> max(tid) AS by_thread
              FROM steps WHERE {_IS_TIMED} GROUP BY series, owner)
        GROUP BY series ORDER BY sum(ns) DESC, series
        """
    )
    if not rows:
        return _Conditions()
    is_named, series, steps, unslowed, _ = rows[0]
    is_main = f"(hash({_SERIES}) = {series:d}::UBIGINT)" if is_named else "false"
    has_enough = unslowed >= max(_MIN_UNSLOWED, _MIN_UNSLOWED_SHARE * steps)
    owners = ", ".join(f"{owner:d}::UBIGINT" for *_, listed in rows for owner in listed or ())
    return _Conditions(
        is_main,
        counts=f"({is_main} AND slowed IS false)" if has_enough else is_main,
        by_thread=f"({_OWNER} IN ({owners}))" if owners else "false",
    )


def in_steps(rows: str, steps: str, time: str, *, keep_others: bool = False) -> str:
    """Select `rows` that lie in a step of their own thread, with its `index`, `step_ns` and
    `step_counts`. With `keep_others` the rest are selected too, and have nulls there.

    `time` is the column by which a row is placed. Where a thread's steps overlap, as those of
    coroutines do, a row goes to the latest that has begun.
    """
    inside = f"rows.{time} < steps.end_ns"
    return f"""
        SELECT rows.*, if({inside}, steps.index, NULL) AS index,
               if({inside}, steps.ns, NULL) AS step_ns,
               if({inside}, steps.counts, NULL) AS step_counts
        FROM ({rows}) AS rows ASOF {"LEFT" if keep_others else ""} JOIN ({steps}) AS steps
        ON rows.recording = steps.recording AND rows.tid = steps.tid
           AND rows.{time} >= steps.start_ns
        WHERE {keep_others} OR {inside}
    """
