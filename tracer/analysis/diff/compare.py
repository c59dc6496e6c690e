"""What got slower or faster between two recordings."""

import statistics
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from tracer.analysis.common.summary import summarize
from tracer.analysis.diff.by_step import read_steps_profile
from tracer.analysis.diff.comparison import Comparison
from tracer.analysis.diff.lines import Line, match_lines
from tracer.analysis.diff.memory import MemoryProfile, compare_lines, compare_sizes, read_memory
from tracer.analysis.diff.profile import MIN_REPEATS, Calls, Profile, find_loop, read_profile
from tracer.analysis.diff.results import Diff, LineChange, OperatorChange, Side
from tracer.analysis.frameworks import lookup
from tracer.model.errors import TracerError
from tracer.model.kinds import Trait, has, having
from tracer.store.reader import Reader

_LIKE_RATIO = 0.05
_UNLIKE_RATIO = 1.5  # more than windows can explain
_MANY_CALLS = 20


class _Step(NamedTuple):
    call: tuple[Line | None, str, str]
    before: float
    after: float
    notes: tuple[str, ...] = ()


class Prepared(NamedTuple):
    """One side, read in both ways, since the other side may have no steps."""

    by_time: Profile
    by_step: Profile | None
    memory: MemoryProfile


def prepare(reader: Reader, whole: bool) -> Prepared:
    """Read one side. Of an incomplete recording, only the longest intact stretch is compared."""
    (recording,) = reader.recordings
    if not (holes := [hole for hole in recording.holes if hole.end_ns > hole.start_ns]):
        if whole:
            return Prepared(read_profile(reader, None), None, read_memory(reader))
        return _read_loop(reader)
    if whole:
        raise TracerError(
            f"{recording.name} is incomplete, so its totals cannot be compared.",
            "Copy it again, or leave out --whole to compare the part that is there.",
        )
    # With no spans left, the samples still tell which lines changed.
    sampled = [hole for hole in holes if hole.table == "samples"]
    stretch = recording.longest_stretch(holes) or recording.longest_stretch(sampled)
    with reader.between(*stretch or (None, None)) as intact:
        prepared = _read_loop(intact)
    for profile in filter(None, (prepared.by_time, prepared.by_step)):
        profile.summary = summarize(reader)
    return prepared


def _read_loop(reader: Reader) -> Prepared:
    return Prepared(
        read_profile(reader, find_loop(reader)), read_steps_profile(reader), read_memory(reader)
    )


def compare(first: Prepared, second: Prepared, threshold: float, whole: bool) -> Diff:
    """The profiles are changed, to have the same lines and kinds of call."""
    before, after = first.by_time, second.by_time
    if first.by_step and second.by_step:
        before, after = first.by_step, second.by_step
    matches = match_lines(before.lines, after.lines)
    origins = _adopt_lines(before, matches, after.lines)
    notes = _keep_comparable(before, after)
    if bool(first.by_step) != bool(second.by_step):
        notes.append("Only one recording lists its steps, so both are compared without them.")
    step = None if whole else _marked_step(before, after) or _find_step(before, after)
    notes += step.notes if step else ()
    units = (step.before, step.after) if step else (1.0, 1.0)
    if not (step or whole):
        units = max(before.length_ns, 1) / 1e9, max(after.length_ns, 1) / 1e9
    comparison = Comparison(before, after, units, bool(step or whole), threshold, not whole)

    lines = []
    for line, figures in comparison.changes(_line_of, of_lines=True):
        origin = origins.get(line)
        lines.append(
            LineChange(
                place=line.place,
                before_place=origin and origin.place,
                function=line.function,
                source=line.source,
                before_source=origin and origin.source,
                **figures,
            )
        )
    rest_ratio = comparison.pace
    places = comparison.places_of_change()
    operators = [
        OperatorChange(kind=kind, name=name, place=places.get((kind, name)), **figures)
        for (kind, name), figures in comparison.changes(lambda calls: (calls.kind, calls.name))
    ]
    return Diff(
        _side(before, step, units[0]),
        _side(after, step, units[1]),
        per="step" if step else "recording" if whole else "second",
        step=step and step.call[2] + (f" at {step.call[0].place}" if step.call[0] else ""),
        threshold=threshold,
        rest_ratio=rest_ratio,
        lines=lines,
        operators=operators,
        notes=notes + comparison.notes(),
        steps_are_marked=before.steps is not None,
        sizes=compare_sizes(first.memory, second.memory),
        memory=compare_lines(first.memory, second.memory, threshold),
    )


def _line_of(calls: Calls) -> Line | None:
    return None if has(calls.kind, Trait.WRAPS_LINES) else calls.line


