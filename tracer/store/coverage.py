"""Recomputes what the manifest says of each process, for the rows that a reader really has.

The manifest's figures are of the whole run. A range of time, rows that aged out and segments that
are missing each leave less, and counts must be scaled by what is left.
"""

import dataclasses
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from tracer.model.kinds import ALWAYS
from tracer.store import format_1
from tracer.store.attrs import attribute
from tracer.store.manifest import ProcessInfo
from tracer.store.recording import Recording
from tracer.store.schema import TABLES

# The reasons of the gaps that a reader adds, by the table whose rows are missing.
ADDED_REASONS = {"spans": "missing", "samples": "unsampled"}
FIRST_ADDED_ID = 3 << 51  # above the ids of recorded gaps

_ROUNDING_NS = 1_000_000
# Where such a span ends, it is known whether the process was being traced.
_SHOWS_COVERAGE = f"(kind = 'gap' OR coalesce(tier, {format_1.TIER}) <> '{ALWAYS}')"

Rows = Callable[..., list[Any]]
Stretch = tuple[int, int]


class AddedGap(NamedTuple):
    """Time for which a process's spans or samples are missing."""

    process: ProcessInfo
    reason: str
    start_ns: int
    end_ns: int
    traced: Sequence[Stretch] = ()  # of an unsampled gap, the parts that have their spans


def gaps_for_holes(rows: Rows, spans: str, recording: Recording) -> list[AddedGap]:
    """Return a gap for each hole and process. `spans` is SQL for the recording's intact spans."""
    holes = {
        table: [(hole.start_ns, hole.end_ns) for hole in recording.holes if hole.table == table]
        for table in ADDED_REASONS
    }
    if not any(holes.values()):
        return []
    recorded: defaultdict[int, list[Stretch]] = defaultdict(list)
    for pid, start_ns, end_ns in rows(
        f"SELECT pid, start_ns, end_ns FROM ({spans}) WHERE kind = 'gap' AND end_ns > start_ns"
    ):
        recorded[pid].append((start_ns, end_ns))
    last_signs = {
        (pid, edge_ns): end_ns
        for pid, edge_ns, end_ns in rows(
            f"""SELECT pid, edge_ns, max(end_ns) FROM (FROM ({spans}) WHERE {_SHOWS_COVERAGE})
                ASOF JOIN (SELECT unnest($edges::BIGINT[]) AS edge_ns) ON end_ns <= edge_ns
                GROUP BY ALL""",
            edges=[start_ns for start_ns, _ in holes["spans"]],
        )
    }
    added = []
    for process in recording.manifest.processes:
        life = process.started_ns, process.until_ns
        gaps = _clipped(recorded[process.pid], life)
        # A gap is written when it ends, so one that began before a hole may have gone with it.
        reach_ns = _unaccounted_ns(process, _length(gaps))
        widened = [
            (max(start_ns - reach_ns, last_signs.get((process.pid, start_ns), 0)), end_ns)
            for start_ns, end_ns in holes["spans"]
            if start_ns < process.until_ns
        ]
        kept = max(process.started_ns, recording.kept_from_ns), process.until_ns
        missing = list(_without(_clipped(widened, kept), gaps))
        added += [AddedGap(process, ADDED_REASONS["spans"], *stretch) for stretch in missing]
        for stretch in _without(_clipped(holes["samples"], kept), missing):
            traced = list(_without([stretch], gaps))
            added.append(AddedGap(process, ADDED_REASONS["samples"], *stretch, traced))
    return added


def gap_rows(gaps: Sequence[AddedGap], host: str) -> pa.RecordBatch:
    """Return the gaps as rows of `spans`."""
    rows = [
        {
            "id": FIRST_ADDED_ID + number,
            "host": host,
            "pid": gap.process.pid,
            "tid": gap.process.pid,
            "rank": gap.process.rank,
            "depth": 0,
            "kind": "gap",
            "name": gap.reason,
            "start_ns": gap.start_ns,
            "end_ns": gap.end_ns,
            "self_ns": gap.end_ns - gap.start_ns,
            "first_on_stack": False,
            "status": "ok",
            "attrs": json.dumps({"reason": gap.reason}),
        }
        for number, gap in enumerate(gaps)
    ]
    return pa.RecordBatch.from_pylist(rows, schema=TABLES["spans"])


class _Measured(NamedTuple):
    recorded_gaps_ns: int = 0  # in the whole recording
    calls: int = 0  # likewise
    last_sign_ns: int = 0
    gaps_ns: int = 0  # in the range, as is the rest
    calls_inside: int = 0
    lost_events: int = 0


