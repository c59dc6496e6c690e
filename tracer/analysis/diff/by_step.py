"""One side of a comparison of steps: calls from whole traced steps, samples from unslowed ones.

All times are scaled to the number of steps that were listed.
"""

from tracer.analysis.common.estimator import IS_WINDOWED
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.summary import is_imported
from tracer.analysis.diff.noise import SLICES
from tracer.analysis.diff.profile import (
    Calls,
    Lines,
    Profile,
    StepTimes,
    add_samples,
    empty_profile,
    read_profile,
    sum_calls,
)
from tracer.analysis.steps.table import job_steps
from tracer.model import kinds
from tracer.model.kinds import Trait
from tracer.store.reader import Reader

_MIN_STEPS = 3


def read_steps_profile(reader: Reader) -> Profile | None:
    """None if the recording has too few steps."""
    if not reader.segments["steps"]:
        return None
    with Scratch(reader) as scratch:
        steps = scratch.table(
            f"""SELECT *, if(by_thread, tid, 0) AS lane,
                       count(*) OVER process / count(*) FILTER (counts) OVER process
                           AS sample_scale,
                       count(*) OVER process / count(*) FILTER (traced) OVER process AS call_scale,
                       ntile({SLICES}) OVER (PARTITION BY pid, counts ORDER BY start_ns) - 1
                           AS sample_slice,
                       ntile({SLICES}) OVER (PARTITION BY pid, traced ORDER BY start_ns) - 1
                           AS call_slice
                FROM {job_steps(reader, check_gaps=True)} WHERE is_main
                WINDOW process AS (PARTITION BY pid)"""
        )
        ((counted, start_ns, end_ns, *figures),) = reader.rows(
            f"""SELECT count(*) FILTER (counts), min(start_ns), max(end_ns), count(*),
                       count(*) FILTER (traced), quantile_disc(ns, 0.5) FILTER (counts),
                       round(avg(ns) FILTER (counts))::BIGINT, bool_or(counts AND slowed),
                       arg_max(marker, ns), mode(marker_place)
                FROM {steps}"""
        )
        # A trace often has a step or two, and its user has marked them.
        if counted < (1 if is_imported(reader.recordings[0]) else _MIN_STEPS):
            return None
        profile, lines = empty_profile(reader, end_ns - start_ns)
        profile.steps = StepTimes(*figures)
        _add_calls(reader, profile, lines, steps)
        placed = _in_steps(steps, "{samples}", "time_ns", "counts", "sample")
        add_samples(reader, profile, lines, placed)
        _add_helpers(reader, profile, steps, (start_ns, end_ns))
    return profile


def _in_steps(steps: str, rows: str, time: str, condition: str, figures: str) -> str:
    """Select the rows of those steps, with the `slice` and `scale` of their step."""
    return f"""
        SELECT placed.*, {figures}_slice AS slice, {figures}_scale AS scale
        FROM (SELECT given.*, if(by_thread, tid, 0) AS lane FROM {rows} AS given
              JOIN (SELECT DISTINCT pid, by_thread FROM {steps}) USING (pid)) AS placed
        ASOF JOIN (FROM {steps} WHERE {condition}) AS steps
        ON placed.pid = steps.pid AND placed.lane = steps.lane AND placed.{time} >= steps.start_ns
        WHERE placed.{time} < steps.end_ns
    """


def _add_calls(reader: Reader, profile: Profile, lines: Lines, steps: str) -> None:
    assert profile.steps
    # The probes that stay in see every step, so their calls come from the unslowed ones.
    spans = " UNION ALL ".join(
        _in_steps(steps, f"(FROM spans WHERE {tier})", "start_ns", condition, figures)
        for tier, condition, figures in (
            (IS_WINDOWED, "traced", "call"),
            (f"NOT {IS_WINDOWED}", "counts", "sample"),
        )
    )
    span_counts = dict(reader.rows("SELECT pid, count(*) FROM spans GROUP BY pid"))
    costs_ns = {
        process.pid: process.probe_ns / span_counts.get(process.pid, 1)
        for process in reader.recordings[0].manifest.processes
        if profile.steps.includes_tracing
    }
    profile.unprobed_ns = dict(reader.rows(f"SELECT pid, sum(ns) FROM {steps} GROUP BY pid"))
    for site_id, kind, name, pid, slice_, calls, *times, _, scale in sum_calls(reader, spans):
        probe_ns = calls * costs_ns.get(pid, 0)
        scale = 1.0 if kinds.has(kind, Trait.ONCE) else scale
        outermost, time_ns, typical_ns = times
        figures = calls, outermost, time_ns, typical_ns, scale, probe_ns
        profile.calls.append(Calls(lines.get(site_id), kind, name, pid, slice_, *figures))


def _add_helpers(reader: Reader, profile: Profile, steps: str, stretch: tuple[int, int]) -> None:
    """Add the processes without steps, such as a loader's workers, by time."""
    listed_ns = dict(reader.rows(f"SELECT pid, sum(ns) FROM {steps} GROUP BY pid"))
    helpers = [p.pid for p in profile.summary.processes if p.pid not in listed_ns]
    if helpers:
        share = min(max(listed_ns.values()) / (stretch[1] - stretch[0]), 1)
        by_time = read_profile(reader, stretch, helpers)
        profile.calls += [c._replace(scale=c.scale * share, probe_ns=0) for c in by_time.calls]
        profile.samples += [s._replace(time_ns=s.time_ns * share) for s in by_time.samples]
