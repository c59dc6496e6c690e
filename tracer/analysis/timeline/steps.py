"""Steps as the page shows them: all in a strip, and one beside a typical one."""

from typing import Any, NamedTuple

from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.stages import STAGES
from tracer.analysis.steps.stages import TYPICAL, staged_samples
from tracer.analysis.steps.table import in_steps, job_steps
from tracer.analysis.timeline.types import (
    LABEL_LENGTH,
    StepBar,
    StepDetails,
    StepLine,
    StepPlace,
    StepProcess,
    StepStrip,
    StepTimes,
)
from tracer.store.reader import Reader

_MAX_PROCESSES = 1024
_MAX_LINES = 30
_MAX_TYPICAL = 2000  # steps, from which a typical one is worked out
_PLACE_COLUMNS = "recording, pid, tid, rank, index, start_ns, end_ns, traced, slowed"
_PLACE = f"({_PLACE_COLUMNS})"
# Each line's share of the chosen step and of the typical ones, with what it calls. Lines that only
# lead to the loop are left out.
_LINES = """
    WITH shares AS (
        SELECT is_chosen, recording, stack_id,
               sum(ns) / sum(sum(ns)) OVER (PARTITION BY is_chosen) AS share
        FROM {samples} GROUP BY is_chosen, recording, stack_id
    ), lines AS (
        SELECT recording, stack_id, file, line, function, any_value(source) AS source,
               bool_or(frame_id = site_id) AS is_site
        FROM (SELECT recording, stack_id, site_id, unnest(frame_ids) AS frame_id
              FROM stacks SEMI JOIN shares USING (recording, stack_id))
        JOIN frames USING (recording, frame_id) WHERE "user" OR frame_id = site_id GROUP BY ALL
    )
    SELECT file, line, function, any_value(source),
           coalesce(sum(share) FILTER (is_chosen), 0),
           coalesce(sum(share) FILTER (NOT is_chosen), 0)
    FROM shares LEFT JOIN lines USING (recording, stack_id) GROUP BY file, line, function
    HAVING bool_or(is_site IS NOT false)
           OR sum(share) < 0.99 * (SELECT count(DISTINCT is_chosen) FROM shares)
    ORDER BY sum(share) DESC, file, line LIMIT 1000
"""


class Whose(NamedTuple):
    """Processes whose steps share their indices: one, or all ranks of one recording."""

    recording: int
    pid: int | None  # None for the ranks; if there are none, for the process with most steps


def opening_step(reader: Reader, is_live: bool) -> StepPlace | None:
    """A traced step: the latest if `is_live`, and else one of median length."""
    if not reader.segments["steps"]:
        return None
    order = "start_ns DESC" if is_live else "abs(ns - median(ns) OVER ()), start_ns DESC"
    rows = reader.rows(
        f"""SELECT {_PLACE} FROM {_steps(reader)} WHERE traced
            ORDER BY {order}, recording, pid LIMIT 1"""
    )
    return _place(rows[0][0]) if rows else None


