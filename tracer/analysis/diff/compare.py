"""What got slower or faster between two recordings."""

import statistics
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from tracer.analysis.common.summary import summarize
from tracer.analysis.diff.comparison import Comparison
from tracer.analysis.diff.lines import Line, match_lines
from tracer.analysis.diff.profile import MIN_REPEATS, Calls, Profile, find_loop, read_profile
from tracer.analysis.diff.results import Diff, LineChange, OperatorChange, Side
from tracer.analysis.frameworks import lookup
from tracer.model.errors import TracerError
from tracer.model.kinds import Trait, has, having
from tracer.store.reader import Reader

_LIKE_RATIO = 0.05


class _Step(NamedTuple):
    call: tuple[Line | None, str, str]
    before: float
    after: float


def prepare(reader: Reader, whole: bool) -> Profile:
    """Read one side. Of an incomplete recording, only the longest intact stretch is compared."""
    (recording,) = reader.recordings
    if not (holes := [hole for hole in recording.holes if hole.end_ns > hole.start_ns]):
        return read_profile(reader, None if whole else find_loop(reader))
    if whole:
        raise TracerError(
            f"{recording.name} is incomplete, so its totals cannot be compared.",
            "Copy it again, or leave out --whole to compare the part that is there.",
        )
    # With no spans left, the samples still tell which lines changed.
    sampled = [hole for hole in holes if hole.table == "samples"]
    stretch = recording.longest_stretch(holes) or recording.longest_stretch(sampled)
    with reader.between(*stretch or (None, None)) as intact:
        profile = read_profile(intact, find_loop(intact))
    profile.summary = summarize(reader)
    return profile


def compare(before: Profile, after: Profile, threshold: float, whole: bool) -> Diff:
    """Both profiles are changed, to have the same lines and kinds of call."""
    matches = match_lines(before.lines, after.lines)
    origins = _adopt_lines(before, matches, after.lines)
    notes = _keep_comparable(before, after)
    step = None if whole else _find_step(before, after)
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


def _find_step(*profiles: Profile) -> _Step | None:
    """Most calls are made as often in a step as before, so their counts tell the work done."""
    estimates: list[dict[Any, float]] = []
    for profile in profiles:
        seen: Counter[Any] = Counter()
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
    return _Step(call, old[call], old[call] * ratio)


def _side(profile: Profile, step: _Step | None, steps: float) -> Side:
    side = Side(profile.summary, profile.length_ns, None, None, profile.starved_share)
    if step:
        pids = {calls.pid for calls in profile.calls if calls[:3] == step.call}
        side.steps = round(steps, 1)
        side.step_ns = round(sum(profile.unprobed_ns[pid] for pid in pids) / steps)
    return side
