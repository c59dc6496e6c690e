"""The real caching allocator of torch's CUDA build, on the test double: no GPU is involved."""

import time

import pytest

import tracer
from tests.cuda.double import cuda_double  # noqa: F401
from tests.support.findings import findings_of, place_named, place_of
from tests.support.harness import PROGRAMS, line_named

pytestmark = pytest.mark.heavy
JOB, MB = "cuda_memory_job.py", 1 << 20


def test_tensors_totals_and_both_kinds_of_failure(cuda_double, start_target, attach):  # noqa: F811
    job = start_target(*cuda_double.command(PROGRAMS / JOB))
    before, _ = job.keep(3)
    session = attach(job, "--memory", probe=())
    totals, kept_ns = job.keep(5), time.time_ns()
    expected = {"full": job.fill(), "fragmented": job.fragment()}
    recording = session.stop()

    with tracer.open(recording.path) as view:
        report = view.between_ns(None, kept_ns).report("memory")
    live = {row.line: row.live_bytes for row in report.rows if row.device == "cuda:0"}
    assert live == {line_named(JOB, "kept"): 5 * MB, line_named(JOB, "scratch"): 0}
    (use,) = (each for each in report.processes if each.device == "cuda:0")
    assert [use.last_bytes, use.reserved_bytes] == totals
    assert (use.peak_bytes, use.unknown_bytes) == ((4 + 16) * MB, before)

    findings = [each for each in findings_of(recording) if each["kind"] in ("oom", "errors")]
    assert len(findings) == 2
    for each in findings:
        evidence, cause = each["evidence"], each["evidence"]["cause"]
        assert place_of(each) == place_named(JOB, cause)
        assert [evidence["allocated_bytes"], evidence["reserved_bytes"]] == expected[cause]
        assert (evidence["bytes"], evidence["device"], evidence["failures"]) == (
            100 * MB,
            "cuda:0",
            1,
        )
