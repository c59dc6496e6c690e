"""`tracer run --device` on the test double, whose device keeps a log of what it ran."""

import os
import shlex
import signal
import subprocess
import sys

import pytest

from tests.cuda.comparison import demangled_by_gnu, spelling
from tests.cuda.device import Puppet, activity, codes
from tests.cuda.double import cuda_double, take_log  # noqa: F401
from tests.cuda.toolkit import TORCH_PYTHON, real_driver, wheel_file
from tests.support.harness import PROGRAMS, line_named, wait_until

JOB = PROGRAMS / "device_job.py"
CLOCK_ERROR_NS = 20_000

pytestmark = pytest.mark.heavy


@pytest.fixture
def on_double(cuda_double, tmp_path):  # noqa: F811
    def command(*arguments, has_cupti=True, **variables):
        variables = {"python": sys.executable, "handles": "named", **variables}
        preload = [cuda_double.cupti] if has_cupti else []
        if not has_cupti:  # nor the system's, if it has one
            arguments = ("--inhibit-cache", sys.executable, *arguments)
            variables["python"] = "/lib64/ld-linux-x86-64.so.2"
        log = tmp_path / "log"
        return cuda_double.command(
            *arguments, preload=preload, CUDA_DOUBLE_DEVICE_LOG=log, **variables
        )

    return command


@pytest.fixture
def run(start_tracer):
    def run(command, *options, **more):
        return start_tracer("run", "--device", *options, "--", *command, **more)

    return run


def assert_equals_log(recording, ours, log):
    log = sorted(log, key=lambda entry: (entry["pid"], entry["start_ns"]))
    offset_ns = recording.manifest["clock_offset_ns"]
    assert len(ours) == len(log) > 0
    for row, entry, name in zip(ours, log, demangled_by_gnu(e["name"] for e in log), strict=True):
        same = ["kind", "pid", "tid", "stream", "correlation"]
        same += ["grid", "block"] if entry["kind"] == "kernel" else ["bytes"]
        assert {key: row[key] for key in same} == {key: entry[key] for key in same}
        assert spelling(row.get("direction", row["name"])) == spelling(name)
        assert ("graph" in row) == bool(entry["graph"])
        assert row["end_ns"] - row["start_ns"] == entry["end_ns"] - entry["start_ns"]
        assert abs(row["start_ns"] - offset_ns - entry["start_ns"]) < CLOCK_ERROR_NS


def test_two_ranks_equal_the_log_and_each_kernel_has_its_line(run, on_double, tmp_path):
    calls = ["launch(3000)", "launch(5, 'other', 96)", "fork()", "copy(4096)", "replay(7, 3)"]
    rank = shlex.join(on_double(JOB, *calls, "wait()"))
    recording = run(["sh", "-c", f"RANK=0 {rank} & RANK=1 {rank}; wait"]).finish()
    assert_equals_log(recording, activity(recording), take_log(tmp_path / "log"))
    assert codes(recording) == {"device-timed"}
    counts = "SELECT rank, count(*) FROM device_activity GROUP BY ALL ORDER BY ALL"
    assert recording.query(counts) == [(0, 3028), (1, 3028)]
    joined = recording.query(
        """SELECT line, count(*) FROM device_activity AS work
           JOIN spans ON spans.tid = work.tid AND spans.name = work.name
                AND launch_ns BETWEEN spans.start_ns AND spans.end_ns
           JOIN (SELECT DISTINCT stack_id, site_id FROM stacks) USING (stack_id)
           JOIN (SELECT DISTINCT frame_id, line FROM frames) ON frame_id = site_id
           WHERE spans.kind = 'launch' GROUP BY line"""
    )
    # The tracer and CUPTI's double read the clock apart, so a short call may just be missed.
    ((line, count),) = joined
    assert line == line_named(JOB.name, "launch") and 0.99 * 6010 <= count <= 6010


