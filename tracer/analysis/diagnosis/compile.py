"""Finds compilers at work: first compiles, graph breaks, recompiles and backward graphs."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tracer.analysis.common.attributes import Attrs, text_of
from tracer.analysis.common.presence import has_spans
from tracer.analysis.common.stages import stage_of_stack
from tracer.analysis.diagnosis.finding import Finding
from tracer.analysis.diagnosis.job import (
    MILLISECOND,
    MIN_LOSS_NS,
    Instance,
    Job,
    Process,
    Sampled,
    finding,
    line_of,
    time_in,
)
from tracer.analysis.frameworks import lookup
from tracer.analysis.frameworks.interface import FrameCompiler, Role
from tracer.model.units import share_text, time_text, times_text
from tracer.store.attrs import attribute, parse_attrs
from tracer.store.frames import Frame, Stack

_MIN_COMPILE_NS = 10 * MILLISECOND  # a shorter one is a frame that the compiler skipped
_MIN_SHARE = 0.05
_MAX_EXCESS = 1.5  # of sampled over traced time, up to which the spans account for the samples
_MANY = 3
_MAX_NAMED = 3
_MAX_GUARD = 200
_VALUES = re.compile(r"(?<=== ).*|\b\d+\b")

_Line = tuple[Process, FrameCompiler | None, object]


class _Compile(NamedTuple):
    name: str
    instance: Instance
    attrs: Attrs
    guard: Attrs  # of the check that failed for the frame's newest compiled version
    has_phases: bool

    @property
    def ns(self) -> int:
        return self.instance.end_ns - self.instance.start_ns

    @property
    def guard_text(self) -> str:
        return (text_of(self.guard, "guard") or "")[:_MAX_GUARD]

    @property
    def guard_at(self) -> str | None:
        """The compiler shortens the guard's path, which is usually that of the frame."""
        where, file = text_of(self.guard, "guard_at"), text_of(self.attrs, "frame_at") or ""
        ending, _, line = (where or "").rpartition(":")
        file = file.rpartition(":")[0]
        return f"{file}:{line}" if ending and file.endswith(f"/{ending}") else where

    @property
    def frame(self) -> str:
        name, where = text_of(self.attrs, "frame"), text_of(self.attrs, "frame_at")
        if self.attrs.get("resumes"):
            return f"The code after the graph break{f' at {where}' if where else ''}"
        return f"{name or 'A function'}{f' at {where}' if where else ''}"


class _Group(NamedTuple):
    """What one line of one process had compiled."""

    process: Process
    site: Frame | None
    compiler: FrameCompiler | None
    compiles: list[_Compile]

    @property
    def ns(self) -> int:
        return _time_in(self.compiles)

    @property
    def frames(self) -> list[_Compile]:
        """Empty for a compiler whose spans cannot be counted, since one compile has several."""
        own = [each for each in self.compiles if self.compiler and each.name == self.compiler.name]
        # Where phases are recorded, a span without any is a frame that was slow to be skipped.
        return [each for each in own if each.has_phases] or own

    @property
    def matters(self) -> bool:
        again = sum(each.attrs.get("recompile") is not False for each in self.frames)
        is_long = self.ns >= _MIN_SHARE * self.process.duration_ns
        return self.ns >= MIN_LOSS_NS and (is_long or again >= _MANY)


def find(job: Job) -> Iterator[Finding]:
    groups = _groups(job)
    lineless = {(g.process, g.compiler): g for g in groups if g.site is None}
    with_lines = {(g.process, g.compiler) for g in groups if g.site and g.matters}
    untraced = {key: samples for p in job.processes for key, samples in _untraced(p, groups)}
    for group in groups:
        key = group.process, group.compiler
        if group.matters and (group.site or key not in with_lines):
            sampled_ns = time_in(untraced.pop((*key, line_of(group.site)), ()))
            yield _finding(group, lineless.pop(key, None) if group.site else None, sampled_ns)
    for (process, compiler, _), samples in untraced.items():
        assert compiler
        ns = time_in(samples)
        yield finding(
            "compile",
            process,
            _caller(samples[0].stack),
            job.longest_stretch(process, samples),
            ns,
            f"This line set off {compiler.name}, for {share_text(ns, process.duration_ns)} of the "
            "time.",
            f"{compiler.first_compile} {compiler.if_it_recurs}",
            ["This is from samples. The compiles were not traced, so their number is unknown."],
            compiles=None,
        )


