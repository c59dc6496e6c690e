"""Scales the calls that were traced up to all that were made, and bounds the result.

Calls are counted in *units*: the steps that were traced whole, or else the windows. The mean of the
units gives the estimate, and their scatter its bounds.
"""

from typing import Any

from tracer.analysis.common.results import Summary
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.steps.count import StepCount, count_steps
from tracer.analysis.steps.table import job_steps
from tracer.model import kinds
from tracer.model.kinds import ALWAYS, Trait
from tracer.store import format_1

IS_WINDOWED = f"(coalesce(tier, {format_1.TIER}) <> '{ALWAYS}')"
# Which coverage a span's count is scaled by, as a small integer. Select it as `scaled_by`.
SCALED_BY = f"""
    CASE WHEN kind IN {kinds.having(Trait.ONCE)} THEN 0
         WHEN {IS_WINDOWED} THEN 1
         WHEN kind IN {kinds.having(Trait.FREQUENT)} THEN 2 ELSE 0 END::TINYINT"""
# Selects the fields of an `Estimate` as a list, summed over rows of `Estimator.estimates`.
SUMMED = """if(bool_and(best NOT NULL OR unplaced IS NULL) AND count(best) > 0,
               [sum(best), sum(low), sum(high), sum(unplaced)], NULL)"""

# A job's pace in a window is not its pace outside, least of all where it competes for a CPU.
_TIME_DOUBT = 1.35
_MAX_STARVED = 0.8
_UNBROKEN_SHARE = 0.98
_OUTSIDE = -1  # the unit of a call that belongs to no request
_COLUMNS = {
    "recording": "INTEGER",
    "pid": "BIGINT",
    "windowed_scale": "DOUBLE",
    "always_scale": "DOUBLE",
    "is_bounded": "BOOLEAN",  # format 1 keeps the bare estimates that it was released with
    "started_ns": "BIGINT",
    "until_ns": "BIGINT",
    "traced_ns": "BIGINT",
    "steps": "DOUBLE",
    "min_steps": "DOUBLE",
    "max_steps": "DOUBLE",
}


