"""What every kind of finding starts from: processes, their sampled threads, and stacks."""

import functools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tracer.analysis.common.calls import estimate_calls
from tracer.analysis.common.estimator import IS_WINDOWED
from tracer.analysis.common.presence import has_spans
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.stages import mark_of, stage_of_stack
from tracer.analysis.common.summary import call_scale, summarize
from tracer.analysis.diagnosis.finding import Finding
from tracer.analysis.distributed.arrivals import Matched, match_arrivals
from tracer.analysis.distributed.collectives import RankCollectives, compare_arrivals, sum_by_rank
from tracer.analysis.frameworks import lookup
from tracer.analysis.frameworks.interface import Role
from tracer.store.frames import Frame, Stack, place
from tracer.store.manifest import ProcessInfo
from tracer.store.stacks import read_stacks

MILLISECOND, SECOND = 10**6, 10**9
MIN_LOSS_NS = 200 * MILLISECOND  # twenty samples: less cannot be told from chance
_WORKING_SHARE = 0.1


class Sampled(NamedTuple):
    """The samples of one thread with one stack and state."""

    tid: int
    stack_id: int | None
    stack: Stack
    state: str
    ns: int


class Instance(NamedTuple):
    """One stretch of time on one thread that shows a finding."""

    start_ns: int
    end_ns: int
    tid: int


@dataclass(eq=False)
class Process:
    """A traced process with its samples."""

    recording: int
    info: ProcessInfo
    rank: int | None
    duration_ns: int  # of what the recording still holds
    samples: list[Sampled] = field(default_factory=list)
    sample_ns: int = 0  # the most that one sample stands for

    @property
    def pid(self) -> int:
        return self.info.pid

    @property
    def key(self) -> dict[str, int]:
        """Parameters for `OWN`."""
        return {"recording": self.recording, "pid": self.pid}

    @property
    def name(self) -> str:
        if self.is_loader_worker:
            return f"{lookup.LOADER.name} worker {self.pid}"
        return f"process {self.pid}" if self.rank is None else f"rank {self.rank}"

    @functools.cached_property
    def is_loader_worker(self) -> bool:
        return any(lookup.passes_through(each.stack, Role.LOADER_WORKER) for each in self.samples)

    @functools.cached_property
    def threads(self) -> dict[int, list[Sampled]]:
        threads: dict[int, list[Sampled]] = {}
        for each in self.samples:
            threads.setdefault(each.tid, []).append(each)
        return threads

    def working_threads(self) -> dict[int, list[Sampled]]:
        """The main thread, and those that do more than wake now and then."""
        return {
            tid: samples
            for tid, samples in self.threads.items()
            if tid == self.pid
            or time_in(samples, "running", "device", "queue") >= _WORKING_SHARE * self.duration_ns
        }


OWN = "recording = $recording AND pid = $pid"


class Job:
    """The processes, stacks and collectives that every finding works from."""

    def __init__(self, scratch: Scratch) -> None:
        self.scratch = scratch
        self.reader = reader = scratch.reader
        self.unchecked: list[str] = []
        self.stack = functools.cache(read_stacks(reader).find)
        self.collectives: list[RankCollectives] = []
        if has_spans(reader, "collective"):
            self.collectives = sum_by_rank(reader, self.matched, self.lateness)
        ranks = {(each.recording, each.pid): each.rank for each in self.collectives}
        self._processes: dict[tuple[int, int], Process] = {}
        for index, recording in enumerate(reader.recordings):
            for info in recording.manifest.processes:
                duration_ns = max(recording.sampled_ns(info), 1)
                rank = ranks.get((index, info.pid), info.rank)
                self._processes[index, info.pid] = Process(index, info, rank, duration_ns)
        for index, pid, tid, stack_id, state, ns, sample_ns in reader.rows(
            """SELECT recording, pid, tid, stack_id, state, sum(weight_ns), max(weight_ns)
               FROM samples WHERE weight_ns > 0 AND tid NOT NULL GROUP BY ALL ORDER BY ALL"""
        ):
            if owner := self.process(index, pid):
                owner.samples.append(Sampled(tid, stack_id, self.stack(index, stack_id), state, ns))
                owner.sample_ns = max(owner.sample_ns, sample_ns)
        self.processes = list(self._processes.values())

    @functools.cached_property
    def matched(self) -> Matched:
        return match_arrivals(self.scratch)

    @functools.cached_property
    def lateness(self) -> str:
        """The name of the table of `compare_arrivals`."""
        return compare_arrivals(self.scratch, self.matched)

    def process(self, recording: int, pid: int | None) -> Process | None:
        return self._processes.get((recording, pid or 0))

    def call_scale(self, process: Process) -> float | None:
        """How many calls one that was traced in a window stands for. None if that is unknown."""
        return self._scales_by_steps.get(process) or call_scale(process.info)

    @functools.cached_property
    def _scales_by_steps(self) -> dict[Process, float]:
        if not self.reader.segments["steps"]:
            return {}
        spans = f"""SELECT *, (recording::BIGINT << 32) + pid AS key FROM spans
                    WHERE kind <> 'gap' AND {IS_WINDOWED}"""
        estimates = estimate_calls(self.reader, summarize(self.reader), spans)
        return {
            process: estimates[key].best / seen
            for key, seen in self.reader.rows(f"SELECT key, count(*) FROM ({spans}) GROUP BY key")
            if key in estimates
            and estimates[key].best > seen
            and (process := self.process(*divmod(key, 1 << 32)))
        }

    def children(self, parent: Process) -> list[Process]:
        own = (parent.recording, parent.pid)
        return [each for each in self.processes if (each.recording, each.info.parent) == own]

    def longest_stretch(self, process: Process, samples: Iterable[Sampled]) -> Instance:
        """The longest time for which one thread's samples were all among these."""
        wanted = list(samples)
        rows = self.reader.rows(
            f"""
            WITH wanted AS (
                SELECT unnest($tids::INTEGER[]) AS tid, unnest($stacks::BIGINT[]) AS stack,
                       unnest($states::VARCHAR[]) AS state
            ), marked AS (
                SELECT *, time_ns - lag(time_ns) OVER thread > 1.9 * weight_ns AS begins
                FROM (SELECT *, coalesce(stack_id, 0) AS stack FROM samples WHERE {OWN})
                SEMI JOIN wanted USING (tid, stack, state)
                WINDOW thread AS (PARTITION BY tid ORDER BY time_ns)
            ), numbered AS (
                SELECT *, count(*) FILTER (begins) OVER (PARTITION BY tid ORDER BY time_ns) AS run
                FROM marked
            )
            SELECT min(time_ns - weight_ns) AS start_ns, max(time_ns), tid FROM numbered
            GROUP BY tid, run ORDER BY count(*) DESC, start_ns LIMIT 1
            """,
            tids=[each.tid for each in wanted],
            stacks=[each.stack_id or 0 for each in wanted],
            states=[each.state for each in wanted],
            **process.key,
        )
        info = process.info
        return Instance(*rows[0]) if rows else Instance(info.started_ns, info.until_ns, info.pid)


