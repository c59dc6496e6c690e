"""A job that keeps making new code stays within its quota, and is traced on."""

import random

import pytest

import tracer
from tests.support.harness import wait_until


@pytest.mark.heavy
def test_names_age_out_and_no_span_loses_its_stack(job, attach):
    tracing, chance = attach(job, "--max-disk", "1MB"), random.Random(0)
    job.call("branch")
    names = [chance.randbytes(1000).hex() for _ in range(1500)]  # 1.5 MB, however compressed
    for first in range(0, len(names), 300):  # by flushes, so that no one of them fills the quota
        for name in names[first : first + 300]:
            job.oddly_named("/made.py", name, "maker")
        wait_until(lambda n=first + 300: tracing.recording.count("demo::leaf") >= n, "a flush")
    job.call("branch")  # its first stack has long been dropped
    with tracer.open(tracing.stop().path) as recording:
        assert not recording.warnings
        spans = recording.sql(
            """SELECT spans.name, file, function, threads.name AS thread FROM spans
               LEFT JOIN (SELECT tid, max(name) AS name FROM threads GROUP BY tid) AS threads
               USING (tid)
               WHERE kind = 'native' ORDER BY start_ns"""
        ).to_pylist()
    made = [span["function"] for span in spans if span["file"] == "/made.py"]
    assert 0 < len(made) < len(names)
    assert made == names[len(names) - len(made) :]
    assert all(span["function"] and span["thread"] for span in spans)
    assert "demo::branch" in {span["name"] for span in spans}
