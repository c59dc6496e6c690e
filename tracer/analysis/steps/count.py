"""Counts the steps that a process made, with those that its marker did not list."""

import math
from typing import NamedTuple

from tracer.analysis.steps.table import in_steps, job_steps
from tracer.store.manifest import ProcessInfo
from tracer.store.reader import Reader
from tracer.store.recording import Recording

_MIN_SAMPLES = 10
_PACE_DOUBT = 0.05  # how much the work of a step may differ from one stretch to another
_UNSAMPLED_DOUBT = _PROBE_DOUBT = 0.5
_EDGES = 2  # the steps that the start and the end of the recording cut
# A step with this many times the usual work in the model, and some samples more, evaluates it.
_EXTRA_FACTOR, _EXTRA_SAMPLES = 3, 10


class StepCount(NamedTuple):
    """How many steps' worth of calls a process made, and the bounds of that."""

    best: float
    low: float
    high: float


class _Sampled(NamedTuple):
    """Samples of the thread that runs the steps. Those `at_work` are on the loop's lines."""

    listed: int = 0
    listed_at_work: int = 0
    unlisted: int = 0
    unlisted_at_work: int = 0
    extra_steps: float = 0


def count_steps(reader: Reader) -> dict[tuple[int, int], StepCount]:
    """By recording and pid, for the processes that have a step traced whole."""
    if not reader.segments["steps"]:
        return {}
    processes = {
        (index, process.pid): process
        for index, recording in enumerate(reader.recordings)
        for process in recording.manifest.processes
    }
    rows = reader.rows(
        f"""
        WITH listed AS (
            SELECT recording, pid, bool_or(by_thread) AS by_thread, count(*) AS steps,
                   sum(ns) AS listed_ns, coalesce(avg(ns) FILTER (counts), avg(ns)) AS mean_ns,
                   min(start_ns) AS first_ns
            FROM {job_steps(reader, check_gaps=True)} WHERE is_main
            GROUP BY ALL HAVING bool_or(traced)
        )
        SELECT recording, pid, by_thread, steps, listed_ns, mean_ns,
               count(*) FILTER (start_ns < first_ns) / count(*)
        FROM listed JOIN spans USING (recording, pid) WHERE kind <> 'gap' GROUP BY ALL
        """
    )
    sampled = _sample(reader) if rows else {}
    counts = {}
    for recording, pid, by_thread, listed, listed_ns, mean_ns, early_share in rows:
        key = recording, pid
        if key in processes and by_thread:
            counts[key] = _of_requests(listed, reader.recordings[recording], processes[key])
        elif process := processes.get(key):
            unlisted = max(process.until_ns - process.started_ns - listed_ns, 0) / mean_ns
            probes = early_share * process.probe_ns / mean_ns
            # Where samples are missing too, the loop is taken to have kept its pace.
            blind_ns = reader.recordings[recording].missing_ns(process, "steps", "samples")
            blind = min(blind_ns / mean_ns, unlisted)
            best, low, high = _of_loop(
                listed, unlisted - blind, probes, sampled.get(key, _Sampled())
            )
            doubt = _UNSAMPLED_DOUBT * blind
            counts[key] = StepCount(best + blind, low + blind - doubt, high + blind + doubt)
    return counts


def _of_requests(listed: int, recording: Recording, process: ProcessInfo) -> StepCount:
    """Such steps come when they come, so little is known of the time without a marker."""
    duration_ns = process.until_ns - process.started_ns
    # `always_traced_ns` leaves out the time whose spans are missing.
    with_spans_ns = max(duration_ns - recording.missing_ns(process, "spans"), 1)
    marked_share = min((process.always_traced_ns or with_spans_ns) / with_spans_ns, 1)
    marked_ns = marked_share * (duration_ns - recording.missing_ns(process, "steps"))
    unlisted = listed * max(duration_ns / max(marked_ns, 1) - 1, 0)
    return StepCount(listed + unlisted, listed, listed + 2 * unlisted)


