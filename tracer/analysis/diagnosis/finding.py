"""What `diagnose --json` prints."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tracer.model.units import ranks_text

# These cost no time, but end the job. So they come before all others.
FATAL_KINDS = ("oom", "leak")
KINDS = (
    *FATAL_KINDS,
    "hang",
    "straggler",
    "slow-step",
    "lock",
    "device-idle",
    "device-bound",
    "sync",
    "dataloader",
    "gc",
    "gil",
    "compile",
    "small-ops",
    "cpu-starved",
    "errors",
)
_MAX_OF_A_KIND = 5


@dataclass
class Finding:
    """One thing that costs a job time, with its evidence and the next step."""

    kind: str
    summary: str
    file: str | None  # the user's own line to look at
    line: int | None
    rank: int | None
    # Always `recording`, `pid`, `start_ns` and `end_ns` of one telling instance; mostly its `tid`.
    # `source` is the text of the line, and `details` are sentences. The rest is by kind.
    evidence: dict[str, Any]
    lost_ns: int  # in one process; findings may overlap, so these do not add up
    next_step: str


@dataclass
class Diagnosis:
    """All findings, and what could not be checked."""

    findings: list[Finding]
    unchecked: list[str]  # what the recordings could not tell
    lacks_data: bool = False  # some of that is because rows are missing
    left_out: int = 0  # findings about other processes and lines than those selected


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """Ranked. Ranks run the same code, so the worst stands for all that have the same finding."""
    alike: dict[object, list[Finding]] = {}
    for finding in sorted(findings, key=_rank):
        evidence = finding.evidence
        detail = evidence.get("cause" if finding.kind == "slow-step" else "message")
        key = (finding.kind, finding.file, finding.line, detail)
        alike.setdefault(id(finding) if finding.kind == "straggler" else key, []).append(finding)
    kept: list[Finding] = []
    for worst, *others in alike.values():
        if ranks := {
            each.rank for each in others if each.rank is not None and each.rank != worst.rank
        }:
            worst.evidence["other_ranks"] = sorted(ranks)
            worst.evidence["details"].append(f"Likewise on {ranks_text(ranks)}.")
        earlier = [finding for finding in kept if finding.kind == worst.kind]
        if len(earlier) < _MAX_OF_A_KIND:
            kept.append(worst)
        else:
            last = earlier[-1].evidence
            last["lesser_findings"] = last.get("lesser_findings", 0) + 1
    return kept


def _rank(finding: Finding) -> tuple[float, ...]:
    evidence = finding.evidence
    if finding.kind in FATAL_KINDS:
        size = evidence.get("bytes_per_second") or evidence.get("bytes") or 0
        return FATAL_KINDS.index(finding.kind), not evidence.get("killed"), -size
    return len(FATAL_KINDS), -finding.lost_ns
