"""Live tensors, the allocator's totals and both kinds of failure, as torch itself counts them."""

import time

import tracer
from tests.gpu_kit.kit import compare
from tests.support.harness import line_named
from tests.support.paths import PROGRAMS

TIMEOUT_S = 90
NEEDS_BPF = True

JOB, MB, ORACLE = "cuda_memory_job.py", 1 << 20, "the job's own count"


def check(kit):
    with kit.job(PROGRAMS / JOB) as job:
        before, _ = job.keep(3)
        with kit.attached(job, "followed", "--memory") as session:
            totals, kept_ns = job.keep(5), time.time_ns()
            failures = {"full": job.fill(), "fragmented": job.fragment()}
    kit.tracer("report", session.recording.path, "--by", "memory")
    kit.tracer("diagnose", session.recording.path)
    with tracer.open(session.recording.path) as view:
        report, findings = view.between_ns(None, kept_ns).report("memory"), view.findings()

    live = [(r.line, r.live_bytes) for r in report.rows if r.device == "cuda:0" and r.live_bytes]
    yield compare("live tensors", live, [(line_named(JOB, "kept"), 5 * MB)], ORACLE)
    uses = [each for each in report.processes if each.device == "cuda:0"]
    ours = [
        size for use in uses for size in (use.last_bytes, use.reserved_bytes, use.unknown_bytes)
    ]
    yield compare("totals", ours, [*totals, before], ORACLE)
    for cause, sizes in failures.items():
        found = [
            (each.line, each.evidence["allocated_bytes"], each.evidence["reserved_bytes"])
            for each in findings
            if each.kind == "oom" and each.evidence["cause"] == cause
        ]
        yield compare(
            f"a {cause} device", found, [(line_named(JOB, cause), *(sizes or ()))], ORACLE
        )