def _of_loop(listed: int, unlisted: float, probes: float, sampled: _Sampled) -> StepCount:
    """`unlisted` is the time without steps, and `probes` what tracing took of it, both in steps.

    Samples tell how much went to the loop, and not to setting up, compiling or waiting for a CPU.
    """
    usual = 1.0
    doubt = _UNSAMPLED_DOUBT * max(unlisted - _EDGES, 0)
    if min(sampled.unlisted, sampled.listed_at_work) >= _MIN_SAMPLES:
        usual = sampled.listed_at_work / sampled.listed
        share = sampled.unlisted_at_work / sampled.unlisted
        variance = share * (1 - share) / sampled.unlisted
        variance += share**2 * (1 - usual) / sampled.listed_at_work
        doubt = unlisted / usual * (2 * math.sqrt(variance) + _PACE_DOUBT * share)
        unlisted *= share / usual
    probes = min(probes / usual, unlisted)
    unlisted -= probes
    doubt = max(math.hypot(doubt, _PROBE_DOUBT * probes), min(unlisted, 1))
    best = listed + unlisted
    return StepCount(best, max(best - doubt, listed), best + doubt + sampled.extra_steps)


def _sample(reader: Reader) -> dict[tuple[int, int], _Sampled]:
    steps = f"FROM {job_steps(reader)} WHERE is_main AND NOT by_thread"
    # Compiling is on the loop's lines and inside its model, but makes none of a step's calls.
    compiles = """SELECT recording, tid, start_ns,
                         max(end_ns) OVER (PARTITION BY recording, tid ORDER BY start_ns) AS end_ns
                  FROM spans WHERE kind = 'compile'"""
    own = f"""SELECT own.*, (time_ns < compiles.end_ns) IS true AS is_compiling
              FROM (FROM samples SEMI JOIN ({steps}) USING (recording, tid)) AS own
              ASOF LEFT JOIN ({compiles}) AS compiles
              ON own.recording = compiles.recording AND own.tid = compiles.tid
                 AND time_ns >= compiles.start_ns
              WHERE weight_ns > 0"""
    rows = reader.rows(
        f"""
        WITH placed AS MATERIALIZED (
            SELECT recording, pid, index, step_counts, site_id,
                   state <> 'runnable' AND NOT is_compiling AS works,
                   frame_ids[1] AS frame_id, len(module_classes) > 0 AS in_model
            FROM ({in_steps(own, steps, "time_ns", keep_others=True)})
                 LEFT JOIN stacks USING (recording, stack_id)
        ), lines AS (
            SELECT recording, pid, count(*) FILTER (step_counts) AS listed,
                   count(*) FILTER (step_counts AND works) AS listed_at_work,
                   count(*) FILTER (index IS NULL) AS unlisted,
                   count(*) FILTER (index IS NULL AND works) AS unlisted_at_work
            FROM placed GROUP BY recording, pid, site_id, frame_id
        ), model AS (
            SELECT recording, pid, count(*) FILTER (works AND in_model) AS samples,
                   avg(samples) OVER (PARTITION BY recording, pid) AS mean
            FROM placed WHERE step_counts GROUP BY recording, pid, index
        ), extra AS (
            SELECT recording, pid, sum(samples) FILTER (is_extra)
                       / nullif(avg(samples) FILTER (NOT is_extra), 0) AS steps
            FROM (SELECT *, samples > {_EXTRA_FACTOR} * mean + {_EXTRA_SAMPLES} AS is_extra
                  FROM model)
            GROUP BY ALL
        )
        -- A line is the loop's if another sample, of a listed step, has it too.
        SELECT recording, pid, sum(listed), sum(listed_at_work) FILTER (listed > 1), sum(unlisted),
               sum(unlisted_at_work) FILTER (listed > 0), any_value(steps)
        FROM lines LEFT JOIN extra USING (recording, pid) GROUP BY recording, pid
        """
    )
    return {(r, pid): _Sampled(*(n or 0 for n in figures)) for r, pid, *figures in rows}
