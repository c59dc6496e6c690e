"""What `attach` says of a GPU with nothing in the job, on the test doubles of CUDA and NVML."""

import json
import re
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.cuda.double import cuda_double, take_log  # noqa: F401
from tests.support.compiled import compiled
from tests.support.harness import PROGRAMS, line_named, wait_until
from tests.support.paths import REPOSITORY
from tracer.api.metrics.exporter import Metrics

JOB = PROGRAMS / "device_job.py"
GIB = 1 << 30

pytestmark = pytest.mark.heavy


@pytest.fixture
def start(cuda_double, start_target, tmp_path):  # noqa: F811
    def start(kernel_ns):
        variables = {"CUDA_DOUBLE_KERNEL_NS": kernel_ns, "CUDA_DOUBLE_DEVICE_LOG": tmp_path / "log"}
        return start_target(*cuda_double.command(JOB, python=sys.executable, **variables))

    return start


def states_at(recording, name):
    return dict(
        recording.query(
            f"""SELECT state, count(*) FROM samples
                JOIN (SELECT DISTINCT stack_id, site_id FROM stacks) USING (stack_id)
                JOIN (SELECT DISTINCT frame_id, line FROM frames) ON frame_id = site_id
                WHERE line = {line_named(JOB.name, name)} AND state <> 'runnable' GROUP BY ALL"""
        )
    )


def share(states, state):
    return states.get(state, 0) / sum(states.values())


def test_a_full_queue_and_a_sync_are_waits_and_not_the_lines_work(start, attach, tmp_path):
    job = start(kernel_ns=30_000_000)  # longer than a loaded host keeps a thread waiting
    tracer = attach(job, probe=())
    for _ in range(8):
        job.launch(5)
        job.wait()
    job.launch(1160)
    recording = tracer.stop()
    waited = [entry["blocked_ns"] for entry in take_log(tmp_path / "log")]
    marked = [span["attrs"].get("waits_for") == "queue" for span in recording.spans("launch")]
    blocked = [is_marked for is_marked, ns in zip(marked, waited, strict=True) if ns > 250_000]
    assert len(blocked) >= 20 and all(blocked[8:])  # it takes several to be sure
    assert not any(marked[:296])
    assert share(states_at(recording, "launch"), "queue") > 0.6
    assert share(states_at(recording, "wait"), "device") > 0.6

    report = json.loads(recording.command("report", "--json"))
    (launch,) = (row for row in report["rows"] if row["line"] == line_named(JOB.name, "launch"))
    assert launch["calls"] == 1200 and "queue" not in launch["states_ns"]
    assert launch["total_ns"] < 0.5 * sum(waited)
    assert report["summary"]["queue_wait_ns"] > 0
    text = recording.command("report")
    assert "whose queue was full" in text and re.search(r"GPU \d+%", text)


def test_a_wait_that_began_before_we_came_is_seen_from_samples(start, attach):
    job = start(kernel_ns=60 * 10**9)
    job.launch(1)
    job.tell("wait")
    tracer = attach(job, probe=())
    samples = lambda: tracer.recording.manifest["segments"]["samples"]  # noqa: E731
    wait_until(lambda: sum(each["rows"] for each in samples()) > 250, "it has been sampled")
    recording = tracer.stop()
    assert not recording.spans("sync")
    assert share(states_at(recording, "wait"), "device") > 0.7


def test_nvml_reaches_the_summary_and_the_metrics_and_a_missing_reading_is_absent(
    start, attach, tmp_path
):
    source = REPOSITORY / "tests/cuda/double/nvml.c"
    library = compiled("libnvidia-ml.so.1", "cc", "-w", "-shared", "-fPIC", source)
    job = start(kernel_ns=1000)
    (tmp_path / "pid").write_text(str(job.pid))
    prefix = ["env", f"LD_LIBRARY_PATH={library.parent}", f"NVML_DOUBLE_PID={tmp_path / 'pid'}"]
    tracer = attach(job, probe=(), prefix=prefix)
    wait_until(lambda: tracer.recording.manifest["gpus"], "NVML has been read")
    families = text_string_to_metric_families(Metrics([tracer.recording.path]).render().decode())
    gauges = {
        (
            each.name.removeprefix("tracer_gpu_"),
            each.labels["gpu"],
            each.labels.get("reason"),
        ): each.value
        for family in families
        for each in family.samples
        if "gpu" in each.labels
    }
    assert gauges == {
        ("utilization_ratio", "1", None): 0.87,
        ("clock_hertz", "1", None): 1410e6,
        ("target_memory_bytes", "1", None): 50 * GIB,
        **{("memory_used_bytes", gpu, None): 60 * GIB for gpu in "12"},
        **{("memory_capacity_bytes", gpu, None): 80 * GIB for gpu in "12"},
        ("throttled", "1", "power"): 1,
        ("throttled", "1", "thermal"): 0,
        ("throttled", "1", "hardware"): 0,
    }
    recording = tracer.stop()
    full, partial = json.loads(recording.command("report", "--json"))["summary"]["gpus"]
    assert (full["gpu"], full["throttled_by"]) == (1, {"power": 1})
    assert full["utilization"] == pytest.approx(0.87)
    assert [partial[key] for key in ("utilization", "peak_job_bytes", "throttled_share")] == [
        None
    ] * 3
    first, second = (line for line in tracer.summary.splitlines() if line.startswith("GPU "))
    assert "utilisation 87%" in first and "throttled 100% of the time (power)" in first
    assert "utilisation" not in second and "throttled" not in second
