"""Findings: what costs a job time, with evidence. Importing this loads no engine."""

import importlib
from typing import TYPE_CHECKING

from tracer.analysis.diagnosis.finding import KINDS, Diagnosis, Finding, merged

if TYPE_CHECKING:
    from tracer.store.reader import Reader

__all__ = ["KINDS", "Diagnosis", "Finding", "diagnose", "examine"]


def diagnose(reader: "Reader") -> list[Finding]:
    """The costliest first."""
    return examine(reader).findings


def examine(reader: "Reader") -> Diagnosis:
    """Each kind is a module of this package, with `find(job) -> Iterable[Finding]`."""
    from tracer.analysis.common.scratch import Scratch
    from tracer.analysis.diagnosis.job import Job
    from tracer.analysis.diagnosis.missing_data import missing_data

    findings: list[Finding] = []
    with Scratch(reader) as scratch:
        job = Job(scratch)
        for kind in KINDS:
            findings += importlib.import_module(f"{__name__}.{kind.replace('-', '_')}").find(job)
    missing = missing_data(reader)
    return Diagnosis(merged(findings), missing + job.unchecked, bool(missing))