class SpanGroup(NamedTuple):
    """The spans of one process that one line caused."""

    process: Process
    site: Frame | None
    stack_ids: list[int | None]
    spans: int
    ns: int
    longest: Instance


def spans_by_line(job: Job, condition: str, at_start_up: bool = True) -> list[SpanGroup]:
    """The costliest first. Without `at_start_up`, none from importing, compiling or exiting."""
    groups: dict[tuple[Process, object], SpanGroup] = {}
    for recording, pid, stack_id, spans, ns, longest in job.reader.rows(
        f"""SELECT recording, pid, coalesce(stack_id, link_stack_id), count(*),
                   sum(end_ns - start_ns), arg_max([start_ns, end_ns, tid], end_ns - start_ns)
            FROM spans WHERE {condition} AND end_ns >= start_ns GROUP BY ALL
            ORDER BY max(end_ns - start_ns) DESC"""
    ):
        process, stack = job.process(recording, pid), job.stack(recording, stack_id)
        if process and (at_start_up or (stack.frames and not is_start_up(stack))):
            key = (process, line_of(stack.site))
            so_far = groups.get(key, SpanGroup(process, stack.site, [], 0, 0, Instance(*longest)))
            so_far.stack_ids.append(stack_id)
            groups[key] = so_far._replace(spans=so_far.spans + spans, ns=so_far.ns + ns)
    return sorted(groups.values(), key=lambda group: -group.ns)


def function_of(frame: Frame) -> str:
    return (frame.function or "").rpartition(".")[2]


def is_start_up(stack: Stack) -> bool:
    """Whether the stack is importing or compiling."""
    return "import" in map(mark_of, stack.frames) or stage_of_stack(stack) == "compile"


def time_in(samples: Iterable[Sampled], *states: str) -> int:
    return sum(each.ns for each in samples if not states or each.state in states)


def line_of(frame: Frame | None) -> tuple[str, int | None] | None:
    return (frame.file, frame.line) if frame else None


def place_of(frame: Frame | None) -> str:
    return place(frame.file, frame.line) if frame else "an unknown line"


def hottest_line(samples: Iterable[Sampled]) -> tuple[Frame | None, list[Sampled]]:
    """The user's line with the most of these samples, and those samples."""
    placed = [each for each in samples if each.stack.site]
    times: Counter[object] = Counter()
    for each in placed:
        times[line_of(each.stack.site)] += each.ns
    hottest = max(times, key=times.__getitem__, default=None)
    own = [each for each in placed if line_of(each.stack.site) == hottest]
    return (own[0].stack.site if own else None), own


def finding(
    kind: str,
    process: Process,
    site: Frame | None,
    instance: Instance,
    lost_ns: float,
    summary: str,
    next_step: str,
    details: Iterable[str] = (),
    **figures: Any,
) -> Finding:
    evidence = {
        **process.key,
        **instance._asdict(),
        "source": site and site.source and site.source.strip(),
        "details": list(details),
        **figures,
    }
    file, line = line_of(site) or (None, None)
    return Finding(kind, summary, file, line, process.rank, evidence, int(lost_ns), next_step)
