"""Pauses of Python's cycle collector."""

from collections.abc import Iterator
from itertools import groupby

from tracer.analysis.diagnosis.finding import Finding
from tracer.analysis.diagnosis.job import LEAST_LOSS_NS, Job, finding, place_of, spans_by_line
from tracer.analysis.wording import share_text, time_text, times_text

_LEAST_SHARE = 0.05


def find(job: Job) -> Iterator[Finding]:
    notes = (note for recording in job.reader.recordings for note in recording.manifest.notes)
    if any(note.startswith("No gc ") for note in notes):
        job.unchecked.append("gc: this interpreter's collections could not be probed.")
    groups = spans_by_line(job, "kind = 'gc'", at_start_up=False)
    groups.sort(key=lambda group: (group.process.recording, group.process.pid))
    for process, own in groupby(groups, lambda group: group.process):
        lines = list(own)
        worst, paused_ns = lines[0], sum(line.ns for line in lines)
        pauses = sum(line.spans for line in lines)
        longest_ns = max(line.longest.end_ns - line.longest.start_ns for line in lines)
        # One full collection now and then is normal, however short the recording.
        if paused_ns - longest_ns < max(LEAST_LOSS_NS, _LEAST_SHARE * process.duration_ns):
            continue
        is_asked_for = worst.site and "collect(" in (worst.site.source or "")
        yield finding(
            "gc",
            process,
            worst.site,
            worst.longest,
            paused_ns,
            f"Garbage collection paused {process.name} {times_text(pauses)}, for "
            f"{share_text(paused_ns, process.duration_ns)} of the time.",
            "Call gc.collect() less often."
            if is_asked_for
            else "Call gc.freeze() once the model and data are built, or raise gc.set_threshold().",
            [
                f"The longest pause was {time_text(longest_ns)}. {place_of(worst.site)} set off "
                f"{share_text(worst.ns, paused_ns)} of the paused time."
            ],
            pauses=pauses,
            longest_ns=longest_ns,
        )