class Estimator:
    """Makes the SQL for estimates: first `placed`, then a count by unit, then `estimates`."""

    def __init__(self, scratch: Scratch, summary: Summary) -> None:
        reader = scratch.reader
        infos = {
            (index, info.pid): (recording.manifest.format_version > 1, info)
            for index, recording in enumerate(reader.recordings)
            for info in recording.manifest.processes
        }
        partial = {(p.recording, p.pid) for p in summary.processes if (p.call_scale or 1) > 1}
        self._has_units = any(infos[key][0] for key in partial)
        counts = count_steps(reader) if self._has_units else {}
        rows: dict[tuple[int, int], tuple[Any, ...]] = {}
        for process in summary.processes:
            key = process.recording, process.pid
            is_bounded, info = infos[key]
            count: StepCount | None = counts.get(key) if key in partial else None
            known = process.call_scale, process.always_scale, is_bounded
            times = info.started_ns, info.until_ns, info.traced_ns
            rows[key] = (*key, *known, *times, *(count or [None] * 3))
        given = ", ".join(f"unnest(${name}::{kind}[]) AS {name}" for name, kind in _COLUMNS.items())
        processes = scratch.table(
            f"SELECT {given}",
            **{name: [row[at] for row in rows.values()] for at, name in enumerate(_COLUMNS)},
        )
        self._units = scratch.table(self._select_units(scratch, processes))
        self._processes = scratch.table(
            f"""
            SELECT * FROM {processes} LEFT JOIN (
                SELECT recording, pid, bool_or(lane <> 0) AS by_thread, count(size) AS units,
                       sum(size) AS sizes, sum(size * size) AS squared_sizes
                FROM {self._units} GROUP BY ALL
            ) USING (recording, pid) LEFT JOIN (
                SELECT recording, pid, count(*) FILTER (state = 'runnable') / count(*) AS starved
                FROM {reader.unpicked("samples")}
                WHERE {self._has_units} AND state IN ('running', 'runnable')
                GROUP BY ALL
            ) USING (recording, pid) LEFT JOIN (
                SELECT recording, pid, max(end_ns) AS attached_ns FROM spans
                WHERE {self._has_units} AND kind = 'gap' AND name = 'attaching' GROUP BY ALL
            ) USING (recording, pid)
            """
        )

    def _select_units(self, scratch: Scratch, processes: str) -> str:
        """An untraced request has no size: it only tells which calls belong to requests."""
        return f"""
            SELECT *, row_number() OVER () AS unit FROM (
                SELECT recording, pid, if(by_thread, tid, 0) AS lane, start_ns, end_ns,
                       if(traced, 1.0, NULL)::DOUBLE AS size
                FROM {job_steps(scratch.reader, check_gaps=True)}
                     JOIN {processes} AS known USING (recording, pid)
                WHERE known.steps NOT NULL AND is_main AND (traced OR by_thread)
                UNION ALL
                SELECT recording, pid, 0, end_ns, lead(start_ns, 1, until_ns) OVER gaps AS closed,
                       closed - end_ns
                FROM (SELECT recording, pid, start_ns, end_ns FROM spans WHERE kind = 'gap'
                      UNION ALL SELECT recording, pid, 0, started_ns FROM {processes})
                JOIN {processes} AS known USING (recording, pid)
                WHERE known.steps IS NULL AND is_bounded AND windowed_scale > 1
                WINDOW gaps AS (PARTITION BY recording, pid ORDER BY start_ns)
            ) WHERE {self._has_units} AND end_ns > start_ns
        """

    def placed(self, spans: str) -> str:
        """Select `spans`, which have recording, pid, tid and start_ns, with their `unit`."""
        if not self._has_units:
            return f"SELECT *, NULL::BIGINT AS unit FROM ({spans})"
        return f"""
            SELECT placed.* EXCLUDE (by_thread, lane),
                   CASE WHEN placed.start_ns < units.end_ns THEN if(size IS NULL, NULL, unit)
                        WHEN by_thread THEN {_OUTSIDE} END AS unit
            FROM (SELECT given.*, by_thread, if(by_thread, tid, 0) AS lane FROM ({spans}) AS given
                  LEFT JOIN {self._processes} USING (recording, pid)) AS placed
            ASOF LEFT JOIN {self._units} AS units
            ON placed.recording = units.recording AND placed.pid = units.pid
               AND placed.lane = units.lane AND placed.start_ns >= units.start_ns
        """

    def estimates(self, counted: str) -> str:
        """Select key, recording and the fields of an `Estimate`, in rows to be `SUMMED`.

        `counted` selects key, recording, pid, scaled_by, unit and a number of `calls`.
        """
        return f"""
            WITH by_unit AS (
                SELECT key, recording, pid, scaled_by, unit, sum(calls)::DOUBLE AS calls
                FROM ({counted}) GROUP BY ALL
            ), summed AS (
                SELECT key, recording, pid, scaled_by, sum(calls) AS seen, count(size) AS seen_in,
                       coalesce(sum(calls) FILTER (size NOT NULL), 0) AS inside,
                       coalesce(sum(calls) FILTER (unit = {_OUTSIDE}), 0) AS outside,
                       sum(calls * calls) FILTER (size NOT NULL) AS squares,
                       sum(calls * size) AS products
                FROM by_unit LEFT JOIN {self._units} USING (recording, pid, unit) GROUP BY ALL
            ), judged AS (
                SELECT *, inside / sizes AS rate, scaled_by = 1 AND steps NOT NULL AS by_steps,
                       scaled_by = 1 AND units > 1 AND seen_in < 2 AS is_isolated,
                       -- All was traced once we had attached. Only a call that step after step
                       -- makes can be said to have come before that too.
                       scaled_by = 1 AND is_bounded AND NOT (by_steps AND seen_in > 1)
                           AND traced_ns >= {_UNBROKEN_SHARE} * (until_ns - attached_ns)
                           AS is_exact,
                       CASE scaled_by WHEN 0 THEN 1 WHEN 1 THEN windowed_scale
                            ELSE always_scale END AS scale,
                       CASE WHEN is_exact THEN seen WHEN by_steps THEN rate * steps
                            ELSE seen * scale END AS scaled,
                       -- The error of the rate, as a share of it, at about 95% by Student's t.
                       CASE WHEN scaled_by = 1 AND units > 1 AND inside > 0
                            THEN (2 + 10 / pow(units - 1, 1.5)) / inside * sqrt(
                                greatest(squares - 2 * rate * products + rate * rate
                                         * squared_sizes, 0) * units / (units - 1))
                            ELSE 0 END AS scatter,
                       {_TIME_DOUBT} / (1 - least(coalesce(starved, 0), {_MAX_STARVED})) AS doubt
                FROM summed LEFT JOIN {self._processes} USING (recording, pid)
            )
            SELECT key, recording,
                   if(by_steps AND is_isolated OR scaled < seen, seen, scaled) AS best,
                   CASE WHEN NOT is_bounded OR is_exact THEN best
                        WHEN is_isolated OR scaled_by = 1 AND units = 1 THEN seen
                        WHEN by_steps THEN greatest(rate * min_steps * (1 - scatter), seen)
                        ELSE greatest(seen + (scaled * (1 - scatter) - seen) / doubt, seen)
                   END AS low,
                   CASE WHEN NOT is_bounded OR is_exact THEN best
                        WHEN by_steps THEN greatest(rate * max_steps * (1 + scatter), seen)
                        ELSE seen + (scaled * (1 + scatter) - seen) * doubt END AS high,
                   CASE WHEN NOT by_steps THEN 0 WHEN inside = 0 THEN seen ELSE outside END
                       AS unplaced
            FROM judged
        """

    def by_key(self, spans: str) -> str:
        """Select each key with its `Estimate` as a list. `spans` selects span columns and `key`."""
        slim = f"SELECT key, recording, pid, tid, start_ns, {SCALED_BY} AS scaled_by FROM ({spans})"
        counted = f"SELECT *, 1 AS calls FROM ({self.placed(slim)})"
        return f"SELECT key, {SUMMED} AS estimate FROM ({self.estimates(counted)}) GROUP BY key"