def _untraced(process: Process, groups: Sequence[_Group]) -> Iterator[tuple[_Line, list[Sampled]]]:
    """Lines whose compiles mostly began before the attach, or while their probes were paused."""
    lines: dict[_Line, list[Sampled]] = defaultdict(list)
    for each in process.samples:
        if stage_of_stack(each.stack) == "compile":
            site = _caller(each.stack)
            if site and site.user and (compiler := lookup.compiler_entered(each.stack)):
                lines[process, compiler, line_of(site)].append(each)
    # A span may be charged to another line than its samples, so the sums are compared.
    traced_ns = sum(group.ns for group in groups if group.process is process)
    unseen_ns = sum(map(time_in, lines.values())) - _MAX_EXCESS * traced_ns
    min_ns = max(MIN_LOSS_NS, _MIN_SHARE * process.duration_ns)
    return (item for item in lines.items() if min(time_in(item[1]), unseen_ns) >= min_ns)


def _groups(job: Job) -> list[_Group]:
    """The costliest first. A backward graph is charged to its forward line, if that is known."""
    if not has_spans(job.reader, "compile"):
        return []
    groups: dict[object, _Group] = {}
    for recording, pid, stack_id, name, attrs, guard, has_phases, *instance in job.reader.rows(
        f"""
        WITH compiles AS (
            FROM spans WHERE kind = 'compile' AND (
                end_ns - start_ns >= {_MIN_COMPILE_NS} OR list_contains($backward, name))
            QUALIFY end_ns > coalesce(max(end_ns) OVER (
                PARTITION BY recording, tid ORDER BY start_ns, depth
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0)
        ), checks AS (
            SELECT recording, tid, start_ns AS checked_ns, attrs AS guard FROM spans
            WHERE kind = 'phase' AND {attribute("checks_guards")} = 'true'
        ), with_phases AS (
            SELECT DISTINCT recording, parent AS id, true AS has_phases FROM spans
            WHERE kind = 'phase' AND {attribute("checks_guards")} IS NULL
        )
        SELECT c.recording, pid, coalesce(link_stack_id, stack_id), name, attrs,
               if(checked_ns <= end_ns, guard, NULL), has_phases NOT NULL,
               start_ns, end_ns, c.tid
        FROM (FROM compiles LEFT JOIN with_phases USING (recording, id)) c ASOF LEFT JOIN checks g
          ON c.recording = g.recording AND c.tid = g.tid AND start_ns <= checked_ns
        ORDER BY start_ns
        """,
        backward=[each.backward_name for each in lookup.COMPILERS],
    ):
        if process := job.process(recording, pid):
            site, compiler = _caller(job.stack(recording, stack_id)), lookup.compiler_of(name)
            key = process, compiler, line_of(site)
            group = groups.setdefault(key, _Group(process, site, compiler, []))
            facts = parse_attrs(attrs), parse_attrs(guard)
            group.compiles.append(_Compile(name, Instance(*instance), *facts, has_phases))
    return sorted(groups.values(), key=lambda group: -group.ns)


def _caller(stack: Stack) -> Frame | None:
    """The line that calls the compiled function, in whichever piece of it the compile began."""
    entry = lookup.outermost(stack, Role.ENTERS_COMPILED)
    outside = [] if entry is None else stack.frames[entry:]
    return next((frame for frame in outside if frame.user), stack.site)


def _time_in(compiles: Sequence[_Compile]) -> int:
    return sum(each.ns for each in compiles)


