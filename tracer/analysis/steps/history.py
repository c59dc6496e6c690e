"""Reads each process's steps, with the samples that tell slow ones from typical ones."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tracer.analysis.common.scratch import Scratch
from tracer.analysis.frameworks import lookup
from tracer.analysis.frameworks.interface import Role
from tracer.analysis.steps.causes import Cause, cause_of
from tracer.analysis.steps.extra_time import Path, Times, path_of
from tracer.analysis.steps.stages import staged_samples
from tracer.analysis.steps.table import in_steps, job_steps
from tracer.store.frames import Stack

PARTS = 5  # of equally many steps, in which drift is looked for
WARM_UP = 3  # steps

_MIN_STEPS = 6
_USUAL_QUANTILE = 0.4  # below the median, since every other step may be slow
_SLOW_FACTOR, _MIN_EXTRA_NS = 1.3, 2_000_000
_MAX_EXAMINED = 1000  # of one process's long steps; the longest


class Step(NamedTuple):
    """A step that took longer than usual, even without its waits for a CPU."""

    number: int  # its index
    tid: int
    start_ns: int
    end_ns: int
    counts: bool  # false if tracing slowed it


@dataclass
class Sampled:
    """The samples of one or more steps, less those in which the thread waited for a CPU."""

    leaves: Counter[Path] = field(default_factory=Counter)
    blocked: Counter[Path] = field(default_factory=Counter)  # the part of that off the CPU
    restarts_loader: bool = False
    steps: int = 1

    @property
    def times(self) -> Times:
        return Times(self.leaves, self.steps)


@dataclass
class History:
    """The steps of one process."""

    recording: int
    pid: int
    table: str  # has a row for each step of every process
    steps: int  # those that count, as in the next two
    steps_ns: int
    median_ns: int
    typical: Sampled = field(default_factory=Sampled)
    long: dict[Step, Sampled] = field(default_factory=dict)
    parts: defaultdict[int, Sampled] = field(default_factory=lambda: defaultdict(Sampled))

    @property
    def own_rows(self) -> str:
        return f"FROM {self.table} WHERE recording = {self.recording:d} AND pid = {self.pid:d}"


def read_histories(
    scratch: Scratch, find_stack: Callable[[int, int | None], Stack], collector: str
) -> Iterator[History]:
    """`collector` is SQL that holds for a sample in the garbage collector's own functions."""
    reader = scratch.reader
    table = _judge_steps(scratch)
    histories = {}
    for recording, pid, steps, steps_ns, median_ns, typical in reader.rows(
        f"""SELECT recording, pid, count(*), sum(ns), quantile_disc(ns, 0.5),
                   count(*) FILTER (NOT is_long)
            FROM {table} WHERE counts GROUP BY ALL HAVING count(*) >= {_MIN_STEPS} ORDER BY ALL"""
    ):
        histories[recording, pid] = History(recording, pid, table, steps, steps_ns, median_ns)
        histories[recording, pid].typical.steps = typical
    if not histories:
        return
    for recording, pid, part, steps in reader.rows(
        f"SELECT recording, pid, part, count(*) FROM {table} WHERE part NOT NULL GROUP BY ALL"
    ):
        if history := histories.get((recording, pid)):
            history.parts[part].steps = steps
    paths: dict[tuple[object, ...], tuple[Path, bool]] = {}
    for pid, step, is_typical, part, ns, *kind in reader.rows(_samples(scratch, table, collector)):
        recording, stack_id, stage, is_blocked, known = kind
        if (history := histories.get((recording, pid))) is None:
            continue
        if (key := tuple(kind)) not in paths:
            stack = find_stack(recording, stack_id)
            cause = Cause(known) if known else cause_of(stack, stage, is_blocked)
            paths[key] = path_of(cause, stack), lookup.passes_through(stack, Role.RESTARTS_LOADER)
        path, restarts = paths[key]
        groups = [history.typical] if is_typical else []
        groups += [history.long.setdefault(Step(**step), Sampled())] if step else []
        groups += [history.parts[part]] if part else []
        for group in groups:
            group.leaves[path] += ns
            group.blocked[path] += ns if is_blocked else 0
            group.restarts_loader |= restarts
    yield from histories.values()


def _judge_steps(scratch: Scratch) -> str:
    steps = scratch.table(f"FROM {job_steps(scratch.reader)} WHERE is_main")
    starved = in_steps("FROM samples WHERE state = 'runnable'", f"FROM {steps}", "time_ns")
    return scratch.table(
        f"""
        WITH timed AS (
            SELECT *, greatest(ns - coalesce(starved_ns, 0), 0) AS own_ns,
                   NOT by_thread AND start_ns > lag(end_ns) OVER (
                       PARTITION BY recording, pid ORDER BY index) AS follows_pause
            FROM {steps} LEFT JOIN (
                SELECT recording, pid, index, sum(weight_ns) AS starved_ns FROM ({starved})
                GROUP BY ALL
            ) USING (recording, pid, index)
        ), judged AS (
            SELECT *, own_ns >= greatest({_SLOW_FACTOR} * usual_ns, usual_ns + {_MIN_EXTRA_NS})
                          AS is_long,
                   counts AND index >= {WARM_UP} AS is_steady
            FROM timed JOIN (
                SELECT recording, pid, quantile_disc(own_ns, {_USUAL_QUANTILE}) AS usual_ns
                FROM timed WHERE counts GROUP BY ALL
            ) USING (recording, pid)
        )
        SELECT recording, pid, tid, index, start_ns, end_ns, ns, counts, is_long,
               count(*) FILTER (follows_pause) OVER (PARTITION BY recording, pid ORDER BY index)
                   AS run,
               is_long AND row_number() OVER (PARTITION BY recording, pid ORDER BY own_ns DESC)
                   <= {_MAX_EXAMINED} AS is_examined,
               if(is_steady, ntile({PARTS}) OVER (
                   PARTITION BY recording, pid, is_steady ORDER BY index), NULL) AS part
        FROM judged
        """
    )


def _samples(scratch: Scratch, table: str, collector: str) -> str:
    working = f"FROM ({staged_samples(scratch)}) WHERE state <> 'runnable'"
    return f"""
        WITH placed AS ({in_steps(working, f"FROM {table}", "time_ns")})
        SELECT placed.pid,
               if(is_examined, {{'number': steps.index, 'tid': steps.tid,
                                 'start_ns': steps.start_ns, 'end_ns': steps.end_ns,
                                 'counts': counts}}, NULL),
               counts AND NOT is_long, part, sum(weight_ns),
               placed.recording, placed.stack_id, stage, state <> 'running',
               CASE WHEN stage = 'compile' THEN NULL
                    WHEN time_ns < pauses.end_ns AND pauses.kind = 'gc' OR {collector}
                        THEN '{Cause.GC}'
                    WHEN stage = 'communication' THEN NULL
                    WHEN time_ns < pauses.end_ns OR starts_with(library, 'libcuda.')
                         OR state IN ('device', 'queue')
                        THEN '{Cause.ELSEWHERE}' END
        FROM placed JOIN {table} AS steps USING (recording, pid, index)
        ASOF LEFT JOIN (SELECT recording, tid, kind, start_ns, end_ns FROM spans
                        WHERE kind IN ('gc', 'sync')) AS pauses
        ON placed.recording = pauses.recording AND placed.tid = pauses.tid
           AND time_ns >= pauses.start_ns
        GROUP BY ALL ORDER BY ALL
    """
