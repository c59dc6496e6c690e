"""How far a recording can be trusted: coverage, overhead, losses and notes."""

from collections import Counter

from tracer.analysis.common.gpus import queue_wait_ns, summarize_gpus
from tracer.analysis.common.results import ProcessSummary, Summary
from tracer.analysis.distributed.clocks import clock_notes
from tracer.analysis.steps.summary import summarize_steps
from tracer.model.losses import lost_beside_spans
from tracer.model.notes import Imported
from tracer.model.text import valid
from tracer.store.manifest import ProcessInfo
from tracer.store.reader import Reader
from tracer.store.recording import Recording

_COMPLETE_COVERAGE = 0.98
_MIN_TRACED_NS = 1_000_000


def call_scale(process: ProcessInfo) -> float | None:
    """Time without our overhead, over the part of it that was traced."""
    duration_ns = _working_ns(process)
    if process.traced_ns >= _COMPLETE_COVERAGE * duration_ns:
        return 1.0
    observed_ns = process.traced_ns - process.probe_ns
    if observed_ns < _MIN_TRACED_NS:
        return None
    return max(1.0, (duration_ns - process.overhead_ns) / observed_ns)


def _working_ns(process: ProcessInfo) -> int:
    """A process that is idle makes no calls, so that time says nothing about what was missed."""
    return max(process.until_ns - process.started_ns - process.idle_ns, 0)


def always_scale(process: ProcessInfo) -> float | None:
    """Like `call_scale`, for the probes that stay in unless the budget pauses them."""
    traced_ns, paused_ns = process.always_traced_ns or 0, process.always_paused_ns
    if traced_ns >= _COMPLETE_COVERAGE * (traced_ns + paused_ns):
        return 1.0
    return 1 + paused_ns / traced_ns if traced_ns >= _MIN_TRACED_NS else None


def is_imported(recording: Recording) -> bool:
    return Imported() in recording.manifest.notes


def summarize(reader: Reader) -> Summary:
    recordings = reader.recordings
    processes = [
        _summarize_process(index, recording, process)
        for index, recording in enumerate(recordings)
        for process in recording.manifest.processes
    ]
    followed_ns = sum(_working_ns(p) for each in recordings for p in each.manifest.processes)
    traced_ns = sum(process.duration_ns * (process.coverage or 0) for process in processes)
    overheads = [p.overhead_ratio for p in processes if p.overhead_ratio is not None]
    counters: Counter[str] = Counter()
    for recording in recordings:
        counters.update(recording.manifest.counters)
    notes = [note for recording in recordings for note in _notes(recording)]
    known = any(recording.has_manifest for recording in recordings)
    lost = sum(process.lost_events for process in processes) + lost_beside_spans(counters)
    return Summary(
        recordings=[valid(str(recording.path)) for recording in recordings],
        live=any(recording.state == "live" for recording in recordings),
        duration_ns=_duration_ns(recordings),
        spans=reader.count_spans(),
        samples=reader.count("samples"),
        coverage=_ratio(traced_ns, followed_ns),
        overhead_ratio=max(overheads, default=None),
        lost_events=lost if known else None,
        processes=processes,
        counters=dict(sorted((+counters).items())),
        notes=list(dict.fromkeys([*notes, *clock_notes(reader)])),
        warnings=reader.warnings,
        steps=summarize_steps(reader),
        gpus=summarize_gpus(reader),
        queue_wait_ns=queue_wait_ns(reader, by_spans=any(map(is_imported, recordings))),
    )


def _summarize_process(index: int, recording: Recording, process: ProcessInfo) -> ProcessSummary:
    duration_ns = max(0, process.until_ns - process.started_ns)
    always_ns = process.always_traced_ns
    return ProcessSummary(
        recording=index,
        host=recording.manifest.host,
        pid=process.pid,
        name=process.name,
        command=process.command,
        rank=process.rank,
        python=process.python,
        exited=process.exited,
        duration_ns=duration_ns,
        coverage=_ratio(process.traced_ns - process.unsampled_ns, duration_ns),
        overhead_ratio=None if is_imported(recording) else _ratio(process.overhead_ns, duration_ns),
        lost_events=process.lost_events,
        call_scale=call_scale(process),
        always_coverage=None if always_ns is None else _ratio(always_ns, duration_ns),
        always_scale=always_scale(process),
    )


def _duration_ns(recordings: list[Recording]) -> int:
    """The time during which at least one of them was recording."""
    duration_ns = reached_ns = 0
    for start_ns, end_ns in sorted((r.kept_from_ns, r.until_ns) for r in recordings):
        duration_ns += max(0, end_ns - max(start_ns, reached_ns))
        reached_ns = max(reached_ns, end_ns)
    return duration_ns


def _notes(recording: Recording) -> list[str]:
    manifest = recording.manifest
    notes = [str(note) for note in manifest.notes if note.is_shown]
    if manifest.dropped_before_ns is not None:
        seconds = (manifest.dropped_before_ns - manifest.started_ns) / 1e9
        notes.append(f"Spans and samples are missing from the first {seconds:,.1f} s.")
    if recording.state == "interrupted" and recording.has_manifest:
        notes.append(
            f"{recording.name} is not closed: its last seconds may be missing, or it is a copy of "
            "a live recording."
        )
    return notes


def _ratio(part: float, whole: int) -> float | None:
    return min(1.0, max(0.0, part / whole)) if whole > 0 else None
