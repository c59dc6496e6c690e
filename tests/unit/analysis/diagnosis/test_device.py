import pytest

import tracer
from tests.support.recordings import MS, US, run_tracer, start


def job(path, kernel_us, queued=False, name="gemm", set_up_ms=0):
    builder = start(path)
    line = builder.line(7, "y = x @ w")
    builder.on_device("init", 0, US)
    for number in range(40):
        at = (set_up_ms + number) * MS
        if number % 10 == 0:
            builder.step(number // 10, at, 10 * MS)
        called = set_up_ms * MS + number * 10 * US if queued else at
        mm = builder.span("aten::mm", called, 4 * US, line, attrs={"shapes": [[1000, 1000]] * 2})
        launch = builder.span(name, called, 2 * US, inside=mm, kind="launch")
        builder.on_device(name, at + 5 * US, kernel_us * US, launch)
    return builder


def findings(builder):
    return [f for f in tracer.open(builder.finish()).findings() if f.kind.startswith("device")]


def test_a_late_host_is_blamed_at_its_line(tmp_path):
    (found,) = findings(job(tmp_path / "r", 100))
    assert (found.kind, found.line, found.evidence["cause"]) == ("device-idle", 7, "python")
    assert found.lost_ns == pytest.approx(39 * 900 * US, rel=0.001)
    assert "waits for the host 90% of the time" in found.summary


def test_a_busy_device_lists_its_kernels_and_its_set_up_does_not_count(tmp_path):
    builder = job(tmp_path / "r", 1000, queued=True, set_up_ms=500)
    (found,) = findings(builder)
    assert (found.kind, found.line) == ("device-bound", 7)
    (kernel,) = found.evidence["kernels"]
    assert (kernel["calls"], kernel["shapes"]) == (40, [[1000, 1000]] * 2)
    text = run_tracer("diagnose", builder.path).output
    assert "device-bound: busy for 40.0 ms" in text
    assert "2.0 TFLOP/s" in text


def test_exposed_communication_changes_the_advice(tmp_path):
    (found,) = findings(job(tmp_path / "r", 1000, queued=True, name="ncclKernel_AllReduce"))
    assert found.lost_ns == 40 * MS
    assert "Overlap communication" in found.next_step


def test_gaps_in_queued_work_are_not_the_hosts(tmp_path):
    (found,) = findings(job(tmp_path / "r", 100, queued=True))
    assert (found.kind, found.line, found.evidence["cause"]) == ("device-idle", None, "queued")


def test_lost_records_are_not_idle_time(tmp_path):
    builder = job(tmp_path / "r", 100)
    builder.on_device(None, 0, 50 * MS, kind="lost")
    assert findings(builder) == []
    assert "records of process 4100 are lost" in run_tracer("diagnose", builder.path).output


def test_launches_without_device_time_say_how_to_get_it(tmp_path):
    builder = job(tmp_path / "r", 100)
    builder.take("device_activity")
    assert "tracer run --device" in run_tracer("diagnose", builder.finish()).output