@pytest.mark.exhaustive
def test_real_torch_equals_the_log_until_its_own_profiler_starts(run, on_double, tmp_path):
    command = on_double(PROGRAMS / "cuda_job.py", python=TORCH_PYTHON)
    tracer = run(command, stdin=subprocess.PIPE)
    job = Puppet(tracer)
    for workload in ("training", "capture", "replay", "collectives", "waits"):
        getattr(job, workload)()
    before = take_log(tmp_path / "log")
    profiled = [event for event in job.profile("training") if event.get("cat") == "kernel"]
    assert len(profiled) == sum(entry["kind"] == "kernel" for entry in take_log(tmp_path / "log"))
    tracer.process.stdin.close()
    recording = tracer.finish()
    assert codes(recording) == {"device-timed", "device-gave-way"}
    *ours, rest = activity(recording)
    assert (rest["kind"], rest["start_ns"]) == ("lost", ours[-1]["end_ns"])
    assert_equals_log(recording, ours, before)


def test_what_cupti_drops_is_counted(run, on_double):
    command = on_double(JOB, "launch(1000)", "wait()", CUDA_DOUBLE_CUPTI_DROPS=10)
    recording = run(command).finish()
    rows = activity(recording)
    assert sum(row["kind"] == "kernel" for row in rows) == 900
    assert sum(row.get("lost", 0) for row in rows) == 100
    assert recording.manifest["counters"]["device_records_lost"] == 100
    assert codes(recording) == {"device-timed", "device-records-lost"}


def test_when_the_tracer_dies_cupti_is_switched_off_and_the_job_goes_on(run, on_double):
    tracer = run(on_double(JOB), stdin=subprocess.PIPE)
    job = Puppet(tracer)
    job.launch(100)
    assert job.cupti_enabled() and "tracer-device" in job.threads()
    wait_until(lambda: tracer.recording.manifest["segments"]["device_activity"], "rows come")
    os.kill(tracer.process.pid, signal.SIGKILL)
    wait_until(lambda: "tracer-device" not in job.threads(), "the library's thread ends")
    assert job.cupti_enabled() == 0
    job.launch(100)
    assert job.subscribe() == 0
    tracer.process.stdin.close()
    assert len(activity(tracer.recording)) == 100


def test_a_profiler_that_looks_cupti_up_later_is_left_alone(run, on_double):
    tracer = run(on_double(JOB), stdin=subprocess.PIPE)
    job = Puppet(tracer)
    job.start()
    job.take_records()
    wait_until(lambda: "tracer-device" not in job.threads(), "the library's thread ends")
    assert job.cupti_enabled()
    tracer.process.stdin.close()
    assert codes(tracer.finish()) == {"device-timed", "device-gave-way"}


@pytest.mark.parametrize(
    ("calls", "variables", "expected"),
    [
        (["launch(9)"], {"has_cupti": False}, {"device-lacks-cupti"}),
        (["subscribe()", "launch(9)"], {}, {"device-cupti-taken"}),
        (["launch(9)"], {"CUDA_INJECTION64_PATH": ""}, {"device-library-not-loaded"}),
        (["launch(9)", "exit_abruptly()"], {}, {"device-timed", "device-end-missing"}),
    ],
)
def test_the_job_runs_on_and_the_recording_says_why(calls, variables, expected, run, on_double):
    recording = run(on_double(JOB, *calls, **variables)).finish()
    assert recording.count("scale") == 9
    assert codes(recording) == expected


def test_another_tools_library_is_left_in_place_and_none_is_loaded_unasked(run, start_tracer):
    show = ["sh", "-c", "echo library=$CUDA_INJECTION64_PATH."]
    tracer = run(show, prefix=["env", "CUDA_INJECTION64_PATH=/other.so"])
    assert codes(tracer.finish()) == {"device-injection-taken"}
    assert "library=/other.so." in tracer.summary
    tracer = start_tracer("run", "--", *show)
    assert codes(tracer.finish()) == set()
    assert "library=." in tracer.summary


@pytest.mark.parametrize("driver", [575, 595])
def test_with_nvidias_driver_and_cupti_and_no_gpu_the_job_is_unharmed(driver, run):
    cupti = wheel_file("nvidia/cu13/lib/libcupti.so.13")
    calls = [f"load('{cupti}')", "start()", "fork()"]
    command = ["env", f"LD_LIBRARY_PATH={real_driver(driver)}", sys.executable, JOB, *calls]
    alone = subprocess.run(command, capture_output=True, text=True, check=True)
    tracer = run(command)
    recording = tracer.finish()
    assert tracer.summary.startswith(alone.stdout)
    (note,) = (n for n in recording.manifest["coded_notes"] if n["code"].startswith("device-"))
    assert note["code"] == "device-refused" and "CUPTI_ERROR_" in note["cause"]
