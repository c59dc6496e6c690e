"""Runs every kind of finding on a job."""

import importlib

from tracer.analysis.common.async_links import CHARGED_STACK
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.summary import is_imported
from tracer.analysis.device.work import SITES
from tracer.analysis.diagnosis.finding import KINDS, Diagnosis, Finding, merged
from tracer.analysis.diagnosis.job import Job
from tracer.analysis.diagnosis.missing_data import missing_data
from tracer.store.reader import Reader


def examine(reader: Reader) -> Diagnosis:
    """Return the findings, the costliest first.

    Of a selection, only the time limits what is examined: a straggler shows only beside the other
    ranks. Its processes, lines and names then choose among the findings.
    """
    with reader.for_whole_job() as whole:
        findings, unchecked, missing = _find(whole)
    lines = _selected_lines(reader) if reader.is_picked else None
    chosen: list[Finding] = []
    others: list[Finding] = []
    for finding in findings:
        process = finding.evidence["recording"], finding.evidence["pid"]
        is_chosen = reader.processes is None or process in reader.processes
        is_chosen &= lines is None or (finding.file, finding.line) in lines
        (chosen if is_chosen else others).append(finding)
    return Diagnosis(merged(chosen), missing + unchecked, bool(missing), len(merged(others)))


def _selected_lines(reader: Reader) -> set[tuple[str, int | None]]:
    """The user's lines at which something that is selected ran."""
    return set(
        reader.rows(
            f"""SELECT DISTINCT file, line FROM {SITES} SEMI JOIN (
                    SELECT recording, {CHARGED_STACK} AS stack_id FROM spans
                    UNION SELECT recording, stack_id FROM samples
                    UNION SELECT recording, stack_id FROM allocations
                    UNION SELECT recording, stack_id FROM page_faults
                ) USING (recording, stack_id)"""
        )
    )


def _find(reader: Reader) -> tuple[list[Finding], list[str], list[str]]:
    """Return the findings, what could not be checked, and what data is missing.

    Each kind is a module of this package, with `find(job) -> Iterable[Finding]`.
    """
    findings: list[Finding] = []
    with Scratch(reader) as scratch:
        job = Job(scratch)
        for kind in KINDS:
            findings += importlib.import_module(f"{__package__}.{kind.replace('-', '_')}").find(job)
    if any(map(is_imported, reader.recordings)):
        job.unchecked.append(
            "hang, lock, gil, cpu-starved, small-ops and errors: an imported trace has no thread "
            "states or errors."
        )
    return findings, job.unchecked, missing_data(reader)
