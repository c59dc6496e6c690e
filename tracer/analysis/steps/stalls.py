"""Groups the slow steps of a process by the line that has their extra time."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from tracer.analysis.steps.causes import Cause
from tracer.analysis.steps.extra_time import Path, Times, explain_step, is_rare, narrow, outgrows
from tracer.analysis.steps.history import WARM_UP, History, Step
from tracer.analysis.steps.period import Run, find_interval, find_period
from tracer.store.reader import Reader

_MIN_LOSS_NS, _MIN_SHARE = 200_000_000, 0.02  # of the steps' time...
_LONG_NS = 10**9  # ...unless a single step loses this
_MAX_ERRATIC_SHARE = 0.1  # of a typical step, for a line that is slow at no fixed period
_PROBE_MARGIN = 10  # how many times its estimate the cost of a step's probes is allowed to be
_NAMED = (Cause.CHECKPOINT, Cause.EVALUATION, Cause.GC, Cause.RECOMPILE)


@dataclass
class Stall:
    """Steps that were slow for the same reason."""

    history: History
    path: Path
    extra_ns: dict[Step, float] = field(default_factory=dict)  # on that path; in order
    period: int | None = None
    interval_ns: int | None = None

    @property
    def lost_ns(self) -> float:
        return sum(self.extra_ns.values())

    @property
    def usual_extra_ns(self) -> float:
        return statistics.median(self.extra_ns.values())

    @property
    def times(self) -> Times:
        leaves: Counter[Path] = Counter()
        for step in self.extra_ns:
            leaves.update(self.history.long[step].leaves)
        return Times(leaves, len(self.extra_ns))

    @property
    def blocked_share(self) -> float:
        blocked = (self.history.long[step].blocked.items() for step in self.extra_ns)
        blocked_ns = sum(ns for each in blocked for path, ns in each if self.path.holds(path))
        return blocked_ns / len(self.extra_ns) / self.times[self.path]

    @property
    def cause(self) -> Cause:
        cause, typical = self.path.cause, self.history.typical
        restarts = sum(self.history.long[step].restarts_loader for step in self.extra_ns)
        if cause == Cause.DATA and 2 * restarts >= len(self.extra_ns):
            return Cause.LOADER_RESTART
        if cause == Cause.FORWARD and self._runs_model_without_backward(typical.times):
            return Cause.EVALUATION
        return cause

    def _runs_model_without_backward(self, typical: Times) -> bool:
        backward = Path(Cause.BACKWARD)
        is_in_loop = not any(frame.function.endswith("forward") for frame in self.shown.frames)
        extra_ns = self.times[backward] - typical[backward]
        is_alone = extra_ns < self.usual_extra_ns / 4 and self.blocked_share < 1 / 2
        return is_in_loop and is_alone and typical[backward] > 0

    @property
    def shown(self) -> Path:
        """The path down to the line to look at: for a pass of the model, the one that calls it."""
        typical = self.history.typical.times
        cause, frames = narrow(self.path, self.times, typical)
        for depth, frame in enumerate(frames):
            outer = Path(cause, frames[:depth])
            if depth and frame.function.endswith("forward") and is_rare(outer, typical):
                return outer
        return Path(cause, frames)


def find_stalls(reader: Reader, history: History, span_cost_ns: float) -> Iterator[Stall]:
    """`span_cost_ns` is what tracing one call costs the process."""
    typical = history.typical.times
    times = {step: sampled.times for step, sampled in sorted(history.long.items())}
    explained = {step: explain_step(times[step], typical) for step in times}
    explained = _without_strays(explained, history.median_ns)
    # Time that is split between two lines goes now to one, now to the line that calls both.
    paths = sorted({p for found in explained.values() for p in found}, key=lambda p: len(p.frames))
    stalls: dict[Path, Stall] = {}
    for step, found in explained.items():
        for path in found:
            outer = next(each for each in paths if each.holds(path))
            stall = stalls.setdefault(outer, Stall(history, outer))
            stall.extra_ns[step] = times[step][outer] - typical[outer]
    pooled: Counter[Path] = Counter()
    for step, sampled in history.long.items():
        pooled.update(sampled.leaves if step.counts or explained[step] else ())
    all_long = Times(pooled, max(pooled.total() // max(round(typical.total), 1), 1))
    for stall in stalls.values():
        # A sample or two of a short step can fall anywhere, but those of all long steps cannot.
        if stall.lost_ns < _MIN_LOSS_NS or not outgrows(stall.path, all_long, typical, 1.5):
            continue
        _drop_doubtful(reader, stall, typical, span_cost_ns)
        if _is_costly(stall):
            _find_rhythm(reader, stall)
            if _is_telling(stall, typical):
                yield stall


def _without_strays(explained: dict[Step, list[Path]], median_ns: int) -> dict[Step, list[Path]]:
    """One thinned sample can make a usual step look slow, at a line that calls the one which truly
    slow steps have. By the clock, the two sorts of step are far apart."""
    extra_ns: dict[Path, list[int]] = defaultdict(list)
    for step, paths in explained.items():
        for path in paths:
            extra_ns[path].append(step.end_ns - step.start_ns - median_ns)
    strays = set()
    for path, own in extra_ns.items():
        below = (each for other, each in extra_ns.items() if other != path and path.holds(other))
        inner = list(itertools.chain.from_iterable(below))
        if (
            inner
            and sum(own) < sum(inner)
            and 2 * statistics.median(own) < statistics.median(inner)
        ):
            strays.add(path)
    return {step: [p for p in paths if p not in strays] for step, paths in explained.items()}


def _drop_doubtful(reader: Reader, stall: Stall, typical: Times, span_cost_ns: float) -> None:
    """The length of a step that tracing slowed is no evidence. Such a step stays only for time
    that tracing cannot have caused: on a line that typical steps skip, and far above its cost."""
    slowed = [step for step in stall.extra_ns if not step.counts]
    is_seen_alone = len(slowed) == len(stall.extra_ns)
    is_plain = stall.path.cause in _NAMED or (
        stall.path.cause == Cause.OTHER and len(slowed) > 1 and stall.blocked_share < 1 / 2
    )
    spans = {}
    if slowed and is_rare(stall.path, typical) and (is_plain or not is_seen_alone):
        spans = dict(
            reader.rows(
                f"""SELECT index, count(spans.id) FROM ({stall.history.own_rows}
                        AND list_contains($indices::BIGINT[], index)) AS steps
                    LEFT JOIN spans ON spans.recording = steps.recording AND spans.pid = steps.pid
                        AND spans.start_ns BETWEEN steps.start_ns AND steps.end_ns
                    GROUP BY index""",
                indices=[step.number for step in slowed],
            )
        )
    for step in slowed:
        cost_ns = _PROBE_MARGIN * span_cost_ns * spans.get(step.number, 0)
        if step.number not in spans or stall.extra_ns[step] < cost_ns:
            del stall.extra_ns[step]
    is_compile = stall.path.cause == Cause.RECOMPILE
    if is_compile or all(step.number < WARM_UP for step in stall.extra_ns):
        stall.extra_ns = {s: ns for s, ns in stall.extra_ns.items() if s.number >= WARM_UP}


def _is_costly(stall: Stall) -> bool:
    if stall.lost_ns < _MIN_LOSS_NS:
        return False
    is_large = stall.lost_ns >= _MIN_SHARE * stall.history.steps_ns
    return is_large or max(stall.extra_ns.values()) >= _LONG_NS


def _find_rhythm(reader: Reader, stall: Stall) -> None:
    # The same line may take a little longer now and then, between the steps that matter.
    extra_ns = stall.extra_ns
    ranked = sorted(extra_ns.values(), reverse=True)
    weighty = next(ns for at, ns in enumerate(ranked) if sum(ranked[: at + 1]) >= stall.lost_ns / 2)
    stall.extra_ns = {step: ns for step, ns in extra_ns.items() if ns >= weighty / 5}
    slow = [step.number for step in stall.extra_ns]
    runs = []
    typical: set[int] = set()
    for first, last, indices in reader.rows(
        f"""SELECT min(index), max(index), list(index) FILTER (counts AND NOT is_long)
            {stall.history.own_rows} GROUP BY run"""
    ):
        runs.append(Run(range(first, last + 1), [n for n in slow if first <= n <= last]))
        typical.update(indices or ())
    stall.period = find_period(runs, typical.__contains__)
    if stall.period is None and slow[-1] - slow[0] >= 2 * len(slow):
        stall.interval_ns = find_interval([step.start_ns for step in stall.extra_ns])


def _is_telling(stall: Stall, typical: Times) -> bool:
    cause, steps = stall.path.cause, len(stall.extra_ns)
    if stall.period and steps > 2:
        return True
    if cause == Cause.RANKS:  # the rank that they wait for may only lack a CPU
        return False
    if steps == 1:  # one full collection is normal, and one hiccup may be the host's
        is_named = stall.cause in _NAMED and cause != Cause.GC
        return is_named or (stall.lost_ns >= _LONG_NS and is_rare(stall.path, typical))
    return cause in (*_NAMED, Cause.DATA) or typical.share(stall.path) <= _MAX_ERRATIC_SHARE
