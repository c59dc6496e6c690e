"""The real caching allocator of torch's CUDA build, on the test double: no GPU is involved."""

import contextlib
import itertools
import time

import pytest

import tracer
from tests.cuda.double import cuda_double  # noqa: F401
from tests.support.findings import findings_of, place_named, place_of
from tests.support.harness import PROGRAMS, Target, line_named, wait_until

pytestmark = pytest.mark.heavy
JOB, MB = "cuda_memory_job.py", 1 << 20


@pytest.fixture(scope="module")
def job(cuda_double):  # noqa: F811
    with contextlib.closing(Target(cuda_double.command(PROGRAMS / JOB))) as target:
        yield target


def test_tensors_totals_and_both_kinds_of_failure(job, attach):
    job.limit(1024 * MB)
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


def steps_so_far(recording):
    return sum(segment["rows"] for segment in recording.manifest["segments"]["steps"])


def test_by_default_every_step_has_the_totals_and_a_leak_its_line(job, start_tracer):
    job.limit(4096 * MB)
    job.train()  # it answers no more, so this test comes last
    session = start_tracer("attach", "--pid", job.pid)
    session.wait_for_line("tracing ")
    wait_until(lambda: steps_so_far(session.recording) > 90, "there are enough steps", pause_s=0.5)
    recording = session.stop()

    sizes = recording.query(
        "SELECT allocated_bytes FROM memory WHERE device = 'cuda:0' AND at_step ORDER BY time_ns"
    )
    assert len(sizes) > 60 and {b - a for (a,), (b,) in itertools.pairwise(sizes)} == {MB}
    leaks = (each for each in findings_of(recording) if each["kind"] == "leak")
    (leak,) = (each for each in leaks if each["evidence"]["device"] == "cuda:0")
    assert place_of(leak) == place_named(JOB, "kept")
    assert leak["evidence"]["bytes_per_step"] == pytest.approx(MB, rel=0.1)