def remeasured(
    rows: Rows, spans: str, recording: Recording, added: Sequence[AddedGap]
) -> list[ProcessInfo]:
    """Return the processes that have time in the recording's range, with their figures for it.

    `spans` is SQL for all of the recording's spans, with the `added` gaps.
    """
    kept = recording.kept_from_ns, recording.within[1]
    processes = [
        process
        for process in recording.manifest.processes
        if process.until_ns >= kept[0] and process.started_ns <= kept[1]
    ]
    is_added = f"(kind = 'gap' AND id >= {FIRST_ADDED_ID})"
    shows_coverage = f"NOT ({is_added} AND name = '{ADDED_REASONS['samples']}')"
    measured = {
        number: _Measured(*(figure or 0 for figure in figures))
        for number, *figures in rows(
            f"""SELECT number, sum(end_ns - start_ns) FILTER (kind = 'gap' AND NOT {is_added}),
                       count(*) FILTER (kind <> 'gap'),
                       max(end_ns) FILTER ({_SHOWS_COVERAGE} AND {shows_coverage}),
                       sum(greatest(least(end_ns, $last) - greatest(start_ns, $first), 0))
                           FILTER (kind = 'gap' AND {shows_coverage}),
                       count(*) FILTER (kind <> 'gap' AND start_ns >= $first AND end_ns <= $last),
                       sum(CASE WHEN kind = 'gap' AND start_ns <= $last AND end_ns >= $first
                                THEN try_cast({attribute("lost")} AS BIGINT) END)
                FROM ({spans}) JOIN (
                    SELECT unnest(range(len($pids::BIGINT[]))) AS number, unnest($pids) AS pid,
                           unnest($starts::BIGINT[]) AS started_ns,
                           unnest($ends::BIGINT[]) AS until_ns
                ) USING (pid)
                WHERE end_ns >= started_ns AND start_ns <= until_ns GROUP BY number""",
            first=kept[0],
            last=kept[1],
            pids=[process.pid for process in processes],
            starts=[process.started_ns for process in processes],
            ends=[process.until_ns for process in processes],
        )
    }
    unsampled: defaultdict[int, list[Stretch]] = defaultdict(list)
    for gap in added:
        unsampled[id(gap.process)] += gap.traced
    return [
        _narrowed(recording, process, measured.get(number, _Measured()), unsampled[id(process)])
        for number, process in enumerate(processes)
    ]


def _narrowed(
    recording: Recording, process: ProcessInfo, measured: _Measured, unsampled: Sequence[Stretch]
) -> ProcessInfo:
    life = (
        max(process.started_ns, recording.kept_from_ns),
        min(process.until_ns, recording.within[1]),
    )
    holes = [(hole.start_ns, hole.end_ns) for hole in recording.holes if hole.table == "spans"]
    has_all_calls = recording.manifest.dropped_before_ns is None and not holes
    duration_ns = max(life[1] - life[0], 0)
    is_cut = life != (process.started_ns, process.until_ns)
    unsampled_ns = _length(_clipped(unsampled, life))
    if has_all_calls and not is_cut:
        return dataclasses.replace(process, unsampled_ns=unsampled_ns)
    # The gap that was going on at the last flush has no row yet.
    ongoing_from_ns = max(
        measured.last_sign_ns,
        process.until_ns - _unaccounted_ns(process, measured.recorded_gaps_ns),
    )
    ongoing_ns = _length(_clipped([(ongoing_from_ns, process.until_ns)], life))
    traced_ns = max(min(duration_ns - measured.gaps_ns - ongoing_ns, process.traced_ns), 0)
    time_share = duration_ns / max(process.until_ns - process.started_ns, 1)
    if has_all_calls and measured.calls:  # probes cost by the call
        probe_share = paid_share = measured.calls_inside / measured.calls
    else:
        probe_share, paid_share = traced_ns / max(process.traced_ns, 1), time_share
    other_ns = max(process.overhead_ns - process.probe_ns, 0)
    # No row says when the probes that stay in were paused, so that is spread evenly.
    missing_ns, always_ns = _length(_clipped(holes, life)), process.always_traced_ns
    present_share = (duration_ns - missing_ns) / max(process.until_ns - process.started_ns, 1)
    paused_ns = round(process.always_paused_ns * present_share) + missing_ns
    return dataclasses.replace(
        process,
        always_traced_ns=None if always_ns is None else round(always_ns * present_share),
        always_paused_ns=0 if always_ns is None else paused_ns,
        started_ns=life[0],
        until_ns=life[0] + duration_ns,
        exited=process.exited and life[1] == process.until_ns,
        traced_ns=traced_ns,
        idle_ns=min(max(process.started_ns + process.idle_ns - life[0], 0), duration_ns),
        probe_ns=round(process.probe_ns * probe_share),
        overhead_ns=round(other_ns * time_share + process.probe_ns * paid_share),
        lost_events=measured.lost_events if is_cut else process.lost_events,
        unsampled_ns=min(unsampled_ns, traced_ns),
    )


def _unaccounted_ns(process: ProcessInfo, gaps_ns: int) -> int:
    """Return how much untraced time no recorded gap accounts for."""
    rest_ns = process.until_ns - process.started_ns - process.traced_ns - gaps_ns
    return rest_ns if rest_ns > _ROUNDING_NS else 0


def _clipped(stretches: Iterable[Stretch], bounds: Stretch) -> list[Stretch]:
    """Return the parts within `bounds`, in order, with those that overlap made one."""
    result: list[Stretch] = []
    for start_ns, end_ns in sorted(stretches):
        start_ns, end_ns = max(start_ns, bounds[0]), min(end_ns, bounds[1])
        if result and start_ns <= result[-1][1]:
            result[-1] = result[-1][0], max(end_ns, result[-1][1])
        elif start_ns < end_ns:
            result.append((start_ns, end_ns))
    return result


def _without(stretches: Iterable[Stretch], others: Sequence[Stretch]) -> Iterator[Stretch]:
    """Yield what `others`, which are in order and apart, leave of the stretches."""
    for start_ns, end_ns in stretches:
        for first_ns, last_ns in _clipped(others, (start_ns, end_ns)):
            if first_ns > start_ns:
                yield start_ns, first_ns
            start_ns = last_ns
        if start_ns < end_ns:
            yield start_ns, end_ns


def _length(stretches: Iterable[Stretch]) -> int:
    return sum(end_ns - start_ns for start_ns, end_ns in stretches)