def step_strip(
    reader: Reader, whose: Whose, first: int | None, last: int | None, buckets: int
) -> StepStrip:
    """The steps from `first` to `last`, in at most `buckets` bars of as many indices each."""
    processes = _processes(reader)
    whose = _resolved(whose, processes)
    steps = _steps(reader, whose)
    ((lowest, highest, median_ns),) = reader.rows(
        f"SELECT min(index), max(index), quantile_disc(ns, 0.5) FILTER (counts) FROM {steps}"
    )
    strip = StepStrip(processes, *whose, lowest, highest, median_ns, 1, [])
    if lowest is None:
        return strip
    first = lowest if first is None else max(first, lowest)
    last = highest if last is None else min(last, highest)
    strip.steps_per_bar = size = max((last - first) // buckets + 1, 1)
    rows = reader.rows(
        f"""SELECT {first:d} + (index - {first:d}) // {size:d} * {size:d},
                   arg_max({_PLACE}, ns) FILTER (counts), arg_max({_PLACE}, ns) FILTER (NOT counts),
                   arg_max({_PLACE}, ns) FILTER (traced), min(ns) FILTER (counts)
            FROM {steps} WHERE index BETWEEN {first:d} AND {last:d} GROUP BY 1 ORDER BY 1"""
    )
    strip.bars = [
        StepBar(index, _if_any(longest), _if_any(left_out), _if_any(traced), shortest_ns)
        for index, longest, left_out, traced, shortest_ns in rows
    ]
    return strip


def step_details(reader: Reader, whose: Whose, index: int) -> StepDetails | None:
    """One step, and a typical one of the same process. Of several ranks, the slowest is taken."""
    if whose.pid is None:
        whose = _resolved(whose, _processes(reader))
    rows = reader.rows(
        f"""SELECT {_PLACE} FROM {_steps(reader)}
            WHERE recording = {whose.recording:d} AND index = {index:d}
            ORDER BY ns DESC, pid LIMIT {_MAX_PROCESSES}"""
    )
    places = [_place(place) for (place,) in rows]
    ranks = [place for place in places if place.rank is not None]
    chosen = ranks if whose.pid is None else [place for place in places if place.pid == whose.pid]
    if not chosen:
        return None
    step = chosen[0]
    own = _steps(reader, Whose(step.recording, step.pid))
    with Scratch(reader) as scratch:
        ((median_ns,),) = reader.rows(f"SELECT quantile_disc(ns, 0.5) FROM {own} WHERE counts")
        is_typical = "false"
        if median_ns:
            is_typical = f"counts AND abs(ns - {median_ns:d}) <= {TYPICAL} * {median_ns:d}"
        compared = scratch.table(
            f"""SELECT {_PLACE_COLUMNS}, ns, counts FROM {own}
                WHERE index = {index:d} OR {is_typical}
                ORDER BY index <> {index:d}, hash(index) LIMIT {_MAX_TYPICAL}"""
        )
        example = reader.rows(
            f"""SELECT {_PLACE} FROM {compared} WHERE index <> {index:d}
                ORDER BY abs(index - {index:d}), index LIMIT 1"""
        )
        samples = scratch.table(
            f"""SELECT index = {index:d} AS is_chosen, recording, stack_id, stage,
                       count(*) AS samples, sum(weight_ns) AS ns
                FROM ({in_steps(staged_samples(scratch), f"FROM {compared}", "time_ns")})
                GROUP BY ALL"""
        )
        stages = reader.rows(
            f"SELECT is_chosen, stage, sum(samples), sum(ns) FROM {samples} GROUP BY ALL"
        )
        line_rows = reader.rows(_LINES.format(samples=samples))
    duration_ns = int(step.end_ns) - int(step.start_ns)
    times = _times([row[1:] for row in stages if row[0]], duration_ns)
    typical = _times([row[1:] for row in stages if not row[0]], median_ns or 0)
    lines = [
        StepLine(
            file,
            line,
            function,
            source and source[:LABEL_LENGTH],
            ns=round(share * times.ns) if times.samples else None,
            typical_ns=round(typical_share * typical.ns) if typical.samples else None,
        )
        for file, line, function, source, share, typical_share in line_rows
    ]
    lines.sort(key=lambda row: -max(row.ns or 0, row.typical_ns or 0))
    return StepDetails(
        step,
        ranks=sorted(ranks, key=lambda place: place.rank or 0) if step.rank is not None else [],
        times=times,
        typical=typical if example else None,
        typical_step=_place(example[0][0]) if example else None,
        lines=lines[:_MAX_LINES],
    )


def _times(stages: list[tuple[str, int, int]], duration_ns: int) -> StepTimes:
    """Share a duration out among stages, each given with its samples and their weight."""
    weights = {stage: ns for stage, _, ns in stages}
    if not (whole := sum(weights.values())):
        return StepTimes(duration_ns, 0, None)
    stages_ns: dict[str, int] = {s: duration_ns * weights.get(s, 0) // whole for s in STAGES}
    return StepTimes(duration_ns, sum(samples for _, samples, _ in stages), stages_ns)


def _processes(reader: Reader) -> list[StepProcess]:
    rows = reader.rows(
        f"""SELECT recording, pid, max(rank) FROM {_steps(reader)} GROUP BY recording, pid
            ORDER BY recording, max(rank), count(*) DESC, pid LIMIT {_MAX_PROCESSES}"""
    )
    return [StepProcess(*row) for row in rows]


def _resolved(whose: Whose, processes: list[StepProcess]) -> Whose:
    """Without a pid, go on to the first recording that has steps."""
    first = next((each for each in processes if each.recording >= whose.recording), None)
    if whose.pid is not None or first is None:
        return whose
    return Whose(first.recording, first.pid if first.rank is None else None)


def _steps(reader: Reader, whose: Whose | None = None) -> str:
    condition = "pid NOT NULL AND tid NOT NULL"
    if whose:
        process = "rank NOT NULL" if whose.pid is None else f"pid = {whose.pid:d}"
        condition += f" AND recording = {whose.recording:d} AND {process}"
    return f"(FROM {job_steps(reader)} WHERE is_main AND {condition})"


def _place(row: tuple[Any, ...]) -> StepPlace:
    recording, pid, tid, rank, index, start_ns, end_ns, traced, slowed = row
    times = str(start_ns), str(end_ns)
    return StepPlace(recording, pid, tid, rank, index, *times, bool(traced), bool(slowed))


def _if_any(row: tuple[Any, ...] | None) -> StepPlace | None:
    return _place(row) if row else None