def _adopt_lines(before: Profile, matches: dict[Line, Line], taken: set[Line]) -> dict[Line, Line]:
    """Call `before`'s lines by their new names. Returns their old ones."""
    names = {line: line for line in before.lines - taken} | matches
    before.calls = [c._replace(line=c.line and names.get(c.line, c.line)) for c in before.calls]
    before.samples = [s._replace(line=names.get(s.line, s.line)) for s in before.samples]
    return {new: old for old, new in names.items()}


def _keep_comparable(*profiles: Profile) -> list[str]:
    """What only one side was told to trace is no change in the job."""
    notes = []
    kinds = [{calls.kind for calls in profile.calls} for profile in profiles]
    if one_sided := sorted((kinds[0] ^ kinds[1]).intersection(having(Trait.OPTIONAL))):
        notes.append(f"Only one recording has {' and '.join(one_sided)} spans: they are left out.")
    is_mixed = profiles[0].detail != profiles[1].detail
    if is_mixed:
        notes.append("They differ in --detail: operators that only one has are left out.")
    shared = set.intersection(*({calls.name for calls in profile.calls} for profile in profiles))
    for profile in profiles:
        profile.calls = [
            calls
            for calls in profile.calls
            if calls.kind not in one_sided and (calls.name in shared or not is_mixed)
        ]
    return notes


def _marked_step(before: Profile, after: Profile) -> _Step | None:
    if not (before.steps and after.steps):
        return None
    old, new = (
        f"{steps.marker}{f' at {steps.marker_place}' if steps.marker_place else ''}"
        for steps in (before.steps, after.steps)
    )
    notes = []
    if before.steps.marker != after.steps.marker:
        notes.append(
            f"The markers differ: before, a step was one {old}. If that is another unit of work, "
            "record both with the same --step."
        )
    if not (before.steps.traced and after.steps.traced):
        notes.append("One has no step that was traced whole, so calls are not compared.")
        before.calls, after.calls = [], []
    if before.steps.includes_tracing != after.steps.includes_tracing:
        notes.append("The step time of one includes the cost of tracing.")
    return _Step((None, "", new), before.steps.listed, after.steps.listed, tuple(notes))


def _find_step(*profiles: Profile) -> _Step | None:
    """Most calls are made as often in a step as before, so their counts tell the work done."""
    estimates: list[dict[Any, float]] = []
    counts: list[Counter[Any]] = []
    for profile in profiles:
        seen: Counter[Any] = Counter()
        counts.append(seen)
        estimated: defaultdict[Any, float] = defaultdict(float)
        for calls in profile.calls:
            if not has(calls.kind, Trait.INCIDENTAL):
                seen[calls[:3]] += calls.calls
                estimated[calls[:3]] += calls.calls * calls.scale
        estimates.append({key: estimated[key] for key in seen if seen[key] >= MIN_REPEATS})
    old, new = estimates
    ratios = {key: new[key] / old[key] for key in old if key in new}
    if not ratios:
        return None
    ratio = statistics.median_low(ratios.values())
    usual = [key for key in ratios if abs(ratios[key] / ratio - 1) <= _LIKE_RATIO]
    usual.sort(key=old.__getitem__)
    optimizers = [key for key in usual if key[2].startswith(lookup.STEP_SPANS)]
    # Few calls are rarer than once a step, and many are commoner.
    call = optimizers[0] if optimizers else usual[len(usual) // 4]
    unlike = [key for key in ratios if not 1 / _UNLIKE_RATIO < ratios[key] / ratio < _UNLIKE_RATIO]
    for key in () if optimizers else unlike:
        if key[2].startswith(lookup.STEP_SPANS):  # as when gradients are now accumulated
            note = f"Most calls come {ratio / ratios[key]:.2g} times as often in a step as before."
            return _Step(key, old[key], new[key], (note,))
    # Where calls disagree, any of them may be what the user calls a step.
    rare = [key for key in unlike if min(seen[key] for seen in counts) >= _MANY_CALLS]
    rare += [key for seen in counts for key in seen if key[2].startswith(lookup.STEP_SPANS)]
    notes = []
    if rare and not optimizers and (other := rare[0]) not in ratios:
        notes.append(f"{other[2]} was seen too seldom to count steps by, so a step may be less.")
    elif rare and not optimizers and other in unlike:
        notes.append(
            f"Counted by {other[2]}, a step would have {ratio / ratios[other]:.2g} times the work "
            "that it had before. Record with --step to fix the unit."
        )
    return _Step(call, old[call], old[call] * ratio, tuple(notes))


def _side(profile: Profile, step: _Step | None, steps: float) -> Side:
    side = Side(profile.summary, profile.length_ns, None, None, profile.starved_share)
    if marked := profile.steps:
        side.steps, side.traced_steps = marked.listed, marked.traced
        side.step_ns, side.mean_step_ns = marked.median_ns, marked.mean_ns
    elif step:
        pids = {calls.pid for calls in profile.calls if calls[:3] == step.call}
        side.steps = round(steps, 1)
        side.step_ns = round(sum(profile.unprobed_ns[pid] for pid in pids) / steps)
    return side