def _finding(group: _Group, lineless: _Group | None, sampled_ns: int) -> Finding:
    process, site, compiler, compiles = group
    longest = max(compiles, key=lambda each: each.ns)
    details: list[str] = []
    figures = {"compiles": len(compiles)}
    what = "the graph compiler"
    next_step = "A first compile is expected. If it recurs, reuse the graph and pad the shapes."
    if compiler:
        what, next_step, details, figures = _explain(group, compiler)
    details.append(f"The longest took {time_text(longest.ns)}.")
    if lineless:
        details.append(f"A further {time_text(lineless.ns)} of compiling has no known line.")
    ns = max(group.ns, sampled_ns)
    if sampled_ns > group.ns:
        details.append(
            f"Only {time_text(group.ns)} of it was traced, and the counts are of that part. The "
            "time is from samples."
        )
    who = "This line" if site else "An unknown line"
    summary = f"{who} set off {what}, for {share_text(ns, process.duration_ns)} of the time."
    return finding(
        "compile", process, site, longest.instance, ns, summary, next_step, details, **figures
    )


def _explain(group: _Group, compiler: FrameCompiler) -> tuple[str, str, list[str], dict[str, Any]]:
    """What was set off, the next step, the details, and the figures of the evidence."""
    frames = group.frames
    backward = [each for each in group.compiles if each.name == compiler.backward_name]
    again = [each for each in frames if each.attrs.get("recompile") is True]
    first = [each for each in frames if each.attrs.get("recompile") is False]
    breaks = [each for each in first if each.attrs.get("resumes")]
    is_known = len(again) + len(first) == len(frames)
    details, guards = _recompiles(again)
    if breaks:
        places = list(dict.fromkeys(filter(None, (text_of(b.attrs, "frame_at") for b in breaks))))
        details.append(
            f"First compiles of the code after a graph break: {len(breaks):,}, in "
            f"{time_text(_time_in(breaks))}"
            f"{', at ' + ', '.join(places[:_MAX_NAMED]) if places else ''}."
        )
    if backward:
        details.append(
            f"Backward graphs were compiled {times_text(len(backward))}, on first use, in "
            f"{time_text(_time_in(backward))}."
        )
    if again:
        next_step = compiler.for_guard(guards[0]) if guards else compiler.unknown_guard
    elif not is_known and len(frames) > 1:
        next_step = compiler.unknown_cause
    else:
        next_step = compiler.graph_breaks if breaks else compiler.first_compile
    what = f"{compiler.name} {times_text(len(frames) or len(group.compiles))}"
    if again:
        what += f", {len(again):,} of them to recompile"
    figures = {
        "compiles": len(frames),
        "recompiles": len(again) if is_known else None,
        "graph_breaks": len(breaks) if is_known else None,
        "backward_compiles": len(backward),
        "guards": guards,
    }
    return what, next_step, details, figures


def _recompiles(compiles: Sequence[_Compile]) -> tuple[list[str], list[str]]:
    """A sentence for each of the costliest frames, and the guards that they name."""
    by_frame = defaultdict(list)
    for each in compiles:
        by_frame[each.frame].append(each)
    details, guards = [], []
    for frame, own in sorted(by_frame.items(), key=lambda item: -_time_in(item[1]))[:_MAX_NAMED]:
        text = f"{frame} was recompiled {times_text(len(own))}, in {time_text(_time_in(own))}."
        failed: dict[object, list[_Compile]] = defaultdict(list)
        for each in own:
            if each.guard_text:  # guards that differ only in their values are one cause
                failed[_VALUES.sub("", each.guard_text), each.guard_at].append(each)
        causes = sorted(failed.values(), key=len, reverse=True)
        for alike in causes[:_MAX_NAMED]:
            guards += list(dict.fromkeys(each.guard_text for each in alike))[:_MAX_NAMED]
            first = alike[0]
            at = f" at {first.guard_at}" if first.guard_at else ""
            if len(alike) == 1:
                text += f" The guard `{first.guard_text}`{at} failed once."
            else:
                text += f" Guards like `{first.guard_text}`{at} failed {times_text(len(alike))}."
        if unread := len(own) - sum(map(len, causes)):
            text += f" For {unread:,} of them, the guard that failed could not be read."
        details.append(text)
    return details, guards
