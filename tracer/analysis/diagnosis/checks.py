"""Runs every kind of finding on a job."""

import importlib

from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.summary import is_imported
from tracer.analysis.diagnosis.finding import KINDS, Diagnosis, Finding, merged
from tracer.analysis.diagnosis.job import Job
from tracer.analysis.diagnosis.missing_data import missing_data
from tracer.store.reader import Reader


def examine(reader: Reader) -> Diagnosis:
    """Return the findings, the costliest first.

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
    missing = missing_data(reader)
    return Diagnosis(merged(findings), missing + job.unchecked, bool(missing))
