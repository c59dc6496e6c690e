"""Stalls, as the metrics tell them of real processes."""

import sys

import pytest

from tests.support.harness import wait_until
from tests.unit.api.test_metrics import scrape, series
from tracer.api.metrics.exporter import Metrics

JOB = """
import math, sys, time
print(0, flush=True)
while sys.argv[1] == "busy":
    sum(math.log1p(n) for n in range(1000))
while True:
    time.sleep(0.2)
"""


@pytest.mark.heavy
def test_a_job_that_hung_before_the_attach_stalls_and_a_busy_one_without_spans_does_not(
    start_target, start_tracer
):
    hung, busy = (
        start_target("env", f"RANK={rank}", sys.executable, "-c", JOB, way)
        for rank, way in enumerate(("hung", "busy"))
    )
    tracer = start_tracer("attach", "--pid", hung.pid, "--pid", busy.pid)
    tracer.wait_for_line("tracing ")
    metrics, name = Metrics([tracer.recording.path]), tracer.recording.path.name

    def has_stalled():
        values = scrape(metrics)
        return values.get(("tracer_rank_stalled_seconds", "0", name), 0) > 4 and values

    values = wait_until(has_stalled, "the hung job has stalled", pause_s=0.2)
    assert values["tracer_rank_stalled_seconds", "1", name] < 2
    assert not [kind for kind, _ in series(values, "spans_total") if kind != "gc"]
    assert ("<string>:7", "blocked", name) in series(values, "line_seconds_total")
    tracer.stop()
