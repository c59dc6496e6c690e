"""One side of a comparison: time by line and operator, in equal slices of the job's main loop."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tracer.analysis.common.calls import HAS_DURATION
from tracer.analysis.common.estimator import IS_WINDOWED
from tracer.analysis.common.idle import judged_samples
from tracer.analysis.common.results import Summary
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.summary import summarize
from tracer.analysis.diff.lines import Line
from tracer.analysis.diff.noise import SLICES
from tracer.analysis.frameworks.waits import AT_WORK, Wait
from tracer.model import kinds
from tracer.model.kinds import Trait
from tracer.store.reader import Reader

MIN_REPEATS = 5

_INCIDENTAL = kinds.having(Trait.INCIDENTAL)
_LOOP_CANDIDATES = 200
_IDLE_SHARE = 0.98
_AT_WORK = tuple(wait.value for wait in AT_WORK)
_MIN_OBSERVED_SHARE = 0.1  # of traced time, however expensive the probes are thought to be
_BUCKETS_PER_E_FOLD = 50  # medians come from a histogram, to bound memory
_SITES = "(SELECT stack_id, min(site_id) AS site_id FROM stacks GROUP BY ALL) AS sites"
_SITE_OF_SPAN = f"LEFT JOIN {_SITES} ON sites.stack_id = coalesce(spans.stack_id, link_stack_id)"

Lines = dict[int, Line]  # by frame id


class Calls(NamedTuple):
    """Of one name, line and process, in one slice. Times are self times."""

    line: Line | None
    kind: str
    name: str
    pid: int
    slice: int
    calls: int
    outermost: int  # those that the line made itself
    time_ns: float
    typical_ns: float  # had each call taken the median
    scale: float  # from what was traced to all the time
    probe_ns: float


class Sampled(NamedTuple):
    """The samples of one line in one slice."""

    line: Line
    slice: int
    samples: int
    time_ns: float


class StepTimes(NamedTuple):
    """The steps of all processes. Times are of those that tracing did not slow."""

    listed: int
    traced: int
    median_ns: int
    mean_ns: int
    includes_tracing: bool
    marker: str | None
    marker_place: str | None


@dataclass
class Profile:
    """The calls and samples of one recording over the stretch that is compared."""

    summary: Summary
    detail: str
    lines: set[Line]
    length_ns: int
    calls: list[Calls] = field(default_factory=list)
    samples: list[Sampled] = field(default_factory=list)
    unprobed_ns: dict[int, float] = field(default_factory=dict)  # by pid: time less probe cost
    starved_share: float = 0.0  # of the sampled time, waiting for a CPU
    steps: StepTimes | None = None  # if it was read step by step


def find_loop(reader: Reader) -> tuple[int, int] | None:
    """The stretch over which the most, and the costliest, calls keep repeating together."""
    repeated = reader.rows(
        f"""SELECT min(start_ns), max(end_ns), sqrt(greatest(sum(self_ns), 0))
            FROM spans {_SITE_OF_SPAN} WHERE kind NOT IN {_INCIDENTAL} AND {HAS_DURATION}
            GROUP BY site_id, kind, name HAVING count(*) >= {MIN_REPEATS}
            ORDER BY 3 DESC, 1 LIMIT {_LOOP_CANDIDATES}"""
    )
    groups = [
        [
            (start, end, weight)
            for start, end, weight in repeated
            if 2 * (min(end, last) - max(start, first)) >= max(end, last) - min(start, first)
        ]
        for first, last, _ in repeated
    ]
    if not any(groups):
        return None
    starts, ends, _ = zip(*max(groups, key=lambda group: sum(g[2] for g in group)), strict=True)
    return statistics.median_low(starts), statistics.median_high(ends)


def read_profile(
    reader: Reader, stretch: tuple[int, int] | None, pids: Sequence[int] = ()
) -> Profile:
    """Read a stretch of time, of these processes or else of all."""
    start_ns, end_ns = stretch or (reader.started_ns, reader.until_ns)
    profile, lines = empty_profile(reader, end_ns - start_ns)

    def placed(rows: str, time: str) -> str:
        slice_ns = max(end_ns - start_ns, 0) // SLICES + 1
        return f"""SELECT *, ({time} - {start_ns:d}) // {slice_ns:d} AS slice, 1 AS scale
                   FROM {rows} WHERE {time} BETWEEN {start_ns:d} AND {end_ns:d}
                                     AND {f"pid IN {list(pids)}" if pids else "true"}"""

    rows = sum_calls(reader, placed("spans", "start_ns"))
    _scale_by_time(reader, profile, lines, rows, start_ns, end_ns)
    add_samples(reader, profile, lines, placed("{samples}", "time_ns"), may_all_wait=not pids)
    return profile


def empty_profile(reader: Reader, length_ns: int) -> tuple[Profile, Lines]:
    lines: Lines = {}
    places: dict[tuple[str, int], Line] = {}
    for frame_id, file, number, function, source in reader.rows(
        """SELECT frame_id, file, coalesce(line, 0), function, source FROM frames
           WHERE file NOT NULL ORDER BY function DESC"""
    ):
        # A comprehension is a function of its own, on the line of the one around it.
        line = Line(file, number, function, source and source.strip())
        lines[frame_id] = places.setdefault((file, number), line)
    manifest = reader.recordings[0].manifest
    return Profile(summarize(reader), manifest.detail, set(places.values()), length_ns), lines


def sum_calls(reader: Reader, spans: str) -> list[Any]:
    """`spans` selects span columns, a `slice` and a `scale`. Returns rows as in its last SELECT."""
    return reader.rows(
        f"""
        WITH histogram AS (
            SELECT site_id, kind, name, pid, slice, max(scale) AS scale,
                   -- An operator that calls its namesake has two very different self times.
                   hash(spans.stack_id, depth) AS caller,
                   floor(ln(greatest(self_ns, 1)) * {_BUCKETS_PER_E_FOLD}) AS bucket,
                   count(*) AS calls, count(*) FILTER (first_on_stack) AS outermost,
                   sum(self_ns)::DOUBLE AS ns, bool_or({IS_WINDOWED}) AS windowed
            FROM ({spans}) AS spans {_SITE_OF_SPAN}
            WHERE kind <> 'gap' AND name NOT NULL AND self_ns NOT NULL AND {HAS_DURATION}
            GROUP BY ALL
        ), ranked AS (
            SELECT *, sum(calls) OVER (alike ORDER BY bucket) / sum(calls) OVER alike AS reached
            FROM histogram WINDOW alike AS (PARTITION BY site_id, caller, kind, name, pid, slice)
        ), medians AS (
            SELECT site_id, kind, name, pid, slice, sum(calls) AS calls, sum(ns) AS ns,
                   sum(outermost) AS outermost, bool_or(windowed) AS windowed,
                   max(scale) AS scale,
                   min(ns / calls) FILTER (reached >= 0.5) AS median_ns
            FROM ranked GROUP BY site_id, caller, kind, name, pid, slice
        )
        SELECT site_id, kind, name, pid, slice, sum(calls), sum(outermost), sum(ns),
               sum(calls * median_ns), bool_or(windowed), max(scale)
        FROM medians GROUP BY ALL ORDER BY ALL
        """
    )


def _scale_by_time(
    reader: Reader, profile: Profile, lines: Lines, rows: list[Any], start_ns: int, end_ns: int
) -> None:
    whole = {
        pid: (spans, gaps_ns or 0)
        for pid, spans, gaps_ns in reader.rows(
            f"""SELECT pid, count(*) FILTER (kind <> 'gap'),
                       sum(greatest(least(end_ns, {end_ns:d}) - greatest(start_ns, {start_ns:d}),
                                    0)) FILTER (kind = 'gap')
                FROM spans GROUP BY pid"""
        )
    }
    counts: Counter[int] = Counter()
    for _, _, _, pid, _, calls, *_ in rows:
        counts[pid] += calls
    processes = {process.pid: process for process in reader.recordings[0].manifest.processes}
    always_scales = {process.pid: process.always_scale for process in profile.summary.processes}
    scales, costs_ns = {}, {}
    for pid, count in counts.items():
        spans, gaps_ns = whole[pid]
        length_ns, probe_ns = end_ns - start_ns, 0.0
        if process := processes.get(pid):
            length_ns = min(end_ns, process.until_ns) - max(start_ns, process.started_ns)
            probe_ns = process.probe_ns * count / spans
        traced_ns = max(length_ns - gaps_ns, 1)
        observed_ns = max(traced_ns - probe_ns, _MIN_OBSERVED_SHARE * traced_ns)
        profile.unprobed_ns[pid] = observed_ns + gaps_ns
        scales[pid] = 1 + gaps_ns / observed_ns
        costs_ns[pid] = (traced_ns - observed_ns) / count
    for (
        site_id,
        kind,
        name,
        pid,
        slice_,
        calls,
        outermost,
        time_ns,
        typical_ns,
        windowed,
        _,
    ) in rows:
        scale = scales[pid] if windowed else always_scales.get(pid) or 1.0
        if kinds.has(kind, Trait.ONCE) or not (windowed or kinds.has(kind, Trait.FREQUENT)):
            scale = 1.0
        figures = calls, outermost, time_ns, typical_ns, scale, calls * costs_ns[pid]
        profile.calls.append(Calls(lines.get(site_id), kind, name, pid, slice_, *figures))


def add_samples(
    reader: Reader, profile: Profile, lines: Lines, placed: str, may_all_wait: bool = True
) -> None:
    """`placed` selects from `{samples}`, and adds a `slice` and a `scale`.

    Threads that only wait are left out, unless all do and `may_all_wait`.
    """
    with Scratch(reader) as scratch:
        samples = f"""({placed.format(samples=judged_samples(scratch))})
                      JOIN {_SITES} USING (stack_id) WHERE weight_ns > 0"""
        rows = reader.rows(
            f"""SELECT tid, site_id, slice, state, count(*), sum(weight_ns * scale)
                FROM {samples} AND wait IS DISTINCT FROM '{Wait.WORK}' GROUP BY ALL"""
        )
        held_up = reader.rows(f"SELECT DISTINCT tid FROM {samples} AND wait IN {_AT_WORK}")
    states: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for tid, _, _, state, _, time_ns in rows:
        states[tid][state] += time_ns
    # A watchdog or a launcher waits for as long as the others work, whatever its own lines do.
    working = {tid for tid, ns in states.items() if ns["blocked"] < _IDLE_SHARE * ns.total()}
    working |= {tid for (tid,) in held_up}
    working |= {
        tid
        for (tid,) in reader.rows(f"SELECT DISTINCT tid FROM spans WHERE kind NOT IN {_INCIDENTAL}")
    }
    working = working & states.keys() or set(states if may_all_wait else ())
    if sampled_ns := sum(states[tid].total() for tid in working):
        profile.starved_share = sum(states[tid]["runnable"] for tid in working) / sampled_ns
    profile.samples = [
        Sampled(lines[site_id], slice_, samples, time_ns)
        for tid, site_id, slice_, state, samples, time_ns in rows
        if tid in working and state != "runnable" and site_id in lines
    ]
